import concurrent.futures
import os
import pickle
import signal
import sys
import threading

import pytest
from river import naive_bayes

from streamsel import Classifier, DriftMonitor, MultiLabelClassifier, Pruned, Selector, Tokenizer
from tests.support.streams import generate_topical_texts, get_counts

TEXTS, _ = generate_topical_texts(1200)
# New classes and terms keep arriving, so that every array is reallocated and terms are evicted.
STREAM = [(f"{text} new{i // 3}", f"c{i % (2 + i // 30)}") for i, text in enumerate(TEXTS)]


@pytest.fixture(autouse=True)
def _switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_concurrently(writers, readers=(), max_reads=2000):
    """Run each writer once, and repeat each reader until the writers have finished."""
    finished = threading.Event()

    def repeat_reader(reader):
        for _ in range(max_reads):
            reader()
            if finished.is_set():
                return

    with concurrent.futures.ThreadPoolExecutor(len(writers) + len(readers)) as executor:
        reads = [executor.submit(repeat_reader, reader) for reader in readers]
        try:
            for write in [executor.submit(writer) for writer in writers]:
                write.result()
        finally:
            finished.set()
        for read in reads:
            read.result()


def train_model(model, stream=STREAM):
    for text, label in stream:
        model.learn_one(text, label)
    return model


def create_selector():
    return Selector(k=50, half_life=None, max_terms=500, rescore_every=100)


def test_selector_readers_do_not_change_result():
    selector = train_model(create_selector(), STREAM[:100])

    def read_counts():
        assert sum(selector.table("w0", "c0")) >= 100
        ranking = selector.rank()
        assert ranking.total == ranking.documents == sum(size for _, size in ranking.classes)
        selector.explain("w1")

    def read_state():
        restored = pickle.loads(pickle.dumps(selector))
        assert restored.memory == restored.documents

    def transform_texts():
        assert len(selector.transform_one(" ".join(TEXTS[:30]))) <= 50

    run_concurrently(
        [lambda: train_model(selector, STREAM[100:])],
        [read_counts, read_state, transform_texts],
        200,
    )
    assert get_counts(selector) == get_counts(train_model(create_selector()))


def test_selector_two_writers():
    selector = Selector(half_life=None)

    def learn_batches():
        for start in range(600, 1200, 40):
            selector.learn_many(*zip(*STREAM[start : start + 40], strict=True))

    run_concurrently([lambda: train_model(selector, STREAM[:600]), learn_batches])
    assert get_counts(selector) == get_counts(train_model(Selector(half_life=None)))


def test_setattr_never_exposes_missing_vocabulary():
    selector = train_model(create_selector())

    def change_settings():
        for k in range(10, 50):
            selector.k = k

    def transform_text():
        assert selector.transform_one("unknown") == {}

    run_concurrently([change_settings], [transform_text] * 2)


def test_merge_in_both_directions():
    first, second = (train_model(Selector(half_life=None), STREAM[:10]) for _ in range(2))
    run_concurrently(
        [
            lambda: [first.merge(second) for _ in range(10)],
            lambda: [second.merge(first) for _ in range(10)],
        ]
    )
    for selector in (first, second):
        assert selector.memory == selector.documents >= 110


@pytest.mark.parametrize(
    "create_model",
    [
        Classifier,
        lambda: Classifier(create_selector()),
        lambda: Pruned(create_selector(), naive_bayes.MultinomialNB()),
    ],
    ids=["recommended", "selected", "Pruned"],
)
def test_predict_during_learning(create_model):
    model = train_model(create_model(), STREAM[:20])

    def predict_text():
        assert sum(model.predict_proba_one(TEXTS[0]).values()) == pytest.approx(1)
        assert model.predict_one(TEXTS[1]).startswith("c")

    def copy_model():
        assert pickle.loads(pickle.dumps(model)).predict_one(TEXTS[0]).startswith("c")

    run_concurrently(
        [lambda: train_model(model, STREAM[20:600])], [predict_text, predict_text, copy_model], 50
    )
    assert get_counts(model.selector) == get_counts(
        train_model(create_model(), STREAM[:600]).selector
    )


def test_multi_label_predict_during_learning():
    stream = [(text, [label, "common"]) for text, label in STREAM[:600]]
    model = train_model(MultiLabelClassifier(), stream[:20])

    def predict_texts():
        first, second = model.predict_many(TEXTS[:2])
        assert first.keys() == second.keys() >= {"c0", "common"}
        assert 0 <= model.predict_proba_one(TEXTS[0])["c0"][True] <= 1

    run_concurrently([lambda: train_model(model, stream[20:])], [predict_texts] * 2)
    assert model.selector.documents == len(stream)


def test_learn_inside_on_alarm():
    def learn_new_classes(alarm):
        alarms.append(alarm)
        if len(alarms) == 1:
            train_model(classifier, STREAM[900:])

    alarms, classifier = [], Classifier(create_selector())
    monitor = DriftMonitor(classifier.selector, on_alarm=learn_new_classes)
    for index, text in enumerate(TEXTS[:700]):
        classifier.learn_one(text + " server outage" * (index > 600), f"c{index % 2}")
    assert monitor.report()["documents"] == classifier.selector.documents == 1000
    assert classifier.predict_proba_one(TEXTS[0]).keys() >= {"c0", "c1"}


def test_monitor_readers_do_not_change_result():
    monitor = DriftMonitor(create_selector())

    def read_report():
        report = monitor.report()
        assert report["documents"] == report["labelled"]
        assert monitor.n_alarms >= len(report["alarms"])

    run_concurrently(
        [lambda: train_model(monitor)], [read_report, monitor.rising, monitor.to_state], 20
    )
    reference = train_model(DriftMonitor(create_selector()))
    assert (monitor.alarms, monitor.report()["documents"]) == (reference.alarms, len(STREAM))


def test_tokenizer_and_vocabulary_shared():
    tokenizer = Tokenizer(ngrams=2, stop_words=["w0"])
    vocabulary = train_model(Selector(tokenizer=tokenizer)).rank()

    def transform_texts():
        return [(tokenizer.transform_one(text), vocabulary.filter(text)) for text in TEXTS[:300]]

    results = []
    run_concurrently([lambda: results.append(transform_texts())] * 3)
    assert results == [transform_texts()] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_learning():
    selector = create_selector()

    def check_in_child():
        if not (child := os.fork()):
            try:
                signal.alarm(20)
                os._exit(selector.memory != selector.documents)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    run_concurrently([lambda: train_model(selector)], [check_in_child], 5)


@pytest.mark.parametrize(
    "change_selector",
    [
        lambda selector: selector.learn_one("new", "class"),
        lambda selector: selector.learn_many(TEXTS, TEXTS),
        lambda selector: selector.revert(*STREAM[0]),
        lambda selector: selector.merge(Selector(half_life=None)),
        lambda selector: setattr(selector, "max_terms", 1),
    ],
    ids=["learn_one", "learn_many", "revert", "merge", "setattr"],
)
def test_score_function_cannot_change_selector(change_selector):
    selector = train_model(create_selector(), STREAM[:100])
    expected = get_counts(selector)

    def compute_score(a, b, c, d):
        if a.shape != (3, 2):  # The validation of a new function uses sample tables.
            change_selector(selector)
        return a

    with pytest.raises(RuntimeError, match="must not change a selector"):
        selector.rank(score=compute_score)
    assert get_counts(selector) == expected
