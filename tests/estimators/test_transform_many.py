"""`transform_many` builds its rows from many texts at once, and `transform_one` defines them."""

import pandas as pd
import polars as pl
import pytest

from streamsel import Selector, Tokenizer
from tests.support.topics import generate_varied_stream

TEXTS, LABELS = generate_varied_stream(3000)
TEXTS[5:8] = ["", "unknown", "篮球 sport1 Sport1 é"]


@pytest.mark.parametrize("settings", [{}, {"ngrams": 2, "mask": ["w1"]}, {"char_ngrams": (2, 4)}])
@pytest.mark.parametrize("selects", [False, True])
def test_transform_many_equals_transform_one(settings, selects):
    transformer = Tokenizer(**settings)
    if selects:
        transformer = Selector(200, tokenizer=transformer)
        transformer.learn_many(TEXTS, LABELS)
    expected = list(map(transformer.transform_one, TEXTS))
    assert repr(transformer.transform_many(TEXTS)) == repr(expected)

    expected = expected[:40]
    names = list(dict.fromkeys(term for row in expected for term in row))
    for column in (pd.Series(TEXTS[:40]), pl.Series(TEXTS[:40])):
        frame = transformer.transform_many(column)
        assert list(frame.columns) == names
        assert frame.to_numpy().tolist() == [
            [row.get(name, 0) for name in names] for row in expected
        ]
