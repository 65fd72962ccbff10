"""`streamsel produce`."""

import contextlib
import dataclasses
import itertools
import logging
import time

from streamsel.cli.running import silence_kafka_log
from streamsel.cli.source import DocumentFile, read_column_batches
from streamsel.files.settings import FileSettings
from streamsel.runtime.settings import REQUIRED, ConnectionSettings, require_topic_name
from streamsel.settings import declare_setting, require_between, require_count

log = logging.getLogger(__name__)

_RECORDS_IN_FLIGHT = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProduceSettings(ConnectionSettings):
    topic: str = declare_setting(REQUIRED, "The topic to write to. It is created if it is missing.")
    label_topic: str | None = declare_setting(
        None, "Send the labels to this topic instead, with the key of their document."
    )
    partitions: int = declare_setting(1, "The partitions of a topic that has to be created.")
    rate: float | None = declare_setting(None, "Documents a second; by default, unlimited.")

    def __post_init__(self) -> None:
        require_topic_name("topic", self.topic)
        if self.label_topic is not None:
            require_topic_name("label_topic", self.label_topic)
        require_count("partitions", self.partitions)
        if self.rate is not None:
            require_between("rate", self.rate, 0, 1e9)


def run_command(file: DocumentFile, target: ProduceSettings, file_settings: FileSettings) -> None:
    """Send a file's documents to a topic, as JSON with the standard field names.

    A document's own time stays in its JSON. Records are dated now, or retention would delete them.
    """
    from streamsel.kafka.cluster import Cluster
    from streamsel.kafka.sender import Sender
    from streamsel.kafka.topics import ensure_topic
    from streamsel.services.document_producer import DocumentProducer

    silence_kafka_log()
    cluster = Cluster(target.bootstrap_servers, target.kafka)
    batch_size = (
        min(int(target.rate / 10) + 1, _RECORDS_IN_FLIGHT) if target.rate else _RECORDS_IN_FLIGHT
    )
    sent_count, start = 0, time.monotonic()
    with contextlib.closing(Sender(cluster)) as sender:
        producer = DocumentProducer(sender, target.topic, target.label_topic)
        try:
            for documents in read_column_batches(file, file_settings, "read"):
                # After the first read, so that a mistyped file creates no topic.
                if not sent_count:
                    with cluster.open_admin() as admin:
                        for topic in filter(None, [target.topic, target.label_topic]):
                            ensure_topic(admin, topic, partitions=target.partitions)
                    start = time.monotonic()
                for batch in itertools.batched(documents, batch_size, strict=False):
                    producer.send_documents(batch)
                    sent_count += len(batch)
                    if target.rate:
                        time.sleep(max(0, start + sent_count / target.rate - time.monotonic()))
        except BaseException:
            if sent_count:
                log.warning(
                    "the first %d documents had been sent, and maybe a few more", sent_count
                )
            raise
    log.info("sent %d documents to %r", sent_count, target.topic)
