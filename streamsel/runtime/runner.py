"""The main loop of every service: poll, process, checkpoint, write."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from streamsel.errors import RetriableError
from streamsel.retry import Backoff
from streamsel.runtime.events import Event
from streamsel.runtime.health import Health
from streamsel.runtime.memory import release_free_memory
from streamsel.runtime.scheduler import CheckpointScheduler


class DecoderUnavailableError(RetriableError):
    """A system that decoding needs is unavailable. The source keeps its records, and stays open."""


class PolledSource[Batch](Protocol):
    @property
    def is_finished(self) -> bool: ...

    @property
    def has_backlog(self) -> bool: ...

    def poll(self) -> Batch | None:
        """Wait briefly for input. It changes nothing that a checkpoint holds."""

    def close(self) -> None:
        """Disconnect. The next poll resumes after the last batch that was processed."""


class Source[Batch](PolledSource[Batch], Protocol):
    def acknowledge_batch(self) -> None:
        """Record that the last batch has been processed."""


class ProcessResult(NamedTuple):
    events: Sequence[Event] = ()
    #: Whether to checkpoint now, ahead of the schedule.
    needs_checkpoint: bool = False


class Checkpoint[State, Output](NamedTuple):
    """The state to save, and the output to write once it is saved."""

    state: State
    output: Output | None


class Processor[Batch, State, Output](Protocol):
    """Holds a service's state. Its methods run under the runner's lock, and do no I/O."""

    def process(self, batch: Batch) -> ProcessResult: ...

    def create_checkpoint(
        self, pending_events: Sequence[Event], is_finished: bool
    ) -> Checkpoint[State, Output]: ...


class Store[State](Protocol):
    def prepare_save(self, state: State, /) -> Callable[[], None]:
        """Return a function that writes ``state``, and may run during later batches."""


class Sink[Output](Protocol):
    def write(self, output: Output, /) -> None:
        """Raises `RetriableError` or ``OSError`` if the write should be retried."""


class Runner[Batch, State, Output]:
    """Runs a processor. A checkpoint's output is written only after ``store`` has saved it.

    Events are written at least once: polling waits for them, and a checkpoint includes those that
    are pending. An output that cannot be written does not stop polling, and the next replaces it.
    In a backlog, processing continues during a save. Other threads hold ``lock`` to read the
    processor's state.
    """

    def __init__(
        self,
        source: Source[Batch],
        processor: Processor[Batch, State, Output],
        sink: Sink[Output],
        scheduler: CheckpointScheduler,
        *,
        store: Store[State] | None = None,
        event_sink: Sink[Sequence[Event]] | None = None,
        pending_events: Sequence[Event] = (),
        health: Health | None = None,
    ) -> None:
        self.lock = threading.Lock()
        self.health = health or Health()
        self._source, self._processor, self._sink = source, processor, sink
        self._scheduler, self._store, self._event_sink = scheduler, store, event_sink
        self._pending_events = list(pending_events)
        self._pending_output: Output | None = None
        self._has_unsaved_changes = True
        self._saving: tuple[Future[None], Output | None] | None = None
        self._poll_backoff, self._write_backoff = Backoff(), Backoff()

    def run(self, stopping: threading.Event) -> None:
        """Run until ``stopping`` is set, or the source is finished and the output is written."""
        with ThreadPoolExecutor(1, "streamsel-save") as self._executor:
            while not (
                stopping.wait(self._poll_backoff.remaining_seconds) or self._source.is_finished
            ):
                self.health.record_heartbeat()
                self._process_next_batch()
                self._checkpoint_when_due()
            self._save_checkpoint()
        while not self._write_output() and not stopping.wait(self._write_backoff.remaining_seconds):
            self.health.record_heartbeat()

    def _checkpoint_when_due(self) -> None:
        has_backlog = self._source.has_backlog
        if self._saving and (self._saving[0].done() or not has_backlog):
            with self._report_disk_errors():
                self._finish_save()
        is_due = self._scheduler.is_due(has_backlog) and not self._source.is_finished
        if self._has_unsaved_changes and is_due:
            with self._scheduler.measure_checkpoint():
                with self._report_disk_errors():
                    self._save_checkpoint(waits=not has_backlog)
                self._write_output()
                if self._store and not has_backlog:  # A snapshot takes several copies of the state.
                    release_free_memory()
        elif not self._write_backoff.remaining_seconds:
            self._write_output()

    def _process_next_batch(self) -> None:
        batch = self._poll_source()
        self._scheduler.record_poll(has_input=batch is not None)
        if batch is None:
            return
        with self.lock:
            result = self._processor.process(batch)
        self._source.acknowledge_batch()
        self._pending_events += result.events
        self._has_unsaved_changes = True
        if result.needs_checkpoint:
            self._scheduler.request_checkpoint()

    def _poll_source(self) -> Batch | None:
        try:
            self._write_events()
            batch = self._source.poll()
        except DecoderUnavailableError as error:
            self.health.record_failure("decoder", error)
            self._poll_backoff.record_failure()
            return None
        except RetriableError as error:
            self.health.record_failure("kafka", error)
            self._poll_backoff.record_failure()
            self._source.close()
            return None
        except Exception:
            # The state is consistent, and the broker may no longer have the records behind it.
            with self._report_disk_errors():
                self._save_checkpoint()
            raise
        self.health.record_success("kafka")
        self.health.record_success("decoder")
        self._poll_backoff.record_success()
        return batch

    def _write_events(self) -> None:
        if self._pending_events and self._event_sink:
            self._event_sink.write(self._pending_events)
        self._pending_events = []

    @contextlib.contextmanager
    def _report_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.health.record_failure("disk", f"cannot save: {error}")

    def _save_checkpoint(self, waits: bool = True) -> None:
        with self._report_disk_errors():
            self._finish_save()
        if "kafka" not in self.health.problems:
            with contextlib.suppress(RetriableError):
                self._write_events()
        with self.lock:
            state, output = self._processor.create_checkpoint(
                self._pending_events, self._source.is_finished
            )
        if self._store:
            self._saving = self._executor.submit(self._store.prepare_save(state)), output
        elif output is not None:
            self._pending_output = output
        self._has_unsaved_changes = False
        if waits:
            self._finish_save()

    def _finish_save(self) -> None:
        """Wait for the save in progress, if there is one, and release its output."""
        if not self._saving:
            return
        (future, output), self._saving = self._saving, None
        if error := future.exception():
            self._has_unsaved_changes = True
            raise error
        self.health.record_success("disk")
        if output is not None:
            self._pending_output = output

    def _write_output(self) -> bool:
        """Write the pending output, and return whether none remains."""
        if self._pending_output is None:
            return True
        try:
            self._sink.write(self._pending_output)
        except (RetriableError, OSError) as error:
            self.health.record_failure("publishing", f"cannot publish: {error}")
            self._write_backoff.record_failure()
            return False
        self.health.record_success("publishing")
        self._write_backoff.record_success()
        self._pending_output = None
        return True
