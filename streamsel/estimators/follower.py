"""The adapter between a published vocabulary and a River classifier."""

import difflib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from streamsel.errors import SettingError, WrongSourceError
from streamsel.estimators import feeds
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.follower_source import FollowerSource
from streamsel.estimators.subscriber import Subscriber
from streamsel.selection.scores import SCORES
from streamsel.selection.vocabulary import Vocabulary

# A service publishes its scores one after another, so a missing one may be about to appear.
_PUBLICATION_TIMEOUT_SECONDS = 1.0
_TYPO_SIMILARITY = 0.8


class Follower(Subscriber[Vocabulary], VocabularyFilter):
    """Filters by the vocabulary that a selector publishes, on Kafka, in a file or over HTTP.

    Creating one reads the newest vocabulary. A background thread then applies later ones, and
    keeps the last valid one through an outage or an invalid message. Until there is a first, all
    terms pass. Text is tokenised with the settings stored in the vocabulary.

    Parameters
    ----------
    bootstrap_servers, topic
        The brokers, and the vocabulary topic, such as ``docs.vocabulary``.
    path
        A vocabulary's JSON file, or a service's state directory.
    url
        The address of a service's ``--http``, or of any server that has the JSON. A user and
        password in it are sent by Basic authentication.
    score
        Which ranking to follow, where the source has several. It is an error if the source
        publishes only others.
    version
        Pin this version. It is an error if the source no longer has it.
    kafka
        Options for kafka-python, such as ``security_protocol``. A pickle omits the secret ones:
        see `set_credentials`.
    split
        The tokenizer's own function, if the selector has one.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from streamsel import Selector
    >>> selector = Selector(k=2)
    >>> selector.learn_many(["the cheap pills", "the meeting"] * 20, ["spam", "ham"] * 20)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "chi2.json")
    ...     _ = path.write_bytes(selector.vocabulary.to_json())
    ...     with Follower(path=path) as follower:
    ...         follower.transform_one("The meeting was cheap")
    {'meeting': 1, 'cheap': 1}
    """

    _value_name = "vocabulary"
    _cold_start_behavior = "passing all terms through"

    bootstrap_servers: str | list[str] | None
    topic: str | None
    path: str | os.PathLike[str] | None
    url: str | None
    score: str
    version: int | None
    kafka: Mapping[str, Any] | None
    split: Callable[[str], Iterable[str]] | None

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        topic: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        url: str | None = None,
        score: str = feeds.DEFAULT_SCORE,
        version: int | None = None,
        kafka: Mapping[str, Any] | None = None,
        split: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        source = FollowerSource(bootstrap_servers, topic, path, url, score, version, kafka, split)
        self._subscribe_to_source(source)
        error = self._subscription.error
        if isinstance(error, WrongSourceError):
            self._subscription.has_received.wait(_PUBLICATION_TIMEOUT_SECONDS)
        if self.vocabulary is not None:
            return
        # Any name can be that of a custom score, so only a near miss of a built-in one is an error.
        matches = difflib.get_close_matches(score.lower(), SCORES, 1, _TYPO_SIMILARITY)
        if matches and score not in SCORES and not isinstance(error, ValueError):
            error = SettingError("score", f"a score's name, such as {matches[0]!r}", score)
        self._check_cold_start(error)

    @staticmethod
    def _open_feed(source: FollowerSource, has_value: Callable[[], bool]) -> feeds.Feed:
        score, version = source.score, source.version
        if source.path is not None:
            return feeds.poll_file(
                functools.partial(feeds.find_vocabulary_file, Path(source.path), score, version)
            )
        if source.url is not None:
            return feeds.poll_url(source.url, score, version)
        from streamsel.estimators.topic_feeds import poll_vocabulary_topic

        return poll_vocabulary_topic(source, has_value)

    @staticmethod
    def _decode_payload(source: FollowerSource, data: bytes) -> Vocabulary:
        vocabulary = Vocabulary.from_json(data, source.split)
        if not vocabulary:
            raise ValueError("the vocabulary is empty")
        if source.score != feeds.DEFAULT_SCORE:  # The default accepts a file of any score.
            feeds.require_score(source.score, [vocabulary.score])
        return vocabulary

    @staticmethod
    def _value_to_state(value: Vocabulary) -> Any:
        return value.to_dict()

    @staticmethod
    def _value_from_state(source: FollowerSource, state: Any) -> Vocabulary:
        return Vocabulary.from_dict(state, source.split)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The vocabulary in use, or ``None`` before the first."""
        return self._subscription.state.value
