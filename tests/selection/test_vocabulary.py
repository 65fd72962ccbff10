import dataclasses
import json
import pickle

import pytest

from streamsel import Selector, Tokenizer, Vocabulary
from streamsel.errors import CorruptStateError, UnsupportedFormatError


def create_vocabulary(*terms, label="x"):
    """Return a vocabulary of these terms, in this order."""
    selector = Selector(min_df=1, half_life=None)
    selector.learn_many([terms[:n] for n in range(len(terms), 0, -1)], [label] * len(terms))
    selector.learn_one([], "other", w=10)
    return selector.rank()


def test_to_json_schema():
    selector = Selector(k=1, tokenizer=Tokenizer(stop_words={"b", "a"}))
    selector.learn_many(["cheap"] * 4 + [""] * 4, [1, 1, 1, "ham", 1, "ham", "ham", "ham"])
    selector.rescore()
    assert json.loads(selector.vocabulary.to_json()) == {
        "format": 2,
        "series": selector.series,
        "version": selector.version,
        "score": "chi2",
        "documents": 8,
        "tokenizer": {
            "ngrams": 1,
            "stop_words": ["a", "b"],
            "mask": [],
            "split": None,
            "char_ngrams": None,
            "punctuation": False,
        },
        "total": 8.0,
        "classes": [[1, 4.0], ["ham", 4.0]],
        "terms": [
            {"term": "cheap", "score": 2.0, "label": 1, "df": 4.0, "counts": [[0, 3.0], [1, 1.0]]}
        ],
    }


def test_vocabulary_round_trip():
    vocabulary = create_vocabulary("é", ("a", "b"), 7)
    copies = (
        Vocabulary.from_json(vocabulary.to_json()),
        Vocabulary.from_dict(vocabulary.to_dict()),
        pickle.loads(pickle.dumps(vocabulary)),
    )
    for copy in copies:
        assert copy.to_json() == vocabulary.to_json()
        assert copy.filter({("a", "b"): 0.5, 7: 1, "x": 1}) == {("a", "b"): 0.5, 7: 1}
        assert copy.filter("É é x") == {"é": 2}
        assert copy.filter(["é", "x", "é"]) == {"é": 2}


def test_vocabulary_round_trip_empty():
    assert Vocabulary.from_json(Selector().rank().to_json()) == []


def test_vocabulary_immutable():
    vocabulary = create_vocabulary("a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        vocabulary.version = 2
    with pytest.raises(ValueError, match="read-only"):
        vocabulary.scores[0] = 0


@pytest.mark.parametrize(
    "change",
    [
        {"terms": None},
        {"classes": []},
        {"total": -1},
        {"tokenizer": {"unknown": 1}},
        {"tokenizer": {"ngrams": 10**9}},
        {"terms": [{"term": {}, "score": 1, "label": None, "df": 1, "counts": []}]},
        {"terms": [{"term": "a", "score": 1, "label": None, "df": 1, "counts": []}] * 2},
    ],
    ids=str,
)
def test_from_dict_invalid_field_error(change):
    with pytest.raises(ValueError, match="not a vocabulary"):
        Vocabulary.from_dict({**create_vocabulary("a").to_dict(), **change})


@pytest.mark.parametrize("data", [b"", b"[]", b"{}", b'{"format": 1}', b'{"text": "a"}'])
def test_from_json_other_document_error(data):
    with pytest.raises(CorruptStateError, match="not a vocabulary"):
        Vocabulary.from_json(data)


def test_from_json_unknown_format_error():
    with pytest.raises(UnsupportedFormatError, match="format 99"):
        Vocabulary.from_json(b'{"format": 99, "entries": []}')


def test_filter_missing_split_function_error():
    selector = Selector(min_df=1, tokenizer=Tokenizer(split=str.split))
    selector.learn_many(["a-b", "c"], ["x", "y"])
    published = selector.vocabulary.to_json()
    assert Vocabulary.from_json(published, str.split).filter("a-b") == {"a-b": 1}
    with pytest.raises(ValueError, match="made with split as the tokenizer's split function"):
        Vocabulary.from_json(published).filter("a-b")


def test_diff_fields():
    diff = create_vocabulary("c", "a", "new", label="y").diff(create_vocabulary("a", "gone", "c"))
    assert (diff.entered, diff.left) == (["new"], ["gone"])
    assert (diff.rose, diff.fell) == ([("c", 3, 1)], [("a", 1, 2)])
    assert diff.changed_class == [("c", "x", "y"), ("a", "x", "y")]
    assert diff.new_classes == ["y"]
    assert diff.overlap == pytest.approx(2 / 3)
    p = 0.99
    assert diff.rank_biased_overlap == pytest.approx(
        (1 - p) * (p / 2 + p**2 * 2 / 3) + p**3 * 2 / 3
    )
    assert create_vocabulary("a", "b").diff(
        create_vocabulary("a", "b")
    ).rank_biased_overlap == pytest.approx(1)
    assert create_vocabulary("a").diff(create_vocabulary("b")).rank_biased_overlap == 0


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_to_frame(backend):
    frame = create_vocabulary("a", ("b", "c")).to_frame(backend)
    assert type(frame).__module__.startswith(backend)
    assert frame.shape == (2, 4)
    assert str(frame["term"][0]) == "a"


def test_repr_html_escaping():
    page = create_vocabulary("<script>", label="<b>")._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page
    assert "<b>" not in page
