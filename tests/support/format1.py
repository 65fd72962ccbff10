"""Open the fixtures of tests/stored/1, and compare them with the views that its README defines."""

import functools
import gzip
import importlib
import json
import pickle
import re
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from river import compose

from streamsel import DriftMonitor, Follower, Selector, Tokenizer, Vocabulary
from streamsel.serialization import archive

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"


def read_fixture(name):
    return gzip.decompress((FIXTURE_DIRECTORY / name).read_bytes())


@functools.cache
def read_expected():
    # The migration turns format 1's default min_df into the current default.
    return json.loads(re.sub(rb'("min_df": ?)2\b', rb"\1null", read_fixture("expected.json.gz")))


def list_fixtures(*prefixes):
    """List the fixtures that `load_fixture` opens and whose names start with one of `prefixes`."""
    kinds = ("pickle", "saved", "monitor_state", "vocabulary")
    return [
        name
        for name, entry in read_expected()["fixtures"].items()
        if entry["kind"] in kinds and name.startswith(prefixes or "")
    ]


def load_fixture(name, directory):
    data = read_fixture(name)
    match read_expected()["fixtures"][name]["kind"]:
        case "vocabulary":
            return Vocabulary.from_json(data)
        case "saved":
            (directory / "saved").write_bytes(data)
            is_custom = name.startswith("selector_custom")
            return Selector.load(directory / "saved", **get_custom_arguments() if is_custom else {})
        case "monitor_state":
            # No release writes this kind of archive, so leave the upgrade to from_state.
            with mock.patch.object(archive, "upgrade_state", lambda _kind, _format, state: state):
                state = archive.unpack_archive("monitor", data)
            return DriftMonitor.from_state(state["monitor"], Selector.from_state(state["selector"]))
    return pickle.loads(data)


def get_custom_arguments():
    functions = importlib.import_module("tests.stored.1.functions")
    tokenizer = {"ngrams": 2, "stop_words": ["the", "a"], "mask": ["id[0-9]+"], "split": "split"}
    return {
        "score": functions.compute_smoothed_precision,
        "tokenizer": Tokenizer.from_state({"format": 1, **tokenizer}, str.split),
    }


def learn_continuation(model, name):
    for document in read_expected()["continuations"][name]:
        features = document.get("features", ())
        x = document.get("text", {_decode_term(term): value for term, value in features})
        if isinstance(model, compose.Pipeline):
            model.learn_one(x, document["label"])
        else:
            target = model[0] if isinstance(model, tuple) else model
            target.learn_one(x, document["label"], document.get("weight", 1.0), document["time"])
    return model


def _decode_term(term):
    return tuple(term) if isinstance(term, list) else term


def assert_view(model, view, keys=None):
    """Assert that ``model`` has the expected ``view``, or only its entries named in ``keys``."""
    for key in keys or view:
        actual = _get_view_entry(model, key, view[key])
        assert_matches(json.loads(msgspec.json.encode(actual)), view[key], key)


def assert_matches(actual, expected, path):
    """Compare JSON values, ignoring format numbers and the keys that later releases added."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"format"}:
            assert_matches(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, f"{path}[{index}]")
    elif actual != expected:
        assert isinstance(expected, float), f"{path}: {actual!r} != {expected!r}"
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9), path


def _get_view_entry(model, key, expected):
    if isinstance(model, tuple):
        model = model[key == "report"]
    selector = (
        model[0] if isinstance(model, compose.Pipeline) else getattr(model, "selector", model)
    )
    match key:
        case "selector":
            return _describe_selector(selector, [term for term, _ in expected["tables"]])
        case "follower":
            return _describe_follower(selector)
        case "report":
            return model.report()
        case "probabilities":
            return _apply_to_probes(model.predict_proba_one)
        case "vocabulary":
            return model.to_dict()
        case "tokenizer":
            return model.to_state()
        case "transformed":
            is_vocabulary = isinstance(model, Vocabulary)
            return _apply_to_probes(model.filter if is_vocabulary else model.transform_one)
    raise KeyError(key)


def _apply_to_probes(function):
    return [list(function(text).items()) for text in read_expected()["probes"]]


def _describe_selector(selector: Selector, terms):
    names = ("documents", "memory", "n_terms", "evictions", "classes", "series", "version")
    state = selector.to_state()
    return {
        **{name: getattr(selector, name) for name in names},
        "settings": state["settings"],
        "tokenizer": state["tokenizer"],
        "tables": [
            [term, [list(selector.table(_decode_term(term), label)) for label in selector.classes]]
            for term in terms
        ],
        "vocabularies": {score: item.to_dict() for score, item in selector.vocabularies.items()},
        "rank": [[item.term, item.score, item.label] for item in selector.rank()],
        "transformed": _apply_to_probes(selector.transform_one),
    }


def _describe_follower(follower: Follower):
    names = ("bootstrap_servers", "topic", "path", "url", "score", "version")
    options = follower.kafka and {
        name: str(value) if isinstance(value, str) else value
        for name, value in follower.kafka.items()
    }
    return {
        **{name: getattr(follower, name) for name in names},
        "kafka": options,
        "vocabulary": follower.vocabulary and follower.vocabulary.to_dict(),
        "transformed": _apply_to_probes(follower.transform_one),
    }
