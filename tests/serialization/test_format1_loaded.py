"""Everything that format 1 stored opens with the same settings, tables, alarms and predictions."""

import copy
import dataclasses
import json
import pickle
import subprocess
import sys
import tarfile
from datetime import timedelta

import msgspec
import numpy as np
import pytest

from streamsel import Selector, Vocabulary
from tests.support import format1
from tests.support.harness import ROOT, count_reference, get_vocabulary_counts

EXPECTED = format1.read_expected()["fixtures"]
# The documents of the basic set of fixtures, which has the first 150.
DOCUMENTS = [
    {"text": f"{('cheap pills', 'the meeting')[i % 2]} café{i % 7} w{i % 11}", "label": i % 2}
    for i in range(200)
]


@pytest.mark.parametrize("name", format1.list_fixtures())
def test_load(name, tmp_path):
    model = format1.load_fixture(name, tmp_path)
    format1.assert_view(model, EXPECTED[name]["loaded"])
    if name != "follower_kafka_options.pickle.gz":  # A new pickle omits its password.
        format1.assert_view(pickle.loads(pickle.dumps(model)), EXPECTED[name]["loaded"])


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("result_")])
def test_load_result_object(name):
    expected = EXPECTED[name]["loaded"]
    result = pickle.loads(format1.read_fixture(name))
    assert type(result).__name__ == expected["type"]
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result
    fields = json.loads(msgspec.json.encode(get_fields(result)))
    format1.assert_matches(fields, expected["fields"], name)


def get_fields(value):
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = getattr(value, "_fields", None) or getattr(value, "__struct_fields__", None)
    if names:
        return {name: get_fields(getattr(value, name)) for name in names}
    return list(map(get_fields, value)) if isinstance(value, list | tuple) else value


def test_load_score_func_call():
    name = "result_score_func.pickle.gz"
    call = EXPECTED[name]["loaded"]["call"]
    scores, p_values = pickle.loads(format1.read_fixture(name))(np.array(call["X"]), call["y"])
    assert [*scores, *p_values] == pytest.approx([*call["scores"], *call["p_values"]])


def test_unpickle_in_new_process():
    script = """if True:
        import gzip, pathlib, pickle, sys
        sys.path.append(sys.argv[1])
        assert "streamsel" not in sys.modules
        for path in sys.argv[2:]:
            print(type(pickle.loads(gzip.decompress(pathlib.Path(path).read_bytes()))).__module__)
    """
    # The first pickle names only a module that no longer exists.
    paths = sorted(
        format1.FIXTURE_DIRECTORY.glob("*.pickle.gz"), key=lambda p: "table" not in p.name
    )
    output = subprocess.check_output([sys.executable, "-c", script, ROOT, *paths], text=True)
    assert len(output.split()) == len(paths) > 25
    assert "legacy" not in output


def test_unpickle_shared_selector(tmp_path):
    classifier, monitor = format1.load_fixture("classifier_and_monitor.pickle.gz", tmp_path)
    assert classifier.selector is monitor.selector


def test_unpickle_setting_types(tmp_path):
    selector = format1.load_fixture("selector_duration_timedelta.pickle.gz", tmp_path)
    assert (selector.half_life, selector.rescore_every) == (
        timedelta(hours=1),
        timedelta(minutes=10),
    )


def load_basic_selector(name, tmp_path):
    data = format1.read_fixture(f"{name}.gz")
    if name in ("classifier", "monitor"):
        return pickle.loads(data).selector
    (tmp_path / name).write_bytes(data)
    return Selector.load(tmp_path / name)


@pytest.mark.parametrize("name", ["classifier", "monitor", "selector", "snapshot"])
def test_basic_selector_counts(name, tmp_path):
    selector = load_basic_selector(name, tmp_path)
    assert get_vocabulary_counts(selector.rank()) == count_reference(DOCUMENTS[:150])
    for document in DOCUMENTS[150:]:
        selector.learn_one(document["text"], document["label"])
    assert get_vocabulary_counts(selector.rank()) == count_reference(DOCUMENTS)


def test_basic_vocabularies():
    expected = count_reference(DOCUMENTS[:150])
    vocabulary = Vocabulary.from_json(format1.read_fixture("vocabulary.gz"))
    assert get_vocabulary_counts(vocabulary) == expected
    with pickle.loads(format1.read_fixture("follower.gz")) as follower:
        assert get_vocabulary_counts(follower.vocabulary) == expected


def test_basic_classifier_and_monitor():
    classifier = pickle.loads(format1.read_fixture("classifier.gz"))
    assert classifier.predict_many(["cheap watches", "a meeting"]) == [0, 1]
    assert pickle.loads(format1.read_fixture("monitor.gz")).report()["documents"] == 150


def test_load_state_directory(tmp_path):
    name = "state_directory.tar.gz"
    with tarfile.open(format1.FIXTURE_DIRECTORY / name) as archive:
        archive.extractall(tmp_path)
    format1.assert_view(Selector.load(tmp_path / "state"), EXPECTED[name]["loaded"], ["selector"])
