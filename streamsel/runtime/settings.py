"""The settings of the commands that connect to Kafka."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from streamsel.documents import MAX_WEIGHT
from streamsel.drift.settings import DriftSettings
from streamsel.errors import SettingError
from streamsel.formats.settings import RecordSettings
from streamsel.settings import declare_setting, parse_span, require_between

DEFAULT_SCORES = ("chi2", "ece", "ig")
REQUIRED: Any = dataclasses.MISSING
_JOIN_ADVICE = (
    "unset with workers, which see only some partitions and keep no state; join in one `streamsel "
    "consume --label-topic` without --from-counts, or upstream of the workers' topic"
)


def require_topic_name(setting_name: str, name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,230}", name, re.ASCII) or name in (".", ".."):
        raise SettingError(setting_name, "letters, digits, '.', '_' and '-'", name)


def parse_window(name: str, window: str | timedelta) -> float:
    """Return a join window in seconds."""
    span = parse_span(name, window)
    if not isinstance(span, timedelta):
        raise SettingError(name, "a duration, such as 7d", window)
    return span.total_seconds()


def validate_id_from(id_from: str | None) -> None:
    if id_from is not None and not re.fullmatch(r"value|key|header:.+", id_from):
        raise SettingError("id_from", "key, value or header:NAME", id_from)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConnectionSettings:
    bootstrap_servers: str = declare_setting(REQUIRED, "The brokers, as HOST:PORT,HOST:PORT.")
    kafka: Mapping[str, Any] | None = dataclasses.field(
        default=None,
        repr=False,
        metadata={"help": "An option for kafka-python, such as security_protocol=SASL_SSL."},
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamSettings(RecordSettings, ConnectionSettings):
    """What the service and its workers share: how to read the topics."""

    topic: Sequence[str] = declare_setting(REQUIRED, "The topic of documents.")
    name: str = declare_setting(
        "", "The prefix of this selector's topics and groups; by default the topic."
    )
    label_from: str = declare_setting("value", "Where the label is: value, key or header:NAME.")
    dead_letter_bytes: bool = declare_setting(False, "Put a bad record's bytes in its dead letter.")
    publish_every: float = declare_setting(
        3.0, "Seconds between publications, while documents arrive."
    )

    def __post_init__(self) -> None:
        RecordSettings.__post_init__(self)
        topics = [self.topic] if isinstance(self.topic, str) else list(dict.fromkeys(self.topic))
        if not topics:
            raise SettingError("topic", "at least one topic", self.topic)
        object.__setattr__(self, "topic", topics)
        object.__setattr__(self, "name", self.name or topics[0])
        for topic in topics:
            require_topic_name("topic", topic)
        require_topic_name("name", self.name)
        if not re.fullmatch(r"value|key|header:.+", self.label_from):
            raise SettingError("label_from", "value, key or header:NAME", self.label_from)
        require_between("publish_every", self.publish_every, 0, 86_400)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkerSettings(StreamSettings):
    label_topic: str | None = declare_setting(None, "Refused: only `consume` joins labels.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_topic is not None:
            raise SettingError("label_topic", _JOIN_ADVICE, self.label_topic)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServiceSettings(StreamSettings, DriftSettings):
    state_dir: Path = declare_setting(REQUIRED, "The directory for snapshots and vocabulary files.")
    http: str | None = declare_setting(
        None, "Serve the dashboard, metrics, health and vocabularies at [HOST:]PORT."
    )
    label_topic: str | None = declare_setting(
        None, "A topic of labels, which are joined to the documents by id."
    )
    id_from: str = declare_setting(
        "key", "Where documents and labels have the id: key, value or header:NAME."
    )
    join_window: str | timedelta = declare_setting(
        "7d", "The most time between a document and its label."
    )
    classifier: bool | None = declare_setting(
        None, "Also train the recommended classifier, and publish it to NAME.model."
    )
    recommended_features: bool | None = declare_setting(
        None,
        "The classifier uses n-grams of its own; by default, unless a tokenizer flag sets some.",
    )
    multi_label: bool = declare_setting(False, "The classifier predicts a set of labels.")
    class_weight: Literal["balanced"] | None = declare_setting(
        None, "Make the classifier favour rare classes."
    )
    until_end: bool = declare_setting(
        False, "Stop at the end offsets that the topics have at the start."
    )
    from_counts: bool = declare_setting(False, "Add up the counts of `streamsel worker` processes.")
    accept_gaps: bool = declare_setting(
        False, "After retention or a recreated topic, continue at the first uncounted record."
    )
    resume_from: Literal["start", "end"] | None = declare_setting(
        None, "Where to continue in a recreated topic, if --accept-gaps cannot tell."
    )
    max_weight: float | None = declare_setting(
        None, "The highest weight of a document; by default 1000 times the mean weight."
    )
    kafka_checkpoint: bool = declare_setting(
        True, "Copy the state to the topic NAME.checkpoint, and recover from there."
    )
    checkpoint_rate: float = declare_setting(128.0, "The mean traffic of those copies, in KiB/s.")
    checkpoint_secret: str | None = dataclasses.field(
        default=None, repr=False, metadata={"help": "Encrypt those copies with this passphrase."}
    )
    start_over: bool = declare_setting(
        False, "With an empty state directory, count from zero instead of recovering from Kafka."
    )
    replace_vocabulary: bool = declare_setting(
        False, "Let new counts replace a published vocabulary of over twice as many documents."
    )
    monitor: bool = declare_setting(True, "Detect drift.")

    def __post_init__(self) -> None:
        StreamSettings.__post_init__(self)
        DriftSettings.__post_init__(self)
        require_between("checkpoint_rate", self.checkpoint_rate, 0, 1e9)
        if self.max_weight is not None:
            require_between("max_weight", self.max_weight, 0, MAX_WEIGHT)
        if self.resume_from not in (None, "start", "end"):
            raise SettingError("resume_from", "start or end", self.resume_from)
        if self.classifier and self.from_counts:
            raise SettingError("classifier", "off with from_counts: it needs documents", True)
        if (self.multi_label or self.class_weight) and not self.classifier:
            raise SettingError("classifier", "on for multi_label or class_weight", self.classifier)
        validate_id_from(self.id_from)
        parse_window("join_window", self.join_window)
        if self.label_topic is not None:
            self._validate_join(self.label_topic)

    @property
    def input_topics(self) -> list[str]:
        return [*self.topic, *filter(None, [self.label_topic])]

    def _validate_join(self, label_topic: str) -> None:
        require_topic_name("label_topic", label_topic)
        if label_topic in self.topic:
            raise SettingError("label_topic", "another topic than the documents'", label_topic)
        if self.from_counts:
            raise SettingError("label_topic", _JOIN_ADVICE, label_topic)
        if self.id_from == "value" and self.id_field is None:
            object.__setattr__(self, "id_field", "id")


@dataclasses.dataclass(frozen=True)
class LogSettings:
    log_format: Literal["plain", "json"] = declare_setting("plain", "How log lines are written.")


class TopicNames:
    """The topics and groups of the selector with this name."""

    def __init__(self, name: str) -> None:
        self.vocabulary = f"{name}.vocabulary"
        self.dead_letters = f"{name}.dead-letters"
        self.drift = f"{name}.drift"
        self.checkpoint = f"{name}.checkpoint"
        self.counts = f"{name}.counts"
        self.model = f"{name}.model"
        self.predictions = f"{name}.predictions"
        self.predictor_group = f"{name}.predictors"
        self.selector_group = f"{name}.selector"
        self.worker_group = f"{name}.workers"
