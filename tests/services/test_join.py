"""`consume --label-topic`."""

import json
import shutil
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamsel import Selector
from streamsel.serialization.snapshots import list_snapshots
from tests.support.harness import count_reference, generate_documents, wait_until
from tests.support.kafka_stream import http_get, run_cli

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(120)


@pytest.fixture
def joined(stream):
    """The stream, with the topic of labels in its settings, and `DOCUMENTS` sent unlabelled."""
    stream.settings["label_topic"] = f"{stream.topic}.labels"
    stream.create_topic(partitions=2)
    stream.create_topic(suffix=".labels")
    send_keyed(stream, {id: {"text": each["text"]} for id, each in enumerate(DOCUMENTS)})
    return stream


def send_keyed(stream, values, suffix="", **options):
    stream.send_raw(
        [
            {"key": str(id).encode(), "value": value and json.dumps(value).encode(), **options}
            for id, value in values.items()
        ],
        suffix,
    )


def send_labels(stream, labels, **options):
    send_keyed(stream, {id: {"label": y} for id, y in labels.items()}, ".labels", **options)


def get_true_labels(ids):
    return {id: DOCUMENTS[id]["label"] for id in ids}


def assert_counts_equal(stream, labels):
    expected = [{**DOCUMENTS[id], "label": label} for id, label in labels.items()]
    assert stream.get_published_counts() == count_reference(expected)


def test_repeats_corrections_retractions_and_early_labels(joined):
    send_labels(joined, get_true_labels(range(60)) | {0: "wrong", "early": "class0"})
    joined.consume()
    send_labels(joined, get_true_labels(range(80)) | {1: None})
    send_labels(joined, {3: "older"}, timestamp_ms=int(time.time() * 1000) - 3_600_000)
    send_keyed(joined, {2: None, 4: {"category": "no label field"}}, ".labels")
    send_keyed(joined, {6: {"before": {"id": 6}, "after": None, "op": "d"}}, ".labels")
    send_keyed(joined, {"early": {"text": DOCUMENTS[100]["text"]}, 5: {"text": "a repeated id"}})
    joined.send_raw([{"value": b'{"text": "no key"}'}])
    joined.consume()
    assert_counts_equal(joined, get_true_labels({*range(80)} - {1, 2, 6}) | {100: "class0"})
    causes = {dead_letter["cause"] for dead_letter in joined.read_events(".dead-letters")}
    assert causes == {"bad_id", "bad_label"}

    with joined.create_service(http="0") as service:
        families = text_string_to_metric_families(http_get(f"{service.url}/metrics")[2])
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert samples["streamsel_join_pending", "documents"] == 43
    outcomes = ("joined", "corrected", "retracted")
    assert [samples["streamsel_join_outcomes_total", name] for name in outcomes] == [81, 1, 3]


@pytest.mark.parametrize("fault", ["snapshot", "store", "volume"])
def test_state_is_recovered(joined, fault, caplog):
    send_labels(joined, dict.fromkeys(range(20), "wrong"))
    joined.consume()
    send_labels(joined, get_true_labels(range(10, 40)))
    joined.consume()
    if fault == "snapshot":  # The store is then ahead of the snapshot that is loaded.
        for path in list_snapshots(joined.state_dir):
            if Selector.load(path).documents == 40:
                path.write_bytes(b"")
        joined.settings["kafka_checkpoint"] = False
    elif fault == "store":
        (joined.state_dir / "join.sqlite").write_bytes(b"corrupt" * 1000)
    else:
        shutil.rmtree(joined.state_dir)
    send_labels(joined, get_true_labels(range(60)))
    joined.consume()
    assert_counts_equal(joined, get_true_labels(range(60)))
    assert ("rebuilding the pending documents" in caplog.text) == (fault != "snapshot")


def test_restore_skips_label_range(joined):
    send_labels(joined, get_true_labels(range(30)))
    joined.consume()
    send_labels(joined, dict.fromkeys(range(20, 50), "wrong"))
    send_labels(joined, get_true_labels(range(40, 60)))
    joined.consume()
    skip = ["--skip-offsets", f"{joined.topic}.labels:0:30-59"]
    assert run_cli("restore", joined.state_dir, *skip, "--bootstrap-servers", joined.address) == 0
    joined.consume()
    assert_counts_equal(joined, get_true_labels([*range(30), *range(40, 60)]))


@pytest.mark.parametrize("id_from", ["value", "header:id"])
def test_id_outside_the_key(stream, id_from):
    def to_record(id, field):
        value = json.dumps({"id": id, field: DOCUMENTS[id][field]}).encode()
        return {"value": value, "headers": [("id", str(id).encode())]}

    stream.create_topic(suffix=".labels")
    stream.send_raw(to_record(id, "text") for id in range(30))
    with stream.create_service(label_topic=f"{stream.topic}.labels", id_from=id_from):
        stream.send_raw((to_record(id, "label") for id in range(20)), ".labels")
        wait_until(lambda: (found := stream.read_vocabulary_file()) and found.documents == 20)
    assert_counts_equal(stream, get_true_labels(range(20)))


def test_join_is_refused_with_workers(stream, capsys):
    flags = [*stream.flags, "--label-topic", "labels"]
    assert run_cli("worker", *flags) == 2
    assert run_cli("consume", *flags, "--from-counts", "--state-dir", stream.state_dir) == 2
    assert capsys.readouterr().err.count("join in one `streamsel consume --label-topic`") == 2


def test_rebuild_omits_records_that_were_rejected(joined):
    """Neither label was counted, and the first must not crash the process again."""
    send_labels(joined, {0: "poison"})
    send_labels(joined, get_true_labels(range(2, 120)))
    send_keyed(joined, {"heavy": {"text": "outlier", "weight": 1e9}})
    send_labels(joined, {"heavy": "class0"})
    first = joined.read_records(".labels")[0]
    span = {"topic": first.topic, "partition": 0, "first": 0, "last": 0}
    joined.state_dir.mkdir()
    crashes = {"single_records": [span | {"timestamp": first.timestamp}] * 2}
    (joined.state_dir / "crashes.json").write_text(json.dumps(crashes))
    joined.consume()
    causes = {dead_letter["cause"] for dead_letter in joined.read_events(".dead-letters")}
    assert causes == {"crashed", "excess_weight"}

    shutil.rmtree(joined.state_dir)
    send_labels(joined, get_true_labels(range(2)) | {"heavy": None})
    decoded_values = []
    joined.consume(decoder=lambda data: decoded_values.append(data) or json.loads(data))
    assert first.value not in decoded_values
    assert_counts_equal(joined, get_true_labels(range(120)))
