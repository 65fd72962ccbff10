import pytest

from streamsel import Selector, Tokenizer

TEXTS, LABELS = (
    ["Covid-19 cases", "match tonight", "covid tests"] * 4,
    ["health", "sport", "lab"] * 4,
)


def fit_selector(documents=TEXTS, **settings):
    selector = Selector(**settings)
    selector.learn_many(documents, LABELS)
    return selector


@pytest.mark.parametrize(("ngrams", "expected"), [(1, {"covid", "19"}), (2, {"covid 19"})])
def test_keep_lists_tokenize_strings(ngrams, expected):
    tokenizer = Tokenizer(ngrams=ngrams)
    all_terms = set(fit_selector(tokenizer=tokenizer).rank().terms)
    kept = fit_selector(k=1, always_keep=["Covid-19"], tokenizer=tokenizer)
    assert set(kept.rank().terms) == set(kept.vocabulary.terms) == expected
    excluded = Selector(never_keep=["Covid-19"], tokenizer=tokenizer)
    assert not expected & excluded.transform_one(TEXTS[0]).keys()
    excluded.learn_many(TEXTS, LABELS)
    assert set(excluded.rank().terms) == all_terms - expected


def test_keep_lists_prefer_feature_names():
    documents = [dict.fromkeys([*text.split(), "19"], 1) for text in TEXTS]
    assert fit_selector(documents, k=1, always_keep=["Covid-19"]).rank().terms == ("Covid-19",)
    terms = fit_selector(documents, never_keep=["Covid-19"]).rank().terms
    assert set(terms) == {"19", "cases", "match", "tonight", "covid", "tests"}


def test_keep_lists_overlap_after_tokenizing():
    selector = fit_selector(k=1, always_keep=["Covid-19"], never_keep=["19"])
    assert selector.rank().terms == ("covid",)


def test_explain_tokenizes_string():
    assert "'covid', '19'" in fit_selector().explain("Covid-19").reason
    explanation = fit_selector(tokenizer=Tokenizer(ngrams=2)).explain("Covid-19")
    assert (explanation.term, explanation.df) == ("covid 19", 4)
