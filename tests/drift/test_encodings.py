"""A column of texts is inspected in kernels, which must agree with the patterns."""

import base64
import random
import urllib.parse

import pyarrow as pa

from streamsel.drift.encodings import flag_encoded
from streamsel.text.column import TextColumn

ENCODERS = [
    str,
    ascii,
    urllib.parse.quote,
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: repr(base64.b64encode(text.encode())),
    lambda text: text.encode().decode("latin-1"),
    lambda text: text.encode().decode("ascii", "replace"),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
]


def test_column_agrees_with_list():
    rng, words = random.Random(0), ["a", "café", "篮球", "😀", "50%", "R&D", "x" * 20, "\x01"]
    texts = [" ".join(rng.choices(words, k=rng.choice([0, 1, 5, 80]))) for _ in range(3000)]
    texts = [rng.choice(ENCODERS)(text) for text in texts]
    texts, column = texts[7:], TextColumn.from_arrow(pa.array(texts))[7:]
    rows = range(1, len(texts), 2)
    expected = flag_encoded(texts, rows)
    assert 0.2 < sum(expected) / len(rows) < 0.8
    assert flag_encoded(column, rows).tolist() == expected
    assert column.count_characters().tolist() == list(map(len, texts))
