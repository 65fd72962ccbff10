"""The settings of `streamsel predict`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from streamsel.formats.settings import RecordSettings, to_names
from streamsel.runtime.settings import TopicNames, require_topic_name, validate_id_from
from streamsel.settings import declare_setting, require_count


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictorSettings(RecordSettings):
    model: Path | None = declare_setting(
        None, "A saved classifier, a published model file or a state directory."
    )
    model_topic: str | None = declare_setting(
        None, "The topic of `consume --classifier` models; by default NAME.model."
    )
    model_version: int | None = declare_setting(
        None, "Use this version of the model, instead of following the newest."
    )
    split: Callable[[str], Iterable[str]] | None = declare_setting(
        None, "The tokenizer's function, if the model was trained with one."
    )
    bootstrap_servers: str | None = declare_setting(None, "The brokers, as HOST:PORT,HOST:PORT.")
    kafka: Mapping[str, Any] | None = dataclasses.field(
        default=None,
        repr=False,
        metadata={"help": "An option for kafka-python, such as security_protocol=SASL_SSL."},
    )
    topic: Sequence[str] | None = declare_setting(None, "The topic of documents.")
    name: str = declare_setting(
        "", "The prefix of the output topics and of the group; by default the topic."
    )
    id_from: str | None = declare_setting(
        None,
        "Where a record's id is: key, value or header:NAME. By default it is the key, "
        "or TOPIC:PARTITION:OFFSET for a record without one.",
    )
    dead_letter_bytes: bool = declare_setting(False, "Put a bad record's bytes in its dead letter.")
    until_end: bool = declare_setting(
        False, "Stop at the end offsets that the topics have at the start."
    )
    http: str | None = declare_setting(
        None, "Serve POST /predict, metrics and health at [HOST:]PORT."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        topics = list(dict.fromkeys(to_names(self.topic)))
        name = self.name or next(iter(topics), "")
        if self.model and self.model_topic:
            raise ValueError("give --model or --model-topic, not both")
        derived = {
            "topic": topics,
            "name": name,
            "model_topic": self.model_topic
            or (TopicNames(name).model if name and not self.model else None),
            "id_from": self.id_from or ("value" if self.id_field else None),
            "id_field": self.id_field or ("id" if self.id_from == "value" else None),
        }
        for setting_name, value in derived.items():
            object.__setattr__(self, setting_name, value)
        for setting_name in ("topic", "name", "model_topic"):
            for topic in to_names(getattr(self, setting_name)):
                require_topic_name(setting_name, topic)
        validate_id_from(self.id_from)
        if self.model_version is not None:
            require_count("model_version", self.model_version)
        if not (self.model or self.model_topic):
            raise ValueError("--model or --model-topic is required")
        if (topics or self.model_topic) and not self.bootstrap_servers:
            raise ValueError("--bootstrap-servers is required with a topic")
