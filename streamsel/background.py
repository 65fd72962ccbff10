"""The lifecycle of a long-running task: run it in the calling thread or in its own."""

import abc
import threading
from typing import Self


class BackgroundTask(abc.ABC):
    """A subclass implements `run`, and sets ``_started`` there once start-up has succeeded."""

    #: How long `stop` waits for the thread; ``None`` for no limit.
    _stop_timeout_seconds: float | None = None

    def __init__(self) -> None:
        #: Set it, from any thread or a signal handler, to make `run` return.
        self.stopping = threading.Event()
        self._started = threading.Event()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    @abc.abstractmethod
    def run(self) -> None:
        """Run in the calling thread until ``stopping`` is set."""

    def start(self) -> Self:
        """Run in a thread. Returns after start-up, or raises the error that prevented it."""
        self.stopping.clear()
        self._started.clear()
        name = f"streamsel-{type(self).__name__}"
        self._thread = threading.Thread(target=self._run_capturing_error, name=name, daemon=True)
        self._thread.start()
        self._started.wait()
        if self._error:
            self.stop()
        return self

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def stop(self) -> None:
        """Request a clean stop and wait for it. Raises the error that ended the run, if any."""
        self.stopping.set()
        if self._thread:
            self._thread.join(self._stop_timeout_seconds)
        error, self._error = self._error, None
        if error:
            raise error

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run_capturing_error(self) -> None:
        try:
            self.run()
        except BaseException as error:
            self._error = error
        finally:
            self._started.set()
