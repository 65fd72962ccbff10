import collections
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsel import Selector, Tokenizer
from streamsel.text.analyzer import Analyzer
from streamsel.text.normalization import normalize_text
from streamsel.text.settings import TokenSettings
from streamsel.text.term_table import TermTable
from streamsel.text.tokens import Tokens
from tests.support.streams import get_scores, seeded

UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]&&\p{L}]"
MARK = r"[\p{M}ำ]"
LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}\d]]"
RUN = rf"[{LETTER}\d][{LETTER}\d{MARK}]*"
JOINING_PUNCTUATION = (
    rf"_+|(?<=\d)[.,'⁄](?=\d)|(?<!\d)'(?!s(?![{LETTER}\d])|[aeéiouyh])(?={LETTER})"
)
SUFFIX = rf"(?<={LETTER})\+\+(?![+{LETTER}])|(?<=^[a-z]|[^{LETTER}\d{MARK}][a-z])#(?![#{LETTER}])"
TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>[{UNSPACED}--ำ]{MARK}*)|\p{{Sc}}{MARK}*"
    rf"|{RUN}(?:(?:{JOINING_PUNCTUATION}){RUN})*(?P<suffix>{SUFFIX})?"
)


def count_reference_tokens(text):
    """Apply the token rules, except those for emoji and masking, with a regular expression."""
    tokens, previous = [], None
    for match in TOKEN.finditer(normalize_text(text)):
        token = match[0].removesuffix("#") if len(match[0]) > 2 else match[0]
        tokens.append("<long>" if len(token.encode()) > 128 else token)
        if match["unspaced"] and previous and previous.end() == match.start():
            tokens.append(previous[0] + match[0])
        previous = match if match["unspaced"] else None
    return collections.Counter(tokens)


# Too few digits and consonants for a placeholder, which test_masking.py covers.
PIECES = [*"aS .,'_+#$£\0\nİǅﬁＡ，´ΣΐẖéE\u0301\u0323\u200b各がかｶﾞ\u3099ก้ำदि्한", "word ", "é" * 40]
PIECES += [" 1.5; ", " x9; ", " 1'a; ", " ½; ", " c++ "]
texts = st.lists(st.sampled_from(PIECES), max_size=120).map("".join)


@settings(seeded, max_examples=300)
@given(st.lists(texts, min_size=1, max_size=4))
def test_tokenizer_matches_reference(batch):
    assert [Tokenizer().transform_one(text) for text in batch] == list(
        map(count_reference_tokens, batch)
    )
    selector = Selector(half_life=None, min_df=1)
    selector.learn_many(batch, [0] * len(batch))
    documents = collections.Counter(term for text in batch for term in count_reference_tokens(text))
    assert get_scores(selector.rank(score="df")) == documents


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("नई दिल्ली में बारिश", "नई दिल्ली में बारिश"),
        ("明天 有 雨", "明 天 明天 有 雨"),
        ("篮球赛ok", "篮 球 篮球 赛 球赛 ok"),
        ("がっこう", "が っ がっ こ っこ う こう"),
        ("น้ดี", "น้ ดี น้ดี"),
        ("wow😍 👍🏽 £5", "wow 😍 👍🏽 £ 5"),
        ("👨‍👩‍👧🇬🇧🇫🇷❤️", "👨‍👩‍👧 🇬🇧 🇫🇷 ❤"),
        ("1️⃣2️⃣ #️⃣ a*️⃣ top3️⃣", "1⃣ 2⃣ #⃣ a *⃣ top 3⃣"),
        ("c_5️⃣ 1,6️⃣ c_5 1,6", "c 5⃣ 1 6⃣ c_5 1,6"),
        ("❤️‍🔥 🏴󠁧󠁢󠁳󠁣󠁴󠁿 ‼️ 🈂️", "❤‍🔥 🏴󠁧󠁢󠁳󠁣󠁴󠁿 ‼ 🈂"),
        ("Acme™ Beta℠ 1½ №5", "acme ™ beta sm 1 1⁄2 no 5"),
        ("น้ำ ນ້ຳ ㅋㅠㅠ", "น้ำ ນ້ຳ ㅋㅠㅠ"),
        ("won't o'clock м'ята 'quoted'", "won't o'clock м'ята quoted"),
        ("John's l'avion qu'il dell'acqua d'été", "john s l avion qu il dell acqua d été"),
        ("C++ C#, F#. g++11 order# A+++ c", "c++ c# f# g++ 11 order a c"),
        ("3.14 1,000. v2.0.1 snake_case _x_", "3.14 1,000 v2.0.1 snake_case x"),
        ("end.Start re:this covid-19 col·lecció", "end start re this covid 19 col·lecció"),
        ('צה"ל "שלום"', 'צה"ל שלום'),
        ("Café CAFE\u0301 ｃａｆé", "café"),
        ("call 09061701461 or 123456", "call <number> or 123456"),
        ("", ""),
        ("a\ud800b\0c", "a b c"),
        pytest.param("x" * 10**6, "<long>", id="giant"),
        pytest.param("字" + "\u0301" * 10**4, "<long>", id="marks"),
    ],
)
def test_tokenizer_default_rules(text, tokens):
    assert list(Tokenizer().transform_one(text)) == tokens.split()
    selector = Selector(min_df=1)
    selector.learn_one(text, "x")
    assert (selector.rank().total, set(selector.rank().terms)) == (1, set(tokens.split()))


@pytest.mark.parametrize(
    ("options", "text", "terms"),
    [
        ({"stop_words": ["The", "don't"]}, "THE cat don't", ["cat"]),
        ({"stop_words": ["Won’t"]}, "won't won", ["won"]),
        ({"stop_words": ["为什么", "我们"]}, "为什么我们的球 我", ["的", "的球", "球", "我"]),
        ({"stop_words": ["的"]}, "我的球", ["我", "球"]),
        ({"stop_words": ["我们"]}, "我，们", ["我", "们"]),
        ({"stop_words": ["e-mail", "", "--"]}, "E-mail by mail e", ["by", "mail", "e"]),
        ({"stop_words": ["<email>", "1234567"]}, "a@b.org 7654321", ["<number>"]),
        ({"stop_words": ["a b"], "split": lambda text: text.split(",")}, "A b,c", ["c"]),
        ({"punctuation": True}, "won't go: +", ["won't", "go", ":", "+"]),
        ({"punctuation": True, "ngrams": 2}, "a! ?", ["a", "a!", "!", "! ?", "?"]),
        ({"ngrams": 2, "mask": ["x"]}, "1234567 x", ["<number>", "<number> <masked>", "<masked>"]),
        ({"ngrams": 3}, "a b, c", ["a", "a b", "a b c", "b", "b c", "c"]),
        ({"ngrams": 2}, "篮球 x", ["篮", "篮球", "球", "球 x", "x"]),
        ({"mask": [r"\S+@\S+"]}, "ask Jo@x.org now", ["ask", "<masked>", "now"]),
        ({"split": str.split}, "Don't 555-123-4567 篮球", ["don't", "<number>", "篮球"]),
        (
            {"split": str.split, "mask": ["Jo"], "ngrams": 2},
            "hi Jo",
            ["hi", "hi <masked>", "<masked>"],
        ),
    ],
)
def test_tokenizer_options(options, text, terms):
    tokenizer = Tokenizer(**options)
    assert list(tokenizer.transform_one(text)) == terms
    selector = Selector(min_df=1, tokenizer=tokenizer)
    selector.learn_many([text, ""], ["x", "y"])
    assert selector.vocabulary.filter(text) == dict.fromkeys(terms, 1)


def test_tokenizer_pickle_round_trip():
    tokenizer = Tokenizer(
        ngrams=2, stop_words={"the"}, mask=["Jo"], split=str.split, punctuation=True
    )
    restored = pickle.loads(pickle.dumps(tokenizer))
    assert restored.to_state() == tokenizer.to_state()
    assert list(restored.transform_one("the a-b Jo")) == ["a-b", "a-b <masked>", "<masked>"]


def test_mask_invalid_pattern_error():
    with pytest.raises(ValueError, match="mask must be regular expressions"):
        Tokenizer(mask=["("])


def test_term_table_similar_terms():
    terms = [
        stem + tail for stem in ("", "x" * 15, "x" * 16, "x" * 40) for tail in ("", "\0", "a", "b")
    ]
    terms += [1, "1", ("a", "b"), '["a","b"]', "a b", None, 2.5]
    selector = Selector(min_df=1, half_life=None)
    selector.learn_many([[term] for term in terms], range(len(terms)))
    assert get_scores(selector.rank(score="df")) == dict.fromkeys(terms, 1)


def test_features_lone_surrogate():
    selector = Selector()
    selector.learn_many([["a\ud800", "b"], {"a\ud800": 1, 7: 1}], ["x", "y"])
    assert (selector.table("a\ud800", "x"), selector.table("b", "x").a) == ((1, 1, 0, 0), 1)


def test_analyzer_max_characters(monkeypatch):
    monkeypatch.setattr("streamsel.text.analyzer.MAX_CHARACTERS", 100)
    selector = Selector()
    with pytest.raises(ValueError, match="100 characters, and one has 102"):
        selector.learn_many(["a", "a " * 51], ["x", "y"])
    assert selector.documents == 0
    selector.learn_many(["a " * 30, "b " * 50] * 20, ["x", "y"] * 20)
    assert selector.table("a", "x") == (20, 0, 0, 20)
    with pytest.raises(ValueError, match="100 characters"):
        selector.transform_one("a " * 51)


@pytest.mark.parametrize(
    "setting",
    [
        {"char_ngrams": 3},
        {"char_ngrams": (3,)},
        {"char_ngrams": (0, 2)},
        {"char_ngrams": (5, 3)},
        {"char_ngrams": (1, 9)},
        {"char_ngrams": (1.5, 2)},
        {"punctuation": "no"},
        {"stop_words": [1]},
    ],
    ids=str,
)
def test_tokenizer_invalid_setting_error(setting):
    [name] = setting
    with pytest.raises(ValueError, match=f"^{name} must be "):
        Tokenizer(**setting)


def test_stop_phrase_across_documents():
    analyzer = Analyzer(TokenSettings(stop_words=["a b", "b c", "x"]))
    tokens = analyzer.tokenize_documents(["x a", "b", "", "a b c d x", "x"])
    assert tokens.decode_terms() == ["a", "b", "d"]
    assert tokens.indptr.tolist() == [0, 1, 2, 2, 3, 3]


def test_stop_words_without_tokens():
    assert Tokenizer(stop_words=["--"]).transform_one("a -- b") == {"a": 1, "b": 1}


def test_tokenizer_immutable():
    stop_words = ["a"]
    selector = Selector(tokenizer=Tokenizer(stop_words=stop_words))
    with pytest.raises(AttributeError, match=r"tokenizer.clone\({'ngrams'"):
        selector.tokenizer.ngrams = 2
    stop_words.append("b")
    assert selector.tokenizer.to_state()["stop_words"] == ["a"]
    bigrams = selector.tokenizer.clone({"ngrams": 2}, include_attributes=True)
    assert list(bigrams.transform_one("a b c")) == ["b", "b c", "c"]


def test_tokenizer_concurrent_calls():
    tokenizer = Tokenizer(ngrams=2, stop_words=["the"], char_ngrams=(2, 4))
    batch = [f"The Ünique w{index} 篮球 a{index}@b.org " * (index % 50) for index in range(400)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(tokenizer.transform_one, batch))
    assert actual == list(map(tokenizer.transform_one, batch))


@pytest.mark.parametrize(
    ("options", "query", "terms"),
    [
        ({}, "Covid-19", ["covid", "19"]),
        ({}, "Ｗon’t", ["won't"]),
        ({}, "篮球赛 的", ["篮球", "球赛", "的"]),
        ({}, "<number>", ["<number>"]),
        ({}, "jo@example.org", ["<email>"]),
        ({}, " -- ", []),
        ({"ngrams": 2}, "Covid-19", ["covid 19"]),
        ({"ngrams": 2}, "call <number> now", ["call <number>", "<number> now"]),
        ({"char_ngrams": (3, 4)}, "Cheap", ["cheap"]),
        ({"char_ngrams": (3, 4)}, "…HEA…", ["…hea…"]),
        ({"split": str.split}, "Covid-19", ["covid-19"]),
    ],
)
def test_parse_query_terms(options, query, terms):
    assert Analyzer(TokenSettings(**options)).parse_query(query) == terms


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"punctuation": True},
        {"ngrams": 2, "char_ngrams": (2, 5), "punctuation": True},
        {"char_ngrams": (1, 8), "split": str.split},
        {"stop_words": ["word", "a"], "mask": ["S"]},
    ],
    ids=lambda options: ",".join(options),
)
@settings(seeded, max_examples=40)
@given(texts, st.text())
def test_match_terms_equals_count_terms(options, text, noise):
    analyzer = Analyzer(TokenSettings(**options))
    text += f" a@b.org {noise}"
    expected = dict(list(analyzer.count_terms(text).items())[::2])
    terms = list(expected)
    ids, counts = analyzer.match_terms(text, TermTable(Tokens.from_terms(terms))).tolist()
    assert {terms[index]: count for index, count in zip(ids, counts, strict=True)} == expected


def test_terms_beyond_span_range_error(monkeypatch):
    monkeypatch.setattr("streamsel.text.tokens.MAX_BUFFER_BYTES", 200)
    with pytest.raises(ValueError, match="terms may total 200 bytes"):
        Tokens.from_terms(["x" * 201])
    with pytest.raises(ValueError, match="terms may total 200 bytes"):
        Analyzer(TokenSettings()).tokenize_documents(["a", "ﷺ" * 10])


@pytest.mark.parametrize("options", [{}, {"ngrams": 3}, {"ngrams": 2, "char_ngrams": (3, 4)}])
def test_parse_queries_equals_one_at_a_time(options):
    rng, analyzer = random.Random(0), Analyzer(TokenSettings(**options))
    pieces = ["", "a", "Covid-19 ", "篮球", " <email> ", "…ab…", "!", " b c d"]
    queries = ["".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(300)]
    expected = {query: analyzer.parse_query(query) for query in queries}
    assert analyzer.parse_queries(queries) == expected
    assert [] in expected.values()
