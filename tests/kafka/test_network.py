"""The overrides of kafka-python's network client. These tests fail if its private names change."""

import socket

import pytest
from kafka import TopicPartition
from kafka.errors import KafkaConnectionError
from kafka.net.transport import KafkaTCPTransport

from streamsel.kafka import network
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.topics import get_offset_ranges
from tests.support.harness import fill_topic


def test_response_before_a_disconnection_is_delivered():
    client, server = socket.socketpair()
    with client, server:
        client.setblocking(False)
        assert network._receive_available(client) == (b"", None)
        server.sendall(b"refused" * 1000)
        server.close()
        assert network._receive_available(client) == (b"refused" * 1000, None)
        data, error = network._receive_available(client)
    assert (data, type(error)) == (b"", KafkaConnectionError)


@pytest.mark.kafka
def test_new_topic_is_described_without_backoff_or_small_reads(stream, monkeypatch):
    fill_topic(stream.address, stream.topic, [{"text": "a"}])
    monkeypatch.setattr(KafkaTCPTransport, "_sock_recv", None)
    partition = TopicPartition(stream.topic, 0)
    # The backoff exceeds the timeout of the request.
    with Cluster(stream.address).open_consumer(retry_backoff_ms=60_000) as consumer:
        assert get_offset_ranges(consumer, [partition], 10_000) == {partition: range(1)}
