"""Three brokers: replication, one unavailable leader, and seeded faults."""

import pytest

from streamsel.kafka.topics import describe_topics
from streamsel.retry import retry_until_available
from tests.support import fault_injection
from tests.support.harness import (
    count_reference,
    fill_topic,
    generate_documents,
    wait_for_replicas,
    wait_until,
)
from tests.support.kafka_stream import KafkaStream, http_get, read_metrics

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(200)


def test_silent_broker_stalls_only_its_partition(real_cluster, tmp_path):
    stream = KafkaStream(real_cluster.address, tmp_path)
    with stream.cluster.open_admin() as admin:
        layout = {"num_partitions": 2, "replication_factor": 1}
        unreplicated = {**layout, "configs": {"min.insync.replicas": "1"}}
        admin.create_topics({stream.topic: unreplicated}, wait_for_metadata=True)
        # Another broker than the one that confirmed the topic may not know it yet.
        leader_ids = retry_until_available(
            lambda: describe_topics(admin, [stream.topic]).leaders.values(), timeout_seconds=30
        )
    responsive, silent = (real_cluster.nodes[broker_id] for broker_id in leader_ids)
    stream.send_documents(DOCUMENTS[:100], partitions=2)
    with stream.create_service(http="0", kafka={"request_timeout_ms": 2000}) as service:
        stream.wait_for_documents(100)
        with stream.cluster.open_admin() as admin:
            (vocabulary,) = admin.describe_topics([f"{stream.topic}.vocabulary"])
        assert len(vocabulary["partitions"][0]["replica_nodes"]) == 3

        def get_partition_states():
            samples = read_metrics(service.url)
            return [samples["streamsel_partition_up", number, stream.topic] for number in "01"]

        silent.suspend_process()
        try:
            wait_until(lambda: get_partition_states() == [1, 0], 60)
            wait_until(lambda: "partition 1 of" in http_get(f"{service.url}/healthz")[2], 60)
            fill_topic(responsive.address, stream.topic, DOCUMENTS[100:])
            stream.wait_for_documents(200, 60)
        finally:
            silent.resume_process()
            wait_for_replicas(real_cluster)
        wait_until(lambda: http_get(f"{service.url}/healthz")[0] == 200, 60)
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


def test_counts_are_exact_after_seeded_faults(real_cluster, tmp_path):
    results = fault_injection.run_faults(real_cluster, tmp_path, faults=10, seed=1)
    assert {name: is_exact for name, _, _, is_exact in results} == dict.fromkeys(
        ["standby", "default", "scaled"], True
    )
    assert all(documents > 1000 for _, _, documents, _ in results)
