"""Regular records, and irregular ones to put among them, for the tests of the columnar readers."""

import json

ROW_COUNT = 120
WORDS = [
    "pills",
    "cheap",
    "a,b",
    "a, b",
    'say "hi"',
    "é",
    "篮球",
    "x\ny",
    "a\tb",
    "it's",
    "\0",
    "{}",
]
SINGLE_LABELS = [["a", "b", "c d"], ["a", "b", None], [1, 2, 3], [1, 2.5]]
LABEL_LISTS = [[["a"], ["a", "b"], ["b", "a"], ["c", "b", "a"], [], None]]
JSON_IRREGULARITIES = [
    *["", " ", "null", "[1]", "{}", "{", '{"text": "x"', '{"text": "x"} {"text": "y"}\n'],
    *['{"text": "x",\n"label": "a"}', '{"text": "x"}{"text": "y"}', ' {"text": "x"} '],
    *['{"label": "a"}', '{"text": "x", "text": "y"}', '{"text": "x", "Label": "z"}'],
    *['{"text": "\\ud800"}', '{"text": "\\udc00"}', '{"text": "a\tb"}', '\ufeff{"text": "x"}'],
    *['{"text": "x",}', '{"text": "x", "THIRD": Inf}', '{"text": "x", "THIRD": NaN}'],
    *['{"text": "x", "THIRD": 01}', '{"text": "x", "THIRD": ' + "[" * 300 + "]" * 300 + "}"],
    *['{"tokens": ["x"], "label": "a"}', '{"op": "c", "after": {"text": "x", "label": "z"}}'],
    *[json.dumps({"text": value, "label": "a"}) for value in (None, "", " ", 5, ["x"])],
    *[
        json.dumps({"text": "x", name: value})
        for name in ("label", "THIRD")
        for value in (
            None,
            "",
            " a",
            "1;2",
            1.0,
            7,
            -1,
            True,
            ["a", "b"],
            ["b", None],
            [],
            "2020-01-01",
            1e12,
        )
    ],
]
THIRD_COLUMNS = {
    "note": [0.5, 1.5],
    "weight": [1, 2, 0.5],
    "timestamp": [1.6e9, 1.7e9],
    "id": ["k-1", "k-2", "id", None],
    "answer": ["accept", "reject"],
    "previous_label": [None] * 60 + ["a"],
}


def generate_records(rng, third_name, label_choices=SINGLE_LABELS):
    labels = rng.choice(label_choices)
    return [
        {
            "text": " ".join(["word", *rng.choices(WORDS, k=3)]),
            "label": rng.choice(labels),
            third_name: rng.choice(THIRD_COLUMNS[third_name]),
        }
        for _ in range(ROW_COUNT)
    ]
