"""The base class of `Follower` and `ModelFollower`: a subscription, its credentials and state."""

import abc
import copy
import dataclasses
import functools
import inspect
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

from streamsel.estimators import credentials
from streamsel.estimators.base import StatefulEstimator
from streamsel.estimators.feeds import Feed
from streamsel.estimators.follower_source import FollowerSource
from streamsel.estimators.locking import create_lock, hold_lock
from streamsel.estimators.subscription import (
    Subscription,
    SubscriptionHandle,
    SubscriptionState,
    Versioned,
)
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import (
    get_kind,
    get_public_class,
    get_user_attributes,
    reduce_to_state,
)

log = logging.getLogger(__name__)

_START_TIMEOUT_SECONDS = 60
_PARAMETER_NAMES = frozenset(field.name for field in dataclasses.fields(FollowerSource))


class Subscriber[T: Versioned](StatefulEstimator):
    """Keeps the newest value that a source publishes.

    The hooks are static, because the subscription's thread must not keep the instance alive.
    """

    #: The value's name in messages, and its key in the state.
    _value_name: ClassVar[str]
    #: What the subclass does without a value, for messages.
    _cold_start_behavior: ClassVar[str]

    @staticmethod
    @abc.abstractmethod
    def _open_feed(source: FollowerSource, has_value: Callable[[], bool]) -> Feed: ...

    @staticmethod
    @abc.abstractmethod
    def _decode_payload(source: FollowerSource, data: bytes) -> T: ...

    @staticmethod
    @abc.abstractmethod
    def _value_to_state(value: T) -> Any: ...

    @staticmethod
    @abc.abstractmethod
    def _value_from_state(source: FollowerSource, state: Any) -> T: ...

    def _subscribe_to_source(self, source: FollowerSource) -> None:
        """Start following, and wait until the source is read to its end or has failed."""
        self.lock = create_lock()
        self._set_source(source)
        #: The Kafka options, or ``"url"``, that stored state omitted and that are not supplied yet.
        self._missing_credentials: list[str] = []
        self._start_subscription(SubscriptionState())
        self._subscription.caught_up.wait(_START_TIMEOUT_SECONDS)

    def _set_source(self, source: FollowerSource) -> None:
        self._source = source
        # River reads the constructor's arguments as attributes.
        names = _PARAMETER_NAMES & inspect.signature(get_public_class(type(self))).parameters.keys()
        vars(self).update({name: getattr(source, name) for name in names})

    def _start_subscription(self, state: SubscriptionState[T]) -> None:
        source = self._source.resolve_path()
        self._subscription: Subscription[T] = Subscription(
            functools.partial(self._open_feed, source),
            functools.partial(self._decode_payload, source),
            state,
            source.version,
            cold_message=f"{type(self).__name__} is {self._cold_start_behavior}",
            warm_message=f"{type(self).__name__} is keeping the last good {self._value_name}",
        )
        self._handle = SubscriptionHandle(self._subscription)
        if not self._missing_credentials:
            self._subscription.start()

    def _check_cold_start(self, error: Exception | None) -> None:
        """Raise a permanent error. A source that is missing or unavailable may appear later."""
        name, version = self._source.score, self._source.version
        if version is not None:
            reason = error or "it is unpublished or no longer retained; see `streamsel inspect`"
            error = ValueError(f"cannot get version {version} of {name}: {reason}")
        if isinstance(error, ValueError):
            self.close()
            raise error
        if error is None:
            message = self._subscription.cold_message
            log.warning("%s: no %s %s yet", message, name, self._value_name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PARAMETER_NAMES:
            raise AttributeError(
                f"cannot change {name} of a {type(self).__name__}; create a new one"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        text, url = super().__repr__(), self._source.url
        return text.replace(url, credentials.remove_url_credentials(url)) if url else text

    @property
    def age(self) -> float | None:
        """Seconds since the version in use was published, or ``None`` before the first."""
        published = self._subscription.state.published
        return None if published is None else max(0.0, time.time() - published)

    @property
    def is_up_to_date(self) -> bool:
        """Whether there is a version in use, and the source was readable at the last attempt."""
        return self._subscription.state.value is not None and self._subscription.error is None

    @hold_lock
    def set_credentials(
        self, *, kafka: Mapping[str, Any] | None = None, url: str | None = None
    ) -> None:
        """Reconnect with these Kafka options added, or with this complete ``url``.

        Pickles and `to_state` omit passwords, token providers, and the user, password and query of
        a URL. A restored follower uses its stored version, and connects once it has them:
        from this method, or from variables such as ``STREAMSEL_KAFKA_SASL_PLAIN_PASSWORD``.
        """
        self._add_credentials(kafka, url)
        self._subscription.stop()
        self._start_subscription(self._subscription.state)
        self._warn_about_missing_credentials()

    def _add_credentials(self, kafka: Mapping[str, Any] | None, url: str | None) -> None:
        options = {**(self._source.kafka or {}), **(kafka or {})} or self._source.kafka
        self._set_source(
            dataclasses.replace(self._source, kafka=options, url=url or self._source.url)
        )
        supplied = {*(self._source.kafka or ()), *(["url"] if url else [])}
        self._missing_credentials = sorted(set(self._missing_credentials) - supplied)

    def _warn_about_missing_credentials(self) -> None:
        if self._missing_credentials:
            log.warning(
                "%s is not connected: its stored state omits the secrets %s; "
                "pass them to set_credentials",
                type(self).__name__,
                self._missing_credentials,
            )

    @hold_lock
    def close(self) -> None:
        """Stop following, and keep the version in use."""
        self._subscription.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the source, without secrets, and the version in use."""
        state = self._subscription.state
        omitted = {*self._missing_credentials, *self._source.list_secrets()}
        return {
            "format": FORMAT,
            "settings": self._source.to_state(),
            "omitted_secrets": sorted(omitted),
            self._value_name: None if state.value is None else self._value_to_state(state.value),
            "published": state.published,
            "versions": dict(state.versions),
        }

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any],
        split: Callable[[str], Iterable[str]] | None = None,
        *,
        kafka: Mapping[str, Any] | None = None,
        url: str | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Restore the result of `to_state`, and resume following without waiting for the source.

        ``kafka`` and ``url`` are as in `set_credentials`. ``path`` replaces the stored one.
        """
        follower = cls.__new__(cls)
        follower.lock = create_lock()
        with read_state(get_kind(cls), state) as state:
            settings, published = state["settings"], state["published"]
            source = FollowerSource(**{**settings, "path": path or settings["path"]}, split=split)
            follower._set_source(source)
            follower._missing_credentials = list(state["omitted_secrets"])
            environment = credentials.read_environment_options(follower._missing_credentials)
            follower._add_credentials({**environment, **(kafka or {})}, url)
            stored = state[cls._value_name]
            restored = SubscriptionState(
                None if stored is None else cls._value_from_state(source, stored),
                None if published is None else float(published),
                {series: int(version) for series, version in state["versions"].items()},
            )
        follower._start_subscription(restored)
        follower._warn_about_missing_credentials()
        return follower

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(
            self, get_kind(type(self)), {"split": self._source.split, "path": self._source.path}
        )

    @hold_lock
    def __copy__(self) -> Self:
        # A copy stays in this process, so it keeps the credentials.
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        duplicate.lock = create_lock()
        duplicate._start_subscription(self._subscription.state)
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = copy.copy(self)
        vars(duplicate).update(copy.deepcopy(get_user_attributes(self), memo))
        return duplicate
