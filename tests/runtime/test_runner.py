"""The runner, on in-memory sources and sinks."""

import itertools
import threading

import pytest

from streamsel import Selector
from streamsel.documents import Document
from streamsel.errors import RetriableError
from streamsel.runtime.events import Event
from streamsel.runtime.runner import Checkpoint, ProcessResult, Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.sources import IterableSource
from streamsel.services.processors import DocumentProcessor
from tests.support.harness import generate_documents


class SumProcessor:
    """Sums numbers, and emits an event for each."""

    total = 0

    def process(self, batch):
        self.total += batch
        return ProcessResult([Event("events", str(batch), "")])

    def create_checkpoint(self, pending_events, is_finished):
        return Checkpoint((self.total, list(pending_events)), self.total)


class Recorder:
    """A store or a sink that raises ``error`` in its first ``failure_count`` calls."""

    def __init__(self, calls, name, failure_count=0, error=RetriableError):
        self.calls, self.name, self.failure_count, self.error = calls, name, failure_count, error
        self.lock = threading.Lock()

    def write(self, value):
        assert not self.lock.locked()
        self.failure_count -= 1
        if self.failure_count >= 0:
            raise self.error("unavailable")
        self.calls.append((self.name, value))

    def prepare_save(self, state):
        return lambda: self.write(state)


def run_sum(numbers, store_failures=0, sink_failures=0, event_failures=0):
    calls = []
    store = Recorder(calls, "save", store_failures, OSError)
    sink = Recorder(calls, "output", sink_failures)
    event_sink = Recorder(calls, "events", event_failures)
    source, scheduler = IterableSource(numbers), CheckpointScheduler(0)
    runner = Runner(source, SumProcessor(), sink, scheduler, store=store, event_sink=event_sink)
    store.lock = sink.lock = event_sink.lock = runner.lock
    runner.run(threading.Event())
    assert runner.health.problems == {}
    return calls


def get_values(calls, name):
    return [value for call_name, value in calls if call_name == name]


def test_backlog_is_processed_during_a_save():
    calls, processor, has_processed = [], SumProcessor(), threading.Event()

    def generate_numbers():
        yield from (1, 2)
        has_processed.set()

    class SlowStore:
        def prepare_save(self, state):
            return lambda: calls.append(("save", state[0], has_processed.wait(30)))

    source, scheduler = IterableSource(generate_numbers()), CheckpointScheduler(3600)
    source.has_backlog = True
    scheduler.request_checkpoint()
    Runner(source, processor, Recorder(calls, "output"), scheduler, store=SlowStore()).run(
        threading.Event()
    )
    assert calls[0] == ("save", 1, True)
    assert calls[-2:] == [("save", 3, True), ("output", 3)]


def test_output_is_written_after_its_save_and_outside_the_lock():
    calls = [call for call in run_sum([1, 2]) if call[0] != "events"]
    assert calls[:4] == [("save", (1, [])), ("output", 1), ("save", (3, [])), ("output", 3)]


def test_failed_save_withholds_its_output():
    assert get_values(run_sum([1, 2, 4], store_failures=2), "output")[0] == 7


def test_failed_output_is_replaced_by_the_next():
    assert get_values(run_sum([1, 2], sink_failures=3), "output") == [3]


def test_unwritten_events_are_checkpointed_and_retried():
    calls = run_sum([1, 2], event_failures=2)
    first, second = Event("events", "1", ""), Event("events", "2", "")
    assert get_values(calls, "save")[0] == (1, [first])
    assert get_values(calls, "events") == [[first], [second]]


def test_fatal_source_error_saves_the_state():
    def generate_numbers():
        yield 5
        raise LookupError

    store = Recorder(calls := [], "save")
    source, scheduler = IterableSource(generate_numbers()), CheckpointScheduler(3600)
    with pytest.raises(LookupError):
        Runner(source, SumProcessor(), store, scheduler, store=store).run(threading.Event())
    assert calls[-1] == ("save", (5, []))


@pytest.mark.parametrize(("interval_seconds", "publishes_often"), [(0, True), (3600, False)])
def test_last_vocabulary_is_exact(interval_seconds, publishes_often):
    documents = [Document(d["text"], d["label"]) for d in generate_documents(1000)]
    selector, sink = Selector(k=50, half_life=None), Recorder(calls := [], "output")
    source = IterableSource(itertools.batched(documents, 5, strict=True))
    scheduler = CheckpointScheduler(interval_seconds)
    Runner(source, DocumentProcessor(selector), sink, scheduler).run(threading.Event())
    assert calls[-1][1].vocabularies["chi2"] == selector.rank()
    assert (len(calls) > 2) == publishes_often
