"""Feeds from Kafka topics. Only a follower of a topic imports this module, and so kafka-python."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable

from streamsel.errors import WrongSourceError
from streamsel.estimators.feeds import Feed, Payload, require_score
from streamsel.estimators.follower_source import FollowerSource
from streamsel.kafka.chunking import ChunkedPayload
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import FatalKafkaError
from streamsel.kafka.pages import PagedVocabulary
from streamsel.kafka.ring import follow_payloads
from streamsel.kafka.ring_diagnosis import describe_missing_topic, iter_published_names
from streamsel.kafka.topics import MissingTopicError

_DIAGNOSIS_INTERVAL_SECONDS = 10.0


def poll_vocabulary_topic(source: FollowerSource, has_value: Callable[[], bool]) -> Feed:
    check_names = functools.partial(require_score, source.score)
    return _poll_topic(
        source, has_value, "vocabulary", check_names, lambda item: PagedVocabulary(item).to_json()
    )


def poll_model_topic(source: FollowerSource, has_value: Callable[[], bool]) -> Feed:
    def check_names(names: Iterable[str]) -> None:
        if next(iter(names), source.score) != source.score:
            raise WrongSourceError(
                f"topic={source.topic!r} is not a model topic; use the one ending in .model"
            )

    return _poll_topic(source, has_value, "model", check_names, lambda item: b"".join(item.chunks))


def _poll_topic(
    source: FollowerSource,
    has_value: Callable[[], bool],
    kind: str,
    check_names: Callable[[Iterable[str]], None],
    join_chunks: Callable[[ChunkedPayload], bytes],
) -> Feed:
    """Consume a topic, starting far enough back to satisfy ``has_value``."""
    servers, topic = source.bootstrap_servers or "", str(source.topic)
    cluster = Cluster(servers if isinstance(servers, str) else ",".join(servers), source.kafka)
    next_diagnosis = -math.inf

    def check_progress() -> bool:
        nonlocal next_diagnosis
        if not has_value() and time.monotonic() >= next_diagnosis:
            check_names(iter_published_names(cluster, topic, kind))
            next_diagnosis = time.monotonic() + _DIAGNOSIS_INTERVAL_SECONDS
        return has_value()

    try:
        with contextlib.closing(
            follow_payloads(cluster, topic, source.score, check_progress)
        ) as feed:
            for items in feed:
                if not items:
                    check_progress()
                yield [Payload(join_chunks(item), item.time) for item in items]
    except MissingTopicError:
        raise describe_missing_topic(cluster, topic) from None
    except FatalKafkaError as error:
        raise ValueError(str(error)) from error
