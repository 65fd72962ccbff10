import contextlib
import random
import types

import pytest

from streamsel.errors import CorruptStateError, RetriableError
from streamsel.kafka.chunking import CHUNK_BYTES
from streamsel.kafka.ring import follow_payloads
from streamsel.kafka.sender import Sender
from streamsel.runtime.model_sink import ModelSink
from streamsel.serialization.archive import pack_archive
from streamsel.serialization.published_model import MODEL_NAME, PublishedModel


def test_published_model_invalid_state():
    with pytest.raises(CorruptStateError, match="not a published model"):
        PublishedModel.from_bytes(pack_archive("published_model", {"series": "a"}))


@pytest.mark.kafka
def test_write_to_topic_and_directory(stream, tmp_path):
    topic = f"{stream.topic}.model"
    lease = types.SimpleNamespace(is_held=True, is_standby=False, epoch=1)
    sender = stream.enter_context(contextlib.closing(Sender(stream.cluster)))
    sink = ModelSink(sender, topic, lease, tmp_path / "model")
    data = random.Random(0).randbytes(2 * CHUNK_BYTES)
    models = [PublishedModel("a", version, 10 * version, data) for version in (1, 2)]
    for model in (*models, models[-1]):
        sink.write(model)

    with contextlib.closing(follow_payloads(stream.cluster, topic, MODEL_NAME, bool)) as feed:
        assert [PublishedModel.from_bytes(b"".join(item.chunks)) for item in next(feed)] == models
    assert (tmp_path / "model" / "classifier.model").read_bytes() == models[1].to_bytes()
    assert (tmp_path / "model/history/classifier.1.model").read_bytes() == models[0].to_bytes()

    lease.is_held = False
    with pytest.raises(RetriableError, match="lease"):
        sink.write(PublishedModel("a", 3, 30, data))
