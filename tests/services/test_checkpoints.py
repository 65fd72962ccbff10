"""The state directory, without a broker."""

import os
import random

import pytest

from streamsel import Selector
from streamsel.documents import Document
from streamsel.runtime.checkpoints import CheckpointStore, StateError
from streamsel.runtime.settings import ServiceSettings
from streamsel.runtime.snapshot import StreamPosition
from streamsel.serialization.retention import apply_retention
from streamsel.serialization.snapshots import list_snapshots
from streamsel.services.selector_state import load_selector_state
from tests.support.harness import generate_documents

DOCUMENTS = [Document(d["text"], d["label"]) for d in generate_documents(1000)]


def test_retention_keeps_newest_and_hourly_files(tmp_path):
    for minute in range(0, 12 * 60, 2):
        path = tmp_path / f"{minute:04d}"
        path.touch()
        os.utime(path, (minute * 60, minute * 60))
        apply_retention(sorted(tmp_path.iterdir(), reverse=True), recent_count=3)
    retained = sorted(int(path.name) for path in tmp_path.iterdir())
    assert retained == [*range(240, 661, 60), 676, 690, 706, 710, 714, 716, 718]


def test_corrupt_snapshot_is_refused_or_read_correctly(tmp_path):
    store, rng, selector = CheckpointStore(tmp_path), random.Random(0), Selector(k=20, min_df=2)
    selector.learn_documents(DOCUMENTS[:50])
    settings = ServiceSettings(
        bootstrap_servers="", topic="docs", state_dir=tmp_path, monitor=False
    )
    with store.acquire_lock():
        store.save(
            load_selector_state(store, selector, settings).to_snapshot("docs", StreamPosition())
        )
    (path,) = store.list_snapshots()
    original, refused = path.read_bytes(), 0
    for _ in range(100):
        # The archive's own structure is at the end.
        cut = rng.choice([rng.randrange(len(original)), len(original) - rng.randrange(1, 1500)])
        tail = rng.choice([b"", original[cut + 1 :], original[cut + 1 :], original[cut + 9 :]])
        path.write_bytes(original[:cut] + rng.randbytes(1) + tail)
        try:
            assert load_selector_state(store, selector, settings).selector.rank() == selector.rank()
        except StateError as error:
            refused += "no readable snapshot" in str(error) or pytest.fail(str(error))
    assert refused > 60
    selector.save(path)
    with pytest.raises(StateError, match="no readable snapshot"):
        load_selector_state(store, selector, settings)
    assert list_snapshots(tmp_path) == [path]
