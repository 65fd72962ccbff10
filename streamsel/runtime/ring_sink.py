"""The base class of the sinks that publish versioned payloads."""

import collections
from collections.abc import Mapping

from streamsel.errors import StreamselError
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.ring import RecordBuilder, RingWriter, VersionManifest
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_compacted_topic
from streamsel.serialization.vocabulary_directory import VocabularyDirectory


class LeaseLostError(StreamselError):
    """Another selector has taken over, so this one's state may be out of date."""


class RingSink:
    """Writes to a directory and then to a compacted topic, while ``lease`` is held."""

    def __init__(
        self,
        sender: Sender,
        topic: str,
        lease: Lease,
        directory: VocabularyDirectory,
        build_records: RecordBuilder,
    ) -> None:
        self._sender = sender
        self._topic = topic
        self._lease = lease
        self._directory = directory
        self._build_records = build_records
        self._writer: RingWriter | None = None
        self._writer_epoch = 0
        # What the topic held at the last read, and the versions that this sink has sent since.
        self._known_manifests: list[VersionManifest] | None = None
        self._sent_versions: collections.deque[int] = collections.deque(maxlen=1000)

    def write_payloads(self, payloads: Mapping[str, bytes], version: int) -> None:
        try:
            if self._writer is None:  # The last write failed, perhaps as the topic was deleted.
                self._ensure_topic()
            self._require_lease()
            writer = self._get_writer()
            self._directory.write(payloads, version)
            self._require_lease()
            self._sent_versions.append(version)
            writer.write(payloads)
        except BaseException:
            self._writer = None
            raise

    def _ensure_topic(self) -> None:
        with self._sender.cluster.open_admin() as admin:
            ensure_compacted_topic(admin, self._topic)

    def _require_lease(self) -> None:
        if self._lease.is_held:
            return
        if self._lease.is_standby:
            raise LeaseLostError(f"another selector holds the lease on topic {self._topic!r}")
        raise RetriableKafkaError(f"lease on topic {self._topic!r} expired or was not acquired")

    def _get_writer(self) -> RingWriter:
        epoch = self._lease.epoch
        if self._writer is None or self._writer_epoch != epoch:
            writer = RingWriter(self._sender, self._topic, self._build_records)
            known, manifests = self._known_manifests, writer.list_manifests()
            if known is not None and any(
                each not in known and each.version not in self._sent_versions for each in manifests
            ):
                raise LeaseLostError(f"another selector has published on topic {self._topic!r}")
            self._writer, self._writer_epoch, self._known_manifests = writer, epoch, manifests
        return self._writer
