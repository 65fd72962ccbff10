import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from streamsel import Selector, Tokenizer, Vocabulary
from streamsel.text.ngrams import MAX_CHAR_NGRAM_TOKENS, flag_char_ngrams, flag_words, is_char_ngram
from streamsel.text.tokens import Tokens
from tests.support.streams import seeded


def count_char_ngrams(text, **options):
    terms = Tokenizer(**options).transform_one(text)
    return {term: count for term, count in terms.items() if is_char_ngram(term)}


@seeded
@given(
    st.lists(st.text("abéя한𐐨", min_size=1, max_size=12), max_size=8),
    st.lists(st.integers(1, 8), min_size=2, max_size=2).map(sorted).map(tuple),
)
def test_char_ngrams_match_scikit_learn(words, sizes):
    text = " ".join(words)
    expected = collections.Counter(
        f"…{ngram}…".replace("… ", "").replace(" …", "")
        for ngram in CountVectorizer(analyzer="char_wb", ngram_range=sizes).build_analyzer()(text)
        if ngram[0] != " " or ngram[-1] != " "  # Such an n-gram is the word, or empty.
    )
    assert count_char_ngrams(text, char_ngrams=sizes) == expected


def test_char_ngrams_unspaced_script():
    terms = Tokenizer(char_ngrams=(2, 5)).transform_one("篮球赛事 好")
    assert set(terms) == {*"篮球赛事好", "篮球", "球赛", "赛事", "…篮球赛…", "…球赛事…"}


@pytest.mark.parametrize("split", [None, str.split])
def test_char_ngrams_after_masking(split):
    text = "jo@example.org 4111 1111 1111 1111 Zq8xK2mP9wLr4TvB7n secret 12345678 the"
    options = {"mask": ["secret"], "stop_words": ["the"], "split": split}
    assert count_char_ngrams(text, char_ngrams=(1, 8), **options) == {}


def test_char_ngrams_token_limit():
    ngrams = count_char_ngrams("a " * MAX_CHAR_NGRAM_TOKENS + "b", char_ngrams=(1, 1))
    assert ngrams == {"…a…": MAX_CHAR_NGRAM_TOKENS}


def test_ngrams_batch_equals_single_documents():
    tokenizer = Tokenizer(ngrams=2, char_ngrams=(2, 4), punctuation=True)
    texts = ["Cheap pills!", "", "篮球", "赛 cheap?"]
    selector = Selector(min_df=1, half_life=None, tokenizer=tokenizer)
    selector.learn_many(texts, list("abab"))
    vocabulary = Vocabulary.from_json(selector.rank().to_json())
    expected = tokenizer.transform_many(texts)
    assert set(vocabulary.terms) == set().union(*expected)
    assert list(map(vocabulary.filter, texts)) == expected


def test_term_flags():
    words = ["cheap", "c++", "c#", "<email>", "call <number>", "€", "篮球", "", ("a", "b")]
    punctuation, char_ngrams = ["!", "<", "free!", ", and", "。"], ["ch…", "…hea…", "…ap"]
    tokens = Tokens.from_terms(words + punctuation + char_ngrams)
    assert tokens.select_tokens(flag_words(tokens).nonzero()[0]).decode_terms() == words
    flagged = flag_char_ngrams(tokens).nonzero()[0]
    assert tokens.select_tokens(flagged).decode_terms() == char_ngrams


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("ch…", ["cheap", "cheaper"]),
        ("…ap", ["cheap", "heap"]),
        ("…hea…", ["cheap", "cheaper", "heap"]),
        ("…篮球赛…", ["篮球赛"]),
        ("heap", ["heap"]),
        ("…mai…", []),
    ],
)
def test_find_source_words(term, words):
    text = "Cheap, cheaper heap 篮球赛 mail@example.org"
    assert Tokenizer(char_ngrams=(3, 3)).find_source_words(term, text) == words
