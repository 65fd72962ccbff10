"""Dead letters and drift alarms, and the sink that writes them to their topics."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamsel.kafka.sender import Message, Sender
from streamsel.kafka.topics import ensure_topic

_EVENT_FORMAT = 1


class Event(NamedTuple):
    """A record that is delivered at least once. A redelivery has the same key."""

    topic: str
    key: str
    value: str

    @classmethod
    def from_fields(cls, topic: str, key: str, fields: Mapping[str, Any]) -> Event:
        return cls(topic, key, json.dumps({"format": _EVENT_FORMAT, **fields}))


class EventSink:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._existing_topics: set[str] = set()

    def write(self, events: Sequence[Event]) -> None:
        # The cache stays empty if the write fails, since a deleted topic may be the cause.
        existing_topics, self._existing_topics = self._existing_topics, set()
        for topic in {event.topic for event in events} - existing_topics:
            with self._sender.cluster.open_admin() as admin:
                ensure_topic(admin, topic)
            existing_topics.add(topic)
        self._sender.send_messages(
            Message(event.topic, event.value.encode(), event.key.encode()) for event in events
        )
        self._existing_topics = existing_topics
