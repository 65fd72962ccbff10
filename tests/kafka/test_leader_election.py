from types import SimpleNamespace

import pytest
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from streamsel.kafka.leader_election import NewestClaimAssignor


def create_member(name, generation):
    assignor = NewestClaimAssignor()
    assignor.on_assignment(ConsumerProtocolAssignment(0, [("words", [0])], b""), generation)
    sent = assignor.metadata({"words"}).encode()
    return SimpleNamespace(member_id=name, metadata=ConsumerProtocolSubscription.decode(sent))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("evicted", "leader"), ["ab", "ba"])
def test_evicted_member_does_not_reclaim_partition(evicted, leader, order):
    cluster = SimpleNamespace(topics=lambda **_: {"words"}, partitions_for_topic=lambda _: {0})
    members = [create_member(evicted, 1), create_member(leader, 2)][::order]
    assigned = NewestClaimAssignor().assign(cluster, members)
    assert (assigned[evicted].partitions(), assigned[leader].partitions()) == ([], [("words", 0)])


def test_leader_keeps_the_partition_of_a_deleted_topic():
    cluster = SimpleNamespace(topics=lambda **_: set(), partitions_for_topic=lambda _: None)
    assigned = NewestClaimAssignor().assign(cluster, [create_member("a", 1)])
    assert assigned["a"].partitions() == [("words", 0)]
