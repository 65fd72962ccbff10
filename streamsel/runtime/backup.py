"""Copy snapshots to the checkpoint topic in the background, and recover the newest from it."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from streamsel.background import BackgroundTask
from streamsel.errors import RetriableError, UnsupportedFormatError
from streamsel.kafka.checkpoint_topic import CheckpointHeader, CheckpointManifest, CheckpointTopic
from streamsel.kafka.errors import FatalKafkaError, RetriableKafkaError
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_compacted_topic
from streamsel.retry import Backoff
from streamsel.runtime.health import Health
from streamsel.runtime.snapshot import Snapshot

log = logging.getLogger(__name__)

#: The traffic that may exceed the rate, so that small snapshots are copied without delay.
BURST_BYTES = 2**24
_REFUSAL_RETRY_SECONDS = 60.0


def download_snapshot(topic: CheckpointTopic, local: CheckpointHeader | None) -> Snapshot | None:
    """Return the newest readable snapshot on the topic that supersedes ``local``."""
    for manifest in topic.read_manifests():
        if local is None or manifest.header.is_newer_than(local):
            try:
                return Snapshot.from_bytes(topic.read_checkpoint(manifest))
            except UnsupportedFormatError:
                raise
            except ValueError as error:
                log.warning("%s; trying the previous checkpoint", error)
    return None


class SnapshotUploader(BackgroundTask):
    """Uploads the newest submitted snapshot, at ``bytes_per_second`` on average, and when stopped.

    It waits while ``is_enabled`` returns false. A failure does not stop the service, whose
    snapshots are still on disk.
    """

    def __init__(
        self,
        topic: CheckpointTopic,
        lease: Lease,
        health: Health,
        bytes_per_second: float,
        is_enabled: Callable[[], bool],
    ) -> None:
        super().__init__()
        #: When the oldest snapshot that Kafka lacks was submitted, by the monotonic clock.
        self.behind_since: float | None = None
        self._topic, self._lease, self._health = topic, lease, health
        self._bytes_per_second, self._is_enabled = bytes_per_second, is_enabled
        self._sender = Sender(topic.cluster)
        self._lock = threading.Lock()
        self._pending: tuple[bytes, CheckpointHeader] | None = None
        self._manifests: list[CheckpointManifest] | None = None
        self._epoch = lease.epoch
        self._due_at = 0.0

    def submit_snapshot(self, archive: bytes, header: CheckpointHeader) -> None:
        with self._lock:
            self._pending = archive, header
            self.behind_since = self.behind_since or time.monotonic()

    def run(self) -> None:
        self._started.set()
        backoff = Backoff()
        with contextlib.closing(self._sender):
            while not self.stopping.wait(max(0.05, backoff.remaining_seconds)):
                if time.monotonic() >= self._due_at:
                    backoff.record_success() if self._try_upload() else backoff.record_failure()
            self._try_upload()

    def _try_upload(self) -> bool:
        pending, started_at = self._pending, time.monotonic()
        if pending is None or not self._is_enabled():
            return True
        try:
            self._upload_snapshot(*pending)
        except (RetriableError, FatalKafkaError, ValueError) as error:
            self._health.record_failure("checkpoint", f"cannot copy the state to Kafka: {error}")
            self._manifests = None
            if not isinstance(error, RetriableError):
                self._due_at = time.monotonic() + _REFUSAL_RETRY_SECONDS
            return False
        self._health.record_success("checkpoint")
        with self._lock:
            is_current = self._pending is pending
            self._pending = None if is_current else self._pending
            self.behind_since = None if is_current else started_at
        return True

    def _upload_snapshot(self, archive: bytes, header: CheckpointHeader) -> None:
        if self._manifests is None or self._epoch != self._lease.epoch:
            self._epoch = self._lease.epoch
            self._require_lease()
            with self._topic.cluster.open_admin() as admin:
                ensure_compacted_topic(admin, self._topic.name)
            self._manifests = self._topic.read_manifests()
            if self._manifests and self._manifests[0].header.is_newer_than(header):
                self._manifests = None
                return
        payload = self._topic.encode_payload(archive)
        burst_start = time.monotonic() - BURST_BYTES / self._bytes_per_second
        self._due_at = max(self._due_at, burst_start) + len(payload) / self._bytes_per_second
        self._manifests = self._topic.write_checkpoint(
            self._sender, payload, header, self._manifests, self._require_lease
        )

    def _require_lease(self) -> None:
        if not self._lease.is_held or self._lease.epoch != self._epoch:
            raise RetriableKafkaError("the lease expired")
