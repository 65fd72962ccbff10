"""The steps between starting a selector service and reading: topics, lease and recovery."""

import logging
import threading
import time
from collections.abc import Callable

from kafka import TopicPartition

from streamsel.kafka.checkpoint_topic import CheckpointHeader, CheckpointTopic
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.topics import (
    ensure_compacted_topic,
    ensure_topic,
    get_cleanup_policy,
    list_partitions,
    raise_if_mistyped,
)
from streamsel.retry import retry_until_available, sleep_unless_stopped
from streamsel.runtime.backup import download_snapshot
from streamsel.runtime.checkpoints import StateError
from streamsel.runtime.health import Health
from streamsel.runtime.settings import ServiceSettings, TopicNames
from streamsel.runtime.snapshot import Snapshot

log = logging.getLogger(__name__)


class Startup:
    """``waiting`` is set once a step has to wait, for the broker or for another selector."""

    def __init__(
        self,
        cluster: Cluster,
        settings: ServiceSettings,
        health: Health,
        stopping: threading.Event,
        waiting: threading.Event,
    ) -> None:
        #: For each input topic, whether it is compacted.
        self.is_compacted: dict[str, bool] = {}
        self._cluster, self._settings, self._health = cluster, settings, health
        self._stopping, self._waiting = stopping, waiting
        self._names = TopicNames(settings.name)

    def retry_step[T](self, step: Callable[[], T], is_first_start: bool = False) -> T:
        def report_outage(error: Exception) -> None:
            if is_first_start:
                raise_if_mistyped(error)
            self._health.record_heartbeat()
            self._health.record_failure("kafka", error)
            self._waiting.set()

        result = retry_until_available(step, stopping=self._stopping, on_error=report_outage)
        self._health.record_success("kafka")
        return result

    def prepare_topics(self) -> list[TopicPartition]:
        """Check the input topics, create the output topics, and return the input partitions."""
        with self._cluster.open_admin() as admin:
            partitions = list_partitions(admin, self._settings.input_topics)
            ensure_compacted_topic(admin, self._names.vocabulary)
            ensure_topic(admin, self._names.dead_letters)
            if self._settings.classifier:
                ensure_compacted_topic(admin, self._names.model)
            if self._settings.monitor:
                ensure_topic(admin, self._names.drift)
            self.is_compacted = {
                topic: "compact" in get_cleanup_policy(admin, topic)
                for topic in self._settings.input_topics
            }
        for topic in filter(self.is_compacted.get, self.is_compacted):
            log.warning(
                "topic %r is compacted: a record that a later one with its key replaces before it "
                "is read is never counted. Set its min.compaction.lag.ms above the longest outage, "
                "and watch streamsel_absent_offsets_total",
                topic,
            )
        return partitions

    def wait_for_lease(self, lease: Lease) -> None:
        problem = f"another selector is publishing on {self._names.vocabulary!r}"
        deadline = None
        while not lease.is_held:
            self._health.record_heartbeat()
            sleep_unless_stopped(self._stopping, 0.02)
            if lease.join_error:
                self._health.record_failure("kafka", lease.join_error)
            if not lease.is_standby:
                continue
            self._health.record_success("kafka")
            if deadline is None:
                advice = "--name gives this one its own topics"
                log.warning("%s; waiting as a standby (%s)", problem, advice)
                deadline = time.monotonic() + lease.takeover_seconds
                self._waiting.set()
            if self._settings.until_end and time.monotonic() > deadline:
                raise StateError(f"{problem}; stop it, or give this one another --name")

    def find_newer_snapshot(
        self, topic: CheckpointTopic, local: CheckpointHeader | None
    ) -> Snapshot | None:
        return self.retry_step(lambda: download_snapshot(topic, local))
