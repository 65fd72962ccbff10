"""The sink that publishes classifiers to the state directory and to Kafka."""

import logging
from pathlib import Path

from streamsel.kafka.chunking import build_chunk_records, split_bytes
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.sender import Sender
from streamsel.runtime.ring_sink import RingSink
from streamsel.serialization.published_model import MODEL_NAME, PublishedModel, open_model_directory

log = logging.getLogger(__name__)


class ModelSink(RingSink):
    """Publishes while ``lease`` is held. ``directory`` is ``STATE_DIR/model``."""

    def __init__(self, sender: Sender, topic: str, lease: Lease, directory: Path) -> None:
        super().__init__(sender, topic, lease, open_model_directory(directory), _build_records)
        self._last_written: tuple[str, int] | None = None

    def write(self, model: PublishedModel) -> None:
        """Publish ``model``, unless it is the one that was published last."""
        if (model.series, model.version) == self._last_written:
            return
        self.write_payloads({MODEL_NAME: model.to_bytes()}, model.version)
        self._last_written = model.series, model.version
        details = {"version": model.version, "bytes": len(model.data), "documents": model.documents}
        text = "published model version %(version)d: %(bytes)d bytes from %(documents)d documents"
        log.info(text, details, extra={"details": details})


def _build_records(name: str, data: bytes, slot: int) -> list[tuple[bytes, bytes]]:
    series, version, documents, _ = PublishedModel.from_bytes(data)
    fields = {"series": series, "version": version, "documents": documents}
    return build_chunk_records(name, slot, split_bytes(data), fields)
