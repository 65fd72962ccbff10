import numpy as np
import pytest

from streamsel import Selector
from streamsel.counting.deduplication import DuplicateFilter
from streamsel.documents import Document
from tests.support.topics import generate_steady_stream


def test_deduplicate_repeated_document():
    texts, labels = generate_steady_stream(1000)
    mail = " ".join(f"offer{i}" for i in range(30))
    once, flooded, guarded = Selector(k=50), Selector(k=50), Selector(k=50, deduplicate=1000)
    once.learn_many([*texts, mail], [*labels, "trade"])
    for selector in (flooded, guarded):
        selector.learn_many(texts + [mail] * 300, labels + ["trade"] * 300)
    assert "offer0" in flooded.rank()
    assert guarded.rank() == once.rank()
    assert guarded.documents == 1001


def test_deduplicate_key():
    selector = Selector(deduplicate=10)
    documents = [
        "Cheap pills",
        "pills, CHEAP!",
        "cheap pills",
        "cheap",
        {"a": 1},
        {"a": 2},
        {"a": 2},
    ]
    selector.learn_many(documents, ["spam", "spam", "ham", "spam", "ham", "ham", "ham"])
    assert selector.documents == 5


def test_duplicate_filter_matches_dict():
    keys, counted_at, expected = np.random.default_rng(0).integers(400, size=5000), {}, []
    for number, key in enumerate(keys.tolist()):
        expected.append(number - counted_at.get(key, -1000) <= 100)
        if not expected[-1]:
            counted_at[key] = number
    duplicates = DuplicateFilter(100)
    found = [*duplicates.flag_duplicates(keys[:1234]), *duplicates.flag_duplicates(keys[1234:])]
    assert found == expected


def test_deduplicate_after_load(tmp_path):
    selector = Selector(deduplicate=10)
    selector.learn_one("cheap pills", "spam")
    selector.save(tmp_path / "selector")
    selector = Selector.load(tmp_path / "selector")
    selector.learn_one("cheap pills", "spam")
    assert selector.documents == 1


def test_deduplicate_repeated_correction():
    selector = Selector(deduplicate=100)
    selector.learn_many([f"cheap {i}" for i in range(9)] + ["cheap lunch"] * 5, ["spam"] * 14)
    selector.learn_documents([Document("cheap lunch", "ham", previous_label="spam")] * 5)
    assert selector.table("cheap", "spam") == (9, 1, 0, 0)


@pytest.mark.parametrize("window", [0, True, 1.5, 10**7])
def test_deduplicate_invalid_window(window):
    with pytest.raises(ValueError, match="deduplicate"):
        Selector(deduplicate=window)
