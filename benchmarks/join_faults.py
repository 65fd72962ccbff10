"""The deployment of `benchmarks.faults` that joins labels, trains a classifier and predicts."""

import contextlib
import itertools
import json
import random
import time

from streamsel import Follower, ModelFollower
from streamsel.kafka.checkpoint_topic import CheckpointTopic
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.log_probe import LogProbe
from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import ensure_topic
from streamsel.retry import retry_until_available
from tests.support import faulty_decoder
from tests.support.fault_injection import FaultRun
from tests.support.harness import (
    EXACT_COUNT_FLAGS,
    count_reference,
    get_vocabulary_counts,
    wait_until,
)
from tests.support.managed_process import TIMEOUT_SECONDS

# Its workers are the predictors.
FAULTS = ["kill", "freeze", "poison record", "decoder outage", "worker kill", "worker freeze"]


class JoinFaultRun(FaultRun):
    """A leader and a standby with `--label-topic --classifier`, and two predictors."""

    deployment_faults = {"joined": FAULTS}  # noqa: RUF012

    def __init__(self, brokers, directory, seed):
        super().__init__(brokers, directory, seed)
        self.topic, self.label_topic = f"faults-{seed}-texts", f"faults-{seed}-labels"
        self.topics = {self.topic: 4, self.label_topic: 2}
        self._sender = self.enter_context(contextlib.closing(Sender(self.cluster)))
        self._ids, self._label_rng, self._delayed = itertools.count(), random.Random(seed), []

    def get_topic(self, name):
        return self.topic

    def start_deployments(self):
        with self.cluster.open_admin() as admin:
            for topic, partitions in self.topics.items():
                ensure_topic(admin, topic, partitions=partitions)
        flags = [*EXACT_COUNT_FLAGS, *faulty_decoder.FLAGS, "--label-topic", self.label_topic]
        selectors = [
            self.start_process(f"joiner{n}", "joined", "consume", *flags, "--classifier")
            for n in range(2)
        ]
        self.deployments = {"joined": selectors}
        self.workers = [self.start_process(f"predictor{n}", "joined", "predict") for n in range(2)]

    def send_documents(self, documents):
        """Send the texts and a first label of half of them, and correct or retract earlier ones."""
        messages, self._delayed = self._delayed, []
        for document, number in zip(documents, self._ids, strict=False):
            key, right, wrong = b"%d" % number, document["label"], "class0"
            messages.append(
                Message(self.topic, json.dumps({"text": document["text"]}).encode(), key)
            )
            histories = [[], [right], [right, right], [wrong, right], [wrong, None]]
            (history,) = self._label_rng.choices(histories, [5, 2, 1, 1, 1])
            for queue, label in zip((messages, self._delayed), history, strict=False):
                queue.append(Message(self.label_topic, json.dumps({"label": label}).encode(), key))
        with contextlib.suppress(RetriableKafkaError):
            self._sender.send_messages(messages)

    def inject_fault(self, name, fault):
        """Wait out the restarts that isolate a poison record, as nothing is counted in them."""
        super().inject_fault(name, fault)
        if fault != "poison record":
            return
        checkpoints = CheckpointTopic(self.cluster, f"{self.topic}.{name}.checkpoint")
        end_total = retry_until_available(self._sum_end_offsets)

        def has_passed_poison():
            time.sleep(0.5)
            self.supervise_processes()
            manifests = retry_until_available(checkpoints.read_manifests)
            return manifests and manifests[0].header.offset_total > end_total + 1000

        wait_until(has_passed_poison, 3 * TIMEOUT_SECONDS)

    def _sum_end_offsets(self):
        with self.cluster.translate_errors(), LogProbe(self.cluster) as probe:
            return sum(probe.query_offsets(list(self.topics)).high_watermarks.values())

    def check_counts(self, name):
        """Also require the model of that version, and all predictions."""
        texts, labels, predictions = {}, {}, {}
        self._update_values(texts, self.topic)
        self._update_values(labels, self.label_topic)
        expected = count_reference(
            [texts[key] | value for key, value in labels.items() if key in texts and value["label"]]
        )
        prefix = f"{self.topic}.{name}"
        follower = self.enter_context(Follower(self.brokers.address, f"{prefix}.vocabulary"))
        served = self.enter_context(ModelFollower(self.brokers.address, f"{prefix}.model"))

        def is_complete():
            time.sleep(1)
            self._update_values(predictions, f"{prefix}.predictions")
            vocabulary = self.supervise_processes() and follower.vocabulary
            return (
                vocabulary
                and served.model_version == vocabulary.version
                and predictions.keys() >= texts.keys()
                and get_vocabulary_counts(vocabulary) == expected
            )

        with contextlib.suppress(TimeoutError):
            return len(texts), wait_until(is_complete, TIMEOUT_SECONDS)
        return len(texts), False

    def _update_values(self, values, topic):
        """Store each key's last value. The invalid records have no key."""

        def read_records():
            for record in self.iter_new_records(topic):
                if record.key:
                    values[record.key] = json.loads(record.value)

        retry_until_available(read_records)
