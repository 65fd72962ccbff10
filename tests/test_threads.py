import functools
import itertools
import random
import threading
import time

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamsel import Selector, Tokenizer
from streamsel.errors import SettingError
from streamsel.estimators.frames import extract_documents
from streamsel.threads import (
    get_thread_count,
    map_in_order,
    map_prefetched,
    prefetch_items,
    read_cpu_quota,
    run_in_order,
)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"pod/cpu.max": "50000 100000\n", "pod/app/cpu.max": "400000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_read_cpu_quota_cgroup_files(tmp_path, files, expected):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (files | {"proc/self/cgroup": "0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize("value", ["0", "-1", "many"])
def test_get_thread_count_invalid(monkeypatch, value):
    monkeypatch.setenv("STREAMSEL_THREADS", value)
    with pytest.raises(SettingError, match="STREAMSEL_THREADS"):
        get_thread_count()


@pytest.mark.parametrize("pipeline", [prefetch_items, lambda items: map_in_order(abs, items)])
def test_pipeline_bounded_and_closed(monkeypatch, pipeline):
    monkeypatch.setenv("STREAMSEL_THREADS", "3")
    counter, threads = itertools.count(), set(threading.enumerate())
    results = pipeline(number for number in counter)
    assert list(itertools.islice(results, 100)) == list(range(100))
    results.close()
    assert next(counter) < 110
    assert set(threading.enumerate()) <= threads


def test_prefetch_items_error_in_order(monkeypatch):
    monkeypatch.setenv("STREAMSEL_THREADS", "2")
    results = prefetch_items(6 // number for number in (3, 2, 0))
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("thread_count", ["1", "2", "5"])
def test_map_prefetched_order_and_error(monkeypatch, thread_count):
    monkeypatch.setenv("STREAMSEL_THREADS", thread_count)
    results = map_prefetched(lambda number: 600 // number, (n for n in range(-300, 9)))
    assert list(itertools.islice(results, 300)) == [600 // number for number in range(-300, 0)]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_prefetched_runs_on_caller_while_producer_is_busy(monkeypatch):
    monkeypatch.setenv("STREAMSEL_THREADS", "2")
    is_released = threading.Event()

    def iter_items():
        time.sleep(0.2)  # The later reads are queued meanwhile.
        yield "first"
        is_released.wait(10)

    results = map_prefetched(lambda _: threading.current_thread(), iter_items())
    assert next(results) is threading.current_thread()
    is_released.set()
    assert list(results) == []


@pytest.mark.parametrize("options", [{}, {"ngrams": 2, "mask": ["w1"]}], ids=["words", "pairs"])
def test_learn_many_any_threads_and_columns(monkeypatch, options):
    monkeypatch.setattr("streamsel.text.analyzer._CHUNK_BYTES", 1000)
    rng = random.Random(0)
    words = [*(f"w{index}" for index in range(900)), "É", "e\u0301", "篮球", "a@b.org", "\0"]
    texts = [" ".join(rng.choices(words, k=rng.randrange(9))) for _ in range(1500)]
    labels = rng.choices("abc", k=len(texts))

    def learn_column(column, thread_count):
        monkeypatch.setenv("STREAMSEL_THREADS", str(thread_count))
        selector = Selector(k=50, max_terms=500, tokenizer=Tokenizer(**options))
        selector.learn_many(column, labels)
        return selector.rank(500).to_json(), selector.vocabulary.terms, selector.evictions

    expected = learn_column(texts, 1)
    columns = [pa.array(["x", *texts])[1:], pa.chunked_array([texts[:7], texts[7:]])]
    for column in (
        texts,
        *columns,
        pl.Series(["x", *texts])[1:],
        pl.DataFrame({"a": texts}),
        pd.Series(texts),
    ):
        assert learn_column(column, 4) == expected


@pytest.mark.parametrize("create_column", [pa.array, pl.Series, pd.Series])
def test_extract_documents_without_copy(create_column):
    column = create_column(["cheap pills " * 1000, "é"])
    allocated_bytes = pa.total_allocated_bytes()
    documents = extract_documents(column)
    assert pa.total_allocated_bytes() < allocated_bytes + 1000
    assert documents.sizes.tolist() == [12_000, 2]
    assert [*documents[1:], documents[-1], *documents[::-2]] == ["é"] * 3


def test_learn_many_column_with_null():
    with pytest.raises(TypeError, match="NoneType"):
        Selector().learn_many(pa.array(["a", None]), ["x", "y"])


@pytest.mark.parametrize("thread_count", ["1", "3"])
def test_run_in_order_stops_at_failed_task(monkeypatch, thread_count):
    monkeypatch.setenv("STREAMSEL_THREADS", thread_count)
    divisors = []

    def divide_six(divisor):
        divisors.append(divisor)
        return 6 // divisor

    assert run_in_order((functools.partial(divide_six, n) for n in (1, 2, 3)), 2) == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        run_in_order((functools.partial(divide_six, n) for n in itertools.count(-1)), 4)
    assert divisors == [1, 2, 3, -1, 0]
