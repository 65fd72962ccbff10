"""The lease to publish on a vocabulary topic, which a consumer group grants to one process."""

import contextlib
import math
import time
import types
from collections.abc import Mapping
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors
from kafka.admin import MemberToRemove
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.structs import MemberState, OffsetAndMetadata

from streamsel.background import BackgroundTask
from streamsel.kafka.cluster import RETRIABLE_COMMIT_ERRORS, Cluster, poll_group
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.topics import get_offset_ranges
from streamsel.retry import StoppedError, retry_until_available

_RENEWAL_SECONDS = 1.0


class NewestClaimAssignor(CooperativeStickyAssignor):  # type: ignore[misc]
    """Ignores the partitions that a member owned before it was evicted from the group.

    kafka-python's assignor sends no generation, so an evicted member's claim would tie with its
    successor's.
    """

    version = 2  # The first protocol version with a generation.

    def metadata(self, topics: Any) -> Any:
        subscription = super().metadata(topics)
        subscription.generation_id = self.generation
        return subscription

    def assign(self, cluster: Any, members: Any) -> Any:
        claims = [member.metadata for member in members if member.metadata.owned_partitions]
        for stale in sorted(claims, key=lambda claim: claim.generation_id)[:-1]:
            stale.owned_partitions = []
        # With more partitions to balance, a new member could take partition 0 from the leader.
        # The metadata lacks a deleted topic, which the leader is to create again.
        topics = {topic for member in members for topic in member.metadata.topics}
        first_only = types.SimpleNamespace(
            topics=lambda **_: topics, partitions_for_topic=lambda _: {0}
        )
        return super().assign(first_only, members)


class Lease(BackgroundTask, ConsumerRebalanceListener):  # type: ignore[misc]
    """Membership of a consumer group. The member that is assigned partition 0 is the leader.

    The assignment is sticky, so a new member is a standby. The leader renews the lease by
    committing ``offsets``: the broker accepts that only from a current member, and lag tools read
    them.

    ``identity`` must be exclusive to this process while it runs. A member with the same identity
    is a killed predecessor, and is removed without waiting for its session timeout.
    """

    _stop_timeout_seconds = 5.0

    def __init__(self, cluster: Cluster, group: str, topic: str, identity: str) -> None:
        super().__init__()
        self.offsets: Mapping[TopicPartition, int] = {}
        #: Incremented whenever another process may have held the lease.
        self.epoch = 0
        #: Whether the group has assigned the partition to another member.
        self.is_standby = False
        #: Why the last attempt to join failed, if it did.
        self.join_error: Exception | None = None
        self._session_seconds: float = cluster.options["session_timeout_ms"] / 1000
        #: Long enough for the group to evict a dead leader.
        self.takeover_seconds = self._session_seconds * 1.5
        self._cluster = cluster
        self._group = group
        self._partition = TopicPartition(topic, 0)
        self._client_id = f"{cluster.options['client_id']}-{identity}"
        self._expires_at = -math.inf

    @property
    def is_held(self) -> bool:
        """Whether this process may publish. Raises the error that ended the membership, if any."""
        if self._error:
            raise self._error
        return time.monotonic() < self._expires_at

    def on_partitions_assigned(self, assigned: object) -> None:
        pass

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        if self._partition in revoked:
            self._expires_at = -math.inf

    def run(self) -> None:
        self._started.set()
        with contextlib.suppress(StoppedError):
            retry_until_available(
                self._join_group, stopping=self.stopping, on_error=self._record_join_error
            )

    def _record_join_error(self, error: Exception) -> None:
        # A new broker answers with errors until it has created its offsets topic.
        is_starting = isinstance(error.__cause__, errors.BrokerResponseError)
        self.join_error = None if is_starting else error

    def _join_group(self) -> None:
        self._remove_predecessor()
        with self._cluster.open_consumer(
            group_id=self._group,
            client_id=self._client_id,
            auto_offset_reset="latest",
            metadata_max_age_ms=10_000,
            partition_assignment_strategy=[NewestClaimAssignor],
        ) as member:
            try:
                # Loads the topic's metadata, without which the first assignment may be empty.
                get_offset_ranges(member, [self._partition])
                member.subscribe([self._partition.topic], listener=self)
                self.join_error = None
                self._poll_until_stopped(member)
                if self.is_held:
                    self._renew_lease(member)
            finally:
                self._expires_at = -math.inf

    def _remove_predecessor(self) -> None:
        with self._cluster.open_admin() as admin, self._cluster.translate_errors(self._group):
            members = admin.describe_groups([self._group])[self._group]["members"]
            dead = [m["member_id"] for m in members if m["client_id"] == self._client_id]
            admin.remove_group_members(self._group, [MemberToRemove(member_id=m) for m in dead])

    def _poll_until_stopped(self, member: KafkaConsumer) -> None:
        renewed_at, stable_at = -math.inf, time.monotonic()
        while not self.stopping.is_set():
            poll_group(member, 100)
            assigned = member.assignment()
            member.pause(*assigned)
            is_joined = member.group_metadata().state == MemberState.STABLE
            self.is_standby = is_joined and self._partition not in assigned
            is_leader = is_joined and not self.is_standby
            if is_leader and self.offsets and time.monotonic() > renewed_at + _RENEWAL_SECONDS:
                renewed_at = time.monotonic()
                self._renew_lease(member)
            if self.is_held or self.is_standby:
                stable_at = time.monotonic()
            elif time.monotonic() > stable_at + self.takeover_seconds:
                raise RetriableKafkaError(f"cannot join the consumer group {self._group!r}")

    def _renew_lease(self, member: KafkaConsumer) -> None:
        offsets = {p: OffsetAndMetadata(offset, "", -1) for p, offset in self.offsets.items()}
        requested_at = time.monotonic()
        with contextlib.suppress(*RETRIABLE_COMMIT_ERRORS):
            member.commit(offsets, 2000)
            if self._partition in member.assignment():
                self.epoch += not self.is_held
                # The lease expires after session_timeout_ms / 2. The other half is for a
                # publication that starts just before then.
                self._expires_at = requested_at + self._session_seconds / 2
