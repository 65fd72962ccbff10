import os

import pytest

from scripts.broker import ApacheKafka, KafkaCluster, Noida


def pytest_addoption(parser):
    parser.addoption("--real-kafka", action="store_true", help="start Apache Kafka for the tests")


@pytest.fixture(scope="session", autouse=True)
def check_entry_points():
    """Dispatch every call of an `EntryPoint`. Subprocesses cover the direct calls."""
    from streamsel.models import features, linear

    entry_points = linear._PREDICT, linear._LEARN, features._MATCH_TEXT
    for entry_point in entry_points:
        entry_point.call = entry_point._kernel
    yield
    assert all(len(entry_point.call.signatures) <= 1 for entry_point in entry_points)


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    """The broker that the tests started, or None if STREAMSEL_TEST_BROKER names one."""
    real = request.config.getoption("--real-kafka")
    if os.environ.get("STREAMSEL_TEST_BROKER") and not real:
        yield None
        return
    with (ApacheKafka if real else Noida)(tmp_path_factory.mktemp("broker")) as started:
        from tests.support.harness import wait_for_broker

        wait_for_broker(started.address)  # Its port opens before it serves requests.
        yield started


@pytest.fixture
def real_broker(request):
    if not request.config.getoption("--real-kafka"):
        pytest.skip("needs --real-kafka")
    return request.getfixturevalue("broker")


@pytest.fixture(scope="module")
def real_cluster(request, tmp_path_factory):
    """Three Apache Kafka brokers."""
    if not request.config.getoption("--real-kafka"):
        pytest.skip("needs --real-kafka")
    from tests.support.harness import wait_for_replicas

    with KafkaCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        wait_for_replicas(cluster)
        yield cluster


@pytest.fixture
def stream(broker, tmp_path):
    """A topic of this test's own, with a state directory."""
    from tests.support.kafka_stream import KafkaStream

    address = broker.address if broker else os.environ["STREAMSEL_TEST_BROKER"]
    with KafkaStream(address, tmp_path) as kafka_stream:
        yield kafka_stream
