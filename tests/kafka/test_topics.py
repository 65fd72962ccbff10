"""Topic creation under the policies of managed services, on a fake admin client."""

from types import SimpleNamespace

import pytest
from kafka import errors

from streamsel.kafka.errors import FatalKafkaError, RetriableKafkaError
from streamsel.kafka.topics import ensure_compacted_topic


class FakeAdmin:
    def __init__(self, broker_count=3, default_factor=None, get_refusal=lambda topic: None):
        brokers = [SimpleNamespace(node_id=node_id) for node_id in range(broker_count)]
        self._manager = SimpleNamespace(cluster=SimpleNamespace(brokers=lambda: brokers))
        self.default_factor, self.get_refusal, self.created = default_factor, get_refusal, None

    def describe_topics(self, names):
        return [{"name": names[0], "error_code": errors.UnknownTopicOrPartitionError.errno}]

    def describe_configs(self, resources, config_filter):
        shown = {"default.replication.factor": {"value": self.default_factor}}
        return {"broker": {"0": shown if self.default_factor else {}}}

    def create_topics(self, topics):
        (topic,) = topics.values()
        if refusal := self.get_refusal(topic):
            raise refusal
        self.created = topic

    def wait_for_topics(self, names):
        pass


@pytest.mark.parametrize(
    ("broker_count", "default_factor", "expected"),
    [(1, "1", 1), (3, "1", 3), (3, "2", 2), (6, "4", 4), (6, None, 3)],
)
def test_replication_factor(broker_count, default_factor, expected):
    ensure_compacted_topic(admin := FakeAdmin(broker_count, default_factor), "docs.vocabulary")
    assert admin.created["replication_factor"] == expected


def test_creation_waits_for_enough_brokers():
    with pytest.raises(RetriableKafkaError, match="3 replicas on 2 live brokers"):
        ensure_compacted_topic(FakeAdmin(2, "3"), "docs.vocabulary")


@pytest.mark.parametrize("refusal", [errors.PolicyViolationError, errors.InvalidConfigurationError])
def test_refused_configs_and_factor_are_left_out(refusal):
    def get_refusal(topic):
        return ("segment.ms" in topic["configs"] or topic["replication_factor"] != -1) and refusal

    ensure_compacted_topic(admin := FakeAdmin(get_refusal=get_refusal), "docs.vocabulary")
    assert admin.created["configs"] == {"cleanup.policy": "compact"}


def test_refused_compaction_is_an_error():
    admin = FakeAdmin(get_refusal=lambda _: errors.PolicyViolationError)
    with pytest.raises(FatalKafkaError, match=r"'docs.vocabulary'.*cleanup.policy"):
        ensure_compacted_topic(admin, "docs.vocabulary")
