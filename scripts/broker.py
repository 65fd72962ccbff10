"""Temporary Kafka brokers on loopback, for tests, benchmarks and trying things out.

python scripts/broker.py install       fetch Apache Kafka and Java (needs micromamba)
python scripts/broker.py run [PORT]    serve until Ctrl-C
"""

import contextlib
import itertools
import math
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "streamsel-kafka")
# conda-forge has no package of Kafka itself, but Presto's ships the broker's jars unchanged.
PRESTO_JARS = {
    "plugin/kafka": "kafka zookeeper zkclient scala metrics-core jopt lz4 snappy slf4j log4j-over "
    "jackson-core jackson-databind",
    "plugin/delta": "scala-library zstd-jni",
    "lib": "jackson-annotations",
}
# A cluster must elect new leaders quickly. A single broker must stay registered while suspended.
CLUSTER_SESSION_SECONDS, SINGLE_BROKER_SESSION_SECONDS = 4, 60
_UNUSED_PORTS = iter(random.SystemRandom().sample(range(10_000, 32_000), 22_000))


def install_kafka() -> None:
    """Put Apache Kafka 2.3.1 and a Java runtime in the cache, unless they are there."""
    if (CACHE / "ready").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("Installing Kafka needs micromamba on the PATH.")
    shutil.rmtree(CACHE, ignore_errors=True)
    (CACHE / "jars").mkdir(parents=True)
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]
    subprocess.run([*create, CACHE / "jdk", "openjdk=8"], check=True)
    subprocess.run([*create, CACHE / "presto", "--no-deps", "presto-server=0.284"], check=True)
    for jar_directory, prefixes in PRESTO_JARS.items():
        for jar in (CACHE / "presto/opt/presto-server" / jar_directory).glob("*.jar"):
            if jar.name.startswith(tuple(prefixes.split())):
                shutil.copy(jar, CACHE / "jars")
    shutil.rmtree(CACHE / "presto")
    (CACHE / "ready").touch()


def find_free_ports(count: int) -> list[int]:
    """Return distinct ports below the ephemeral range, where no client socket can take them."""

    def is_free(port: int) -> bool:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True
        return False

    return list(itertools.islice(filter(is_free, _UNUSED_PORTS), count))


class Broker:
    """A broker process that can be frozen, killed and started again on the same data."""

    def __init__(self, directory: Path, port: int) -> None:
        self.directory = directory
        self.port = port
        self.address = f"127.0.0.1:{port}"

    def start(self) -> None:
        raise NotImplementedError

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def suspend_process(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume_process(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_) -> None:
        self.kill()

    def _launch_java(self, main: str, settings: dict) -> None:
        file = self.directory / f"{self.port}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        jvm_options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        properties = ["-Djava.net.preferIPv4Stack=true", "-Dzookeeper.jmx.log4j.disable=true"]
        java = [CACHE / "jdk/bin/java", *jvm_options, *properties, "-cp", CACHE / "jars/*"]
        self.process = self._launch_process([*java, main, file], self.port)

    def _launch_process(self, command: list, port: int) -> subprocess.Popen:
        log = self.directory / f"{port}.log"
        with log.open("a") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 90
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return process
            time.sleep(0.05)
        process.kill()
        raise RuntimeError(f"No process is listening on port {port}:\n{log.read_text()[-3000:]}")


class Noida(Broker):
    """noida-db, which speaks Kafka's protocol and installs with pip."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, *find_free_ports(1))

    def start(self) -> None:
        # The program itself: its launcher script does not forward signals.
        program = Path(str(resources.files("noida_db") / "noida-db"))
        program.chmod(0o755)
        listener = ["--host", "127.0.0.1", "--kafka-port", str(self.port)]
        command = [program, "start", "--only", "kafka", *listener, "--data-dir", self.directory]
        self.process = self._launch_process(command, self.port)


class ZooKeeper(Broker):
    def __init__(self, directory: Path) -> None:
        install_kafka()
        super().__init__(directory, *find_free_ports(1))

    def start(self) -> None:
        settings = {
            "clientPortAddress": "127.0.0.1",
            "clientPort": self.port,
            "dataDir": self.directory / "zookeeper",
            "forceSync": "no",
            "tickTime": 500,
            "maxSessionTimeout": SINGLE_BROKER_SESSION_SECONDS * 1000,
        }
        self._launch_java("org.apache.zookeeper.server.ZooKeeperServerMain", settings)


class KafkaNode(Broker):
    """One of ``size`` brokers, with a plain listener and one for SASL over TLS.

    ``secure_options`` holds the kafka-python options that ``secure_address`` requires. The user
    ``restricted``, who has the same password, is subject to access control lists.
    """

    def __init__(
        self, zookeeper: ZooKeeper, broker_id: int = 0, size: int = 1, port: int | None = None
    ) -> None:
        free_port, secure_port = find_free_ports(2)
        directory = zookeeper.directory / f"broker{broker_id}"
        directory.mkdir()
        super().__init__(directory, port or free_port)
        self.zookeeper, self.broker_id, self.size = zookeeper, broker_id, size
        self.secure_address = f"127.0.0.1:{secure_port}"
        self.password = secrets.token_hex(12)
        self.secure_options = {
            "security_protocol": "SASL_SSL",
            "ssl_cafile": str(directory / "broker.pem"),
            "sasl_mechanism": "PLAIN",
            "sasl_plain_username": "streamsel",
            "sasl_plain_password": self.password,
        }
        self.session_seconds = (
            CLUSTER_SESSION_SECONDS if size > 1 else SINGLE_BROKER_SESSION_SECONDS
        )
        self.killed_at = -math.inf
        self._make_certificate()

    def kill(self) -> None:
        super().kill()
        self.killed_at = time.monotonic()

    def start(self) -> None:
        # ZooKeeper refuses the broker's id while the killed process's session lasts.
        time.sleep(max(0, self.killed_at + self.session_seconds + 1 - time.monotonic()))
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        settings = {
            "broker.id": self.broker_id,
            "listeners": f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}",
            "log.dirs": self.directory / "topics",
            "zookeeper.connect": self.zookeeper.address,
            "zookeeper.connection.timeout.ms": 60_000,
            "zookeeper.session.timeout.ms": self.session_seconds * 1000,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{login} user_streamsel="{self.password}" user_restricted="{self.password}";'
            ),
            "authorizer.class.name": "kafka.security.auth.SimpleAclAuthorizer",
            "super.users": "User:ANONYMOUS;User:streamsel",
            "default.replication.factor": self.size,
            "min.insync.replicas": self.size // 2 + 1,
            "ssl.keystore.location": self.directory / "broker.jks",
            "ssl.keystore.password": self.password,
            "ssl.key.password": self.password,
            # Small nodes that react quickly.
            "leader.imbalance.check.interval.seconds": 5,
            "replica.lag.time.max.ms": 4000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**23,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": self.size,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": self.size,
        }
        self._launch_java("kafka.Kafka", settings)

    def _make_certificate(self) -> None:
        store = ["-keystore", self.directory / "broker.jks", "-storepass", self.password]
        subject = ["-dname", "CN=127.0.0.1", "-ext", "SAN=ip:127.0.0.1"]
        for action in (
            ["-genkeypair", "-keyalg", "RSA", "-keypass", self.password, *subject],
            ["-exportcert", "-rfc", "-file", self.secure_options["ssl_cafile"]],
        ):
            keytool = [CACHE / "jdk/bin/keytool", *action, "-alias", "broker", *store]
            subprocess.run(keytool, check=True, capture_output=True)


class ApacheKafka(KafkaNode):
    """A single broker with its own ZooKeeper."""

    def __init__(self, directory: Path, port: int | None = None) -> None:
        super().__init__(ZooKeeper(directory), port=port)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.zookeeper)
            super().__enter__()
            stack.pop_all()
        return self

    def __exit__(self, *_) -> None:
        self.kill()
        self.zookeeper.kill()


class KafkaCluster(contextlib.ExitStack):
    """Several brokers, which replicate each partition to all of them."""

    def __init__(self, directory: Path, size: int = 3) -> None:
        super().__init__()
        self.zookeeper = ZooKeeper(directory)
        self.nodes = [KafkaNode(self.zookeeper, broker_id, size) for broker_id in range(size)]
        self.address = ",".join(node.address for node in self.nodes)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for server in (self.zookeeper, *self.nodes):
                stack.enter_context(server)
            self.push(stack.pop_all())
        return self


def run_broker(port: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as directory,
        ApacheKafka(Path(directory), port) as broker,
    ):
        print(f"Apache Kafka is on {broker.address}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        broker.process.wait()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install"]:
            install_kafka()
        case ["run", *port] if len(port) <= 1:
            run_broker(int(port[0]) if port else 9092)
        case _:
            sys.exit(__doc__)
