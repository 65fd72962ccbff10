"""Write documents to a topic, and optionally their labels to another, for `streamsel produce`."""

import math
import secrets
import time
from collections.abc import Sequence

import msgspec
import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.documents import Document
from streamsel.formats.document_json import encode_document
from streamsel.kafka.sender import Sender

# Less than a command's start-up, so a later run's correction has a later timestamp.
_MAX_BACKDATING_MS = 250
# Among equal timestamps, all documents are read before their labels. A drift monitor would report
# a run of 350 as missing labels.
_MAX_DOCUMENTS_PER_MS = 200


class DocumentProducer:
    """Sends documents as JSON. With a ``label_topic``, a document and its label share a key."""

    def __init__(self, sender: Sender, topic: str, label_topic: str | None) -> None:
        self._sender, self._topic, self._label_topic = sender, topic, label_topic
        self._last_timestamp = 0

    def send_documents(self, documents: Sequence[Document]) -> None:
        timestamps = self._allocate_timestamps(len(documents))
        if self._label_topic is None:
            values = list(map(encode_document, documents))
            self._sender.send_values(self._topic, values, None, timestamps)
            return
        values, keys, label_values, label_rows = [], _generate_ids(len(documents)), [], []
        for row, document in enumerate(documents):
            if document.id:
                keys[row] = document.id.encode()
            elif document.previous_label is not None:
                raise ValueError("with --label-topic, a correction needs an id: add --id-field")
            if document.label is not None or document.previous_label is not None:
                label_rows.append(row)
                label_values.append(msgspec.json.encode({"label": document.label}))
            document.label = document.previous_label = document.previous_content = None
            values.append(encode_document(document))
        self._sender.send_values(self._topic, values, keys, timestamps)
        label_keys = [keys[row] for row in label_rows]
        self._sender.send_values(
            self._label_topic, label_values, label_keys, timestamps[label_rows]
        )

    def _allocate_timestamps(self, count: int) -> Ints:
        """Spread timestamps over the time since the last batch, as readers order by them."""
        min_span = math.ceil(count / _MAX_DOCUMENTS_PER_MS) if self._label_topic else 0
        if (delay_ms := self._last_timestamp + min_span - time.time_ns() // 10**6) > 0:
            time.sleep(min(delay_ms, min_span) / 1000)
        now = time.time_ns() // 10**6
        span = max(1, min_span, min(now - self._last_timestamp, count, _MAX_BACKDATING_MS))
        self._last_timestamp = now
        return now - span + 1 + np.arange(count) * span // count


def _generate_ids(count: int) -> list[bytes]:
    """Return random ids of 32 hexadecimal digits."""
    return secrets.token_bytes(16 * count).hex(" ", 16).encode().split()
