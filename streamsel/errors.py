"""The base exception, and the exceptions that several packages raise."""


class StreamselError(Exception):
    """The base class of every exception that streamsel defines."""


class SettingError(StreamselError, ValueError):
    """A setting has an invalid value."""

    def __init__(self, name: str, expected: str, value: object) -> None:
        super().__init__(name, expected, value)

    def __str__(self) -> str:
        return "{} must be {}, not {!r}".format(*self.args)


class CorruptStateError(StreamselError, ValueError):
    """Stored state is truncated, overwritten or of another kind."""


class UnsupportedFormatError(StreamselError, ValueError):
    """Stored state has a format number that this release does not read."""


class RetriableError(StreamselError):
    """An external system is unavailable. The same operation may succeed later."""


class WrongSourceError(StreamselError, ValueError):
    """A follower's source exists, but does not publish the requested vocabulary."""
