"""Inject faults into three deployments on three Apache Kafka brokers, then compare their counts.

Documents are produced throughout. The reference is a plain count of the topics' valid records.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import threading
import time
from unittest import mock

from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from streamsel import Follower, Selector
from streamsel.kafka.checkpoint_topic import CheckpointTopic
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.log_probe import LogProbe, iter_records
from streamsel.retry import retry_until_available
from tests.support import faulty_decoder
from tests.support.harness import (
    EXACT_COUNT_FLAGS,
    count_reference,
    fill_topic,
    generate_documents,
    get_vocabulary_counts,
    wait_for_replicas,
    wait_until,
)
from tests.support.managed_process import FREEZE_SECONDS, TIMEOUT_SECONDS, ManagedProcess

CLUSTER_FAULTS = ["broker kill", "broker freeze", "invalid records", "aborted transaction"]
DEPLOYMENT_FAULTS = {
    "standby": ["kill", "freeze", "poison record", "decoder outage"],
    "default": ["kill", "lost volume after retention", "mistaken restore"],
    "scaled": ["kill", "worker kill", "worker freeze", "worker stop"],
}
# In each round, each of these goes to a random deployment.
SHARED_FAULTS = ["damaged snapshot", "full disk", "lost volume", "idle connections", "stop"]
INVALID_DOCUMENTS = [
    {"text": " ".join(f"w{n}x" for n in range(20_000)), "labels": list(range(900)), "invalid": 1},
    {"text": "w1 c0t1", "label": "class1", "weight": 1e9, "invalid": 1},
]


def plan_faults(rng, deployment_faults):
    """Yield deployments and faults in shuffled rounds, each of which has every kind."""
    while True:
        faults = [(None, fault) for fault in CLUSTER_FAULTS]
        faults += [(name, fault) for name, kinds in deployment_faults.items() for fault in kinds]
        faults += [(rng.choice(list(deployment_faults)), fault) for fault in SHARED_FAULTS]
        yield from rng.sample(faults, len(faults))


def produce_documents(run, stop):
    """Send up to 200 documents a second to each topic. The labels rotate now and then."""
    for number in itertools.count():
        documents = generate_documents(100, seed=f"{run.seed}-{number}", topical=300)
        for document in documents:
            document["label"] = f"class{(int(document['label'][-1]) + number // 40) % 3}"
        run.send_documents(documents)
        if stop.wait(0.5):
            return


class FaultRun(contextlib.ExitStack):
    deployment_faults = DEPLOYMENT_FAULTS

    def __init__(self, brokers, directory, seed):
        super().__init__()
        self.brokers, self.directory, self.seed = brokers, directory, seed
        self.cluster, self.rng = Cluster(brokers.address), random.Random(seed)
        self.wide_topic, self.narrow_topic = f"faults-{seed}-wide", f"faults-{seed}-narrow"
        self.topics = {self.wide_topic: 4, self.narrow_topic: 1}
        self.outage_file = directory / "decoder-outage"
        variables = {faulty_decoder.OUTAGE_VARIABLE: str(self.outage_file)}
        self.enter_context(mock.patch.dict(os.environ, variables))
        # The valid documents of each topic, and the next offset of each partition to read.
        self.documents, self.read_offsets = collections.defaultdict(list), collections.Counter()

    def get_topic(self, name):
        return self.narrow_topic if name == "default" else self.wide_topic

    def start_process(self, log, name, command, *flags):
        topic, state_dir = self.get_topic(name), self.directory / log
        location = ["--bootstrap-servers", self.brokers.address, "--topic", topic]
        arguments = [command, *location, "--name", f"{topic}.{name}", *flags]
        state_dir = state_dir if command == "consume" else None
        program = ManagedProcess(self.directory / f"{log}.log", state_dir, *arguments)
        self.callback(program.kill)
        return program

    def send_documents(self, documents):
        for topic, partitions in self.topics.items():
            with contextlib.suppress(RetriableKafkaError):
                fill_topic(self.brokers.address, topic, documents, partitions)

    def start_deployments(self):
        for topic, partitions in self.topics.items():
            fill_topic(self.brokers.address, topic, generate_documents(200), partitions)
        exact = ["consume", *EXACT_COUNT_FLAGS]
        self.deployments = {
            "standby": [
                self.start_process(f"replica{n}", "standby", *exact, *faulty_decoder.FLAGS)
                for n in range(2)
            ],
            "default": [self.start_process("default", "default", "consume")],
            "scaled": [self.start_process("aggregator", "scaled", *exact, "--from-counts")],
        }
        self.workers = [self.start_process(f"worker{n}", "scaled", "worker") for n in range(2)]

    def supervise_processes(self):
        """Return whether all have started."""
        programs = [*itertools.chain(*self.deployments.values()), *self.workers]
        return sum(program.check_started() for program in programs) == len(programs)

    def inject_fault(self, name, fault):
        """Wait only for the target to start, so that faults overlap with others' recovery."""
        is_worker = fault.startswith("worker")
        target = name and self.rng.choice(self.workers if is_worker else self.deployments[name])
        wait_until(
            lambda: self.supervise_processes() or not name or target.check_started(),
            TIMEOUT_SECONDS,
        )
        time.sleep(self.rng.random())
        match fault:
            case "broker kill" | "broker freeze":
                self._interrupt_broker(self.rng.choice(self.brokers.nodes), fault)
            case "invalid records" | "aborted transaction" | "poison record":
                retry_until_available(
                    lambda: self._send_records(fault),
                    retry_on=KafkaError,
                    timeout_seconds=TIMEOUT_SECONDS,
                )
            case "decoder outage":
                self.outage_file.touch()
                time.sleep(2)
                self.outage_file.unlink()
            case "lost volume after retention":
                retry_until_available(
                    lambda: self._delete_checkpointed_records(name), timeout_seconds=TIMEOUT_SECONDS
                )
                target.inject_fault("lost volume")
            case _:
                target.inject_fault(fault.removeprefix("worker "))

    def check_counts(self, name):
        """Return the number of documents, and whether the counts equal one clean pass."""
        topic = self.get_topic(name)
        retry_until_available(lambda: self._read_new_documents(topic))
        documents = self.documents[topic]

        def get_final_vocabulary():
            vocabulary, is_running = follower.vocabulary, self.supervise_processes()
            is_final = is_running and vocabulary and vocabulary.documents >= len(documents)
            return is_final and vocabulary

        with Follower(self.brokers.address, f"{topic}.{name}.vocabulary") as follower:
            vocabulary = wait_until(get_final_vocabulary, TIMEOUT_SECONDS)
        if name != "default":
            return len(documents), get_vocabulary_counts(vocabulary) == count_reference(documents)
        clean = Selector(min_df="distinct")
        clean.learn_many([d["text"] for d in documents], [d["label"] for d in documents])
        actual, expected = (
            get_vocabulary_counts(selector.rank(k=10**6))
            for selector in (Selector.load(self.directory / name), clean)
        )
        return len(documents), actual == expected

    def _interrupt_broker(self, node, fault):
        if fault == "broker freeze":
            node.suspend_process()
            time.sleep(FREEZE_SECONDS + 2)
            node.resume_process()
        else:
            node.kill()
            node.start()
        wait_for_replicas(self.brokers)

    def _send_records(self, fault):
        options = {"bootstrap_servers": self.brokers.address, "compression_type": "zstd"}
        if fault == "aborted transaction":
            with KafkaProducer(**options, transactional_id=self.wide_topic) as producer:
                producer.init_transactions()
                producer.begin_transaction()
                for topic, document in itertools.product(self.topics, generate_documents(20)):
                    producer.send(topic, json.dumps(document).encode())
                producer.flush()
                producer.abort_transaction()
            return
        values = [json.dumps(document).encode() for document in INVALID_DOCUMENTS]
        values = [faulty_decoder.POISON] if fault == "poison record" else [*values, bytes(2**25)]
        with KafkaProducer(**options, max_request_size=2**26) as producer:
            for topic, value in itertools.product(self.topics, values):
                producer.send(topic, value).get(30)

    def _delete_checkpointed_records(self, name):
        topic = self.get_topic(name)
        manifests = CheckpointTopic(self.cluster, f"{topic}.{name}.checkpoint").read_manifests()
        self._read_new_documents(topic)
        offset = manifests[0].header.offset_total if manifests else 0
        with self.cluster.open_admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): offset})

    def _read_new_documents(self, topic):
        for record in self.iter_new_records(topic):
            if (record.value or b"").startswith(b"{") and b'"invalid"' not in record.value:
                self.documents[topic].append(json.loads(record.value))

    def iter_new_records(self, topic):
        with self.cluster.translate_errors(), LogProbe(self.cluster) as probe:
            offsets = probe.query_offsets([topic])
        if offsets.unavailable:
            raise RetriableKafkaError("a partition has no leader")
        for partition, available in offsets.ranges.items():
            unread = range(self.read_offsets[partition], available.stop)
            for record in iter_records(self.cluster, partition, unread):
                self.read_offsets[partition] = record.offset + 1
                yield record
            self.read_offsets[partition] = available.stop


def run_faults(brokers, directory, faults, seed, run_class=FaultRun):
    """Return each deployment's name, faults, documents, and whether its counts are right."""
    wait_for_replicas(brokers)
    injected = collections.defaultdict(collections.Counter)
    with run_class(brokers, directory, seed) as run:
        run.start_deployments()
        stop = threading.Event()
        producer = threading.Thread(target=produce_documents, args=(run, stop))
        producer.start()
        run.callback(stop.set)
        plan = itertools.islice(plan_faults(run.rng, run.deployment_faults), faults)
        for index, (name, fault) in enumerate(plan):
            print(f"{time.strftime('%T')} fault {index + 1}: {fault} ({name or 'all'})", flush=True)
            run.inject_fault(name, fault)
            injected[name][fault] += 1
        stop.set()
        producer.join()
        return [
            (name, injected[name] + injected[None], *run.check_counts(name))
            for name in run.deployments
        ]
