"""A topic for one test, with helpers to fill and consume it."""

import contextlib
import json
import secrets
import urllib.error
import urllib.request

from kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from streamsel import Follower, Selector, Service, Vocabulary
from streamsel.cli import main
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.topics import ensure_topic, get_offset_ranges, read_range
from tests.support.harness import fill_topic, get_vocabulary_counts, spawn_process, wait_until


def create_exact_selector(**settings):
    return Selector(**{"k": 10**6, "min_df": 1, "half_life": None, **settings})


def http_get(url, **headers):
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=20)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


def read_metrics(url):
    families = text_string_to_metric_families(http_get(f"{url}/metrics")[2])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def run_cli(*arguments):
    """Run a command in this process, and return its exit status."""
    try:
        main(list(map(str, arguments)))
    except SystemExit as exit:
        return exit.code


class KafkaStream(contextlib.ExitStack):
    def __init__(self, address, directory):
        super().__init__()
        self.address, self.directory = address, directory
        self.topic = f"test-{secrets.token_hex(4)}"
        self.state_dir = directory / "state"
        self.cluster = Cluster(address)
        self.flags = ["--bootstrap-servers", address, "--topic", self.topic]
        self.settings = {"bootstrap_servers": address, "topic": self.topic, "publish_every": 0.1}

    def create_topic(self, partitions=1, suffix=""):
        with self.cluster.open_admin() as admin:
            ensure_topic(admin, self.topic + suffix, partitions=partitions)

    def delete_topic(self, suffix=""):
        with self.cluster.open_admin() as admin:
            admin.delete_topics([self.topic + suffix])
            wait_until(lambda: self.topic + suffix not in admin.list_topics())

    def delete_records(self, stop):
        """Delete partition 0 up to an offset, as retention does."""
        with self.cluster.open_admin() as admin:
            admin.delete_records({TopicPartition(self.topic, 0): stop})

    def send_documents(self, documents, partitions=1):
        fill_topic(self.address, self.topic, documents, partitions)

    def send_raw(self, records, suffix=""):
        """Send values, or dicts of arguments for `KafkaProducer.send`."""
        self.create_topic()
        with Cluster(self.address, {"batch_size": 10_000}).open_producer() as producer:
            for record in records:
                arguments = record if isinstance(record, dict) else {"value": record, "key": b"k"}
                producer.send(self.topic + suffix, **arguments)
            producer.flush()

    def read_records(self, suffix):
        partition = TopicPartition(self.topic + suffix, 0)
        with self.cluster.open_consumer() as consumer:
            offsets = get_offset_ranges(consumer, [partition])[partition]
            return [
                record for batch in read_range(consumer, partition, offsets) for record in batch
            ]

    def read_events(self, suffix):
        return [json.loads(record.value) for record in self.read_records(suffix)]

    def create_service(self, selector=None, **settings):
        return Service(
            selector or create_exact_selector(),
            **self.settings | {"state_dir": self.state_dir} | settings,
        )

    def consume(self, selector=None, **settings):
        self.create_service(selector, until_end=True, **settings).run()

    def open_follower(self, **settings):
        return self.enter_context(Follower(self.address, f"{self.topic}.vocabulary", **settings))

    def get_published_counts(self):
        """The counts that a new follower finds on the topic."""
        with self.open_follower() as follower:
            return get_vocabulary_counts(follower.vocabulary)

    def read_vocabulary_file(self, score="chi2"):
        path = self.state_dir / "vocabulary" / f"{score}.json"
        return Vocabulary.from_json(path.read_bytes()) if path.exists() else None

    def wait_for_documents(self, count, timeout_seconds=30):
        wait_until(
            lambda: (vocabulary := self.read_vocabulary_file()) and vocabulary.documents >= count,
            timeout_seconds,
        )

    def spawn_process(self, *arguments, **options):
        process = spawn_process(self.directory / "log", *arguments, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    @property
    def log(self):
        return (self.directory / "log").read_text()
