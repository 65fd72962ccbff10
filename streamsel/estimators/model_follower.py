"""Predict with the classifier that `consume --classifier` publishes."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamsel.documents import Content, Label, Term
from streamsel.errors import CorruptStateError
from streamsel.estimators import feeds
from streamsel.estimators.classifier import Classifier
from streamsel.estimators.classifier_factory import AnyClassifier, load_classifier
from streamsel.estimators.follower_source import FollowerSource
from streamsel.estimators.subscriber import Subscriber
from streamsel.serialization.published_model import MODEL_NAME, PublishedModel, open_model_directory


@dataclasses.dataclass(frozen=True, repr=False)
class ServedModel:
    """One version of a classifier. That of a file from ``save`` is 0."""

    series: str
    version: int
    data: bytes
    split: Callable[[str], Iterable[str]] | None
    #: How many documents a service had learned when it published the model.
    documents: int | None = None

    @classmethod
    def from_bytes(
        cls, data: bytes, split: Callable[[str], Iterable[str]] | None = None
    ) -> ServedModel:
        """Read a published model or a saved classifier. `prepare` validates the classifier."""
        try:
            published = PublishedModel.from_bytes(data)
        except CorruptStateError:
            return cls("", 0, data, split)
        return cls(published.series, published.version, published.data, split, published.documents)

    @functools.cached_property
    def classifier(self) -> AnyClassifier:
        return load_classifier(self.data, split=self.split)

    def prepare(self) -> None:
        self.classifier.predict_one("")


def find_model_file(path: Path, version: int | None) -> Path:
    """Resolve a model's file, or a service's state directory."""
    if path.is_dir():
        path = open_model_directory(path / "model").get_path(MODEL_NAME)
    return feeds.find_versioned_file(path, open_model_directory(path.parent), version)


class ModelFollower(Subscriber[ServedModel]):
    """Predicts with the newest classifier that a service publishes, on Kafka or in a file.

    Creating one reads the newest model. A background thread then applies later ones, and keeps the
    last valid one through an outage or an invalid message. Until there is a first, it predicts
    ``None``, as an untrained classifier does. It does not learn.

    Parameters
    ----------
    bootstrap_servers, topic
        The brokers, and the model topic, such as ``docs.model``.
    path
        A service's state directory, a model file in it, or a file from ``Classifier.save``.
    version
        Pin this version. It is an error if the source no longer has it.
    kafka
        Options for kafka-python. A pickle omits the secret ones: see `set_credentials`.
    split
        The tokenizer's own function, if the classifier has one.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> classifier = Classifier()
    >>> classifier.learn_many(["the cheap pills", "the meeting"] * 20, ["spam", "ham"] * 20)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     classifier.save(path := pathlib.Path(directory, "spam.model"))
    ...     with ModelFollower(path=path) as follower:
    ...         follower.predict_one("Cheap pills")
    'spam'
    """

    _value_name = "model"
    _cold_start_behavior = "without a model"

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        topic: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        version: int | None = None,
        kafka: Mapping[str, Any] | None = None,
        split: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        if (bootstrap_servers is None) == (path is None):
            raise ValueError("a ModelFollower takes one of: bootstrap_servers with topic, path")
        self._subscribe_to_source(
            FollowerSource(bootstrap_servers, topic, path, None, MODEL_NAME, version, kafka, split)
        )
        if self.model is None:
            self._check_cold_start(self._subscription.error)

    @staticmethod
    def _open_feed(source: FollowerSource, has_value: Callable[[], bool]) -> feeds.Feed:
        if source.path is not None:
            find_file = functools.partial(find_model_file, Path(source.path), source.version)
            return feeds.poll_file(find_file)
        from streamsel.estimators.topic_feeds import poll_model_topic

        return poll_model_topic(source, has_value)

    @staticmethod
    def _decode_payload(source: FollowerSource, data: bytes) -> ServedModel:
        return ServedModel.from_bytes(data, source.split)

    @staticmethod
    def _value_to_state(value: ServedModel) -> Any:
        data = np.frombuffer(value.data, np.uint8)
        return {"series": value.series, "version": value.version, "data": data}

    @staticmethod
    def _value_from_state(source: FollowerSource, state: Any) -> ServedModel:
        data = state["data"].tobytes()
        model = ServedModel(str(state["series"]), int(state["version"]), data, source.split)
        model.prepare()
        return model

    @property
    def model(self) -> ServedModel | None:
        """The model in use, with its ``classifier`` and ``version``; ``None`` before the first."""
        return self._subscription.state.value

    @property
    def model_version(self) -> int | None:
        """The version in use, or ``None`` before the first. ``version`` is the pinned one."""
        return None if (model := self.model) is None else model.version

    def _get_classifier(self) -> Any:
        return Classifier() if (model := self.model) is None else model.classifier

    def predict_one(self, x: Content, **kwargs: Any) -> Any:
        """Return the prediction of the model in use."""
        return self._get_classifier().predict_one(x)

    def predict_proba_one(self, x: Content, **kwargs: Any) -> dict[Any, Any]:
        """Return the probabilities of the model in use."""
        return dict(self._get_classifier().predict_proba_one(x))

    def predict_many(self, X: Any) -> Any:
        """Return the predictions of a batch, all by one version."""
        return self._get_classifier().predict_many(X)

    def predict_proba_many(self, X: Any) -> Any:
        """Return the probabilities of a batch, all by one version."""
        return self._get_classifier().predict_proba_many(X)

    def explain_one(self, x: Content, label: Label | None = None) -> dict[Term, float]:
        """Return the terms behind a prediction, as `Classifier.explain_one` does."""
        return dict(self._get_classifier().explain_one(x, label))
