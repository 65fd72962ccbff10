"""The drift alarm beside River's ADWIN and DDM: false alarms, delay, the terms named, and cost.

python -m benchmarks.drift CORPUS_DIR [--seeds N] [--only planted|steady|cost] [--no-peers]
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from river import drift

from benchmarks.changes import (
    RAMP,
    START,
    ChangeGenerator,
    Stream,
    get_abrupt_shares,
    get_gradual_shares,
)
from benchmarks.common import load_corpus, measure_cpu_seconds, print_table
from streamsel import DriftMonitor, Selector

CORPORA = (
    "ag_news",
    "banking77",
    "reddit_headlines",
    "sms_spam",
    "spamassassin",
    "thucnews_titles",
)
PEERS = {"ADWIN": drift.ADWIN, "DDM": drift.binary.DDM}
MAX_DELAY = 1000


def compute_naive_bayes_errors(stream: Stream) -> list[bool]:
    """Test, then train, multinomial naive Bayes on all terms, with River's default smoothing."""
    ids: dict[Any, int] = {}
    documents = [np.array([ids.setdefault(t, len(ids)) for t in d], int) for d in stream.documents]
    _, labels = np.unique(stream.labels, return_inverse=True)
    counts = np.ones((len(ids), labels.max() + 1))
    sizes, lengths, n_terms, errors = np.zeros(counts.shape[1]), np.zeros(counts.shape[1]), 1, []
    for terms, label in zip(documents, labels, strict=True):
        log_posteriors = np.log(sizes + 1e-300) + np.log(counts[terms] / (lengths + n_terms)).sum(
            axis=0
        )
        errors.append(bool(log_posteriors.argmax() != label))
        np.add.at(counts[:, label], terms, 1)
        sizes[label] += 1
        lengths[label] += len(terms)
        n_terms = max(n_terms, terms.max(initial=0) + 1)
    return errors


def compute_peer_alarms(stream: Stream) -> dict[str, list[int]]:
    errors, alarms = compute_naive_bayes_errors(stream), {name: [] for name in PEERS}
    for name, detector_class in PEERS.items():
        detector = detector_class()
        for number, error in enumerate(errors):
            detector.update(error)
            if detector.drift_detected:
                alarms[name].append(number)
    return alarms


class Trial(NamedTuple):
    """One planted change: each detector's alarms, and whether each term named first was right."""

    alarms: dict[str, list[int]]
    is_term_correct: list[bool]
    #: The document that delays count from: the change's start, or a gradual one's midpoint.
    origin: int

    def get_delay(self, detector: str) -> int:
        return min([n - self.origin for n in self.alarms[detector] if n >= START] + [MAX_DELAY])


def run_trial(stream: Stream, origin: int, has_peers: bool) -> Trial:
    monitor = DriftMonitor(Selector(half_life=None))
    monitor.learn_many(stream.documents, stream.labels)
    first = [alarm for alarm in monitor.alarms if START <= alarm.document < origin + MAX_DELAY][:1]
    peer_alarms = compute_peer_alarms(stream) if has_peers else {}
    return Trial(
        {"streamsel": [alarm.document for alarm in monitor.alarms], **peer_alarms},
        [term in stream.changed_terms for alarm in first for term in alarm.terms[:5]],
        origin,
    )


def measure_planted_changes(
    paths: dict[str, Path], seeds: int, has_peers: bool
) -> Iterator[list[object]]:
    changes: dict[str, Callable[[ChangeGenerator, Path], Stream]] = {
        "two labels swapped": lambda generator, _: generator.swap_labels(get_abrupt_shares),
        "a class's words replaced": lambda generator, _: generator.replace_words(get_abrupt_shares),
        "a new topic in 10%": ChangeGenerator.add_topic,
        "a new class": lambda generator, _: generator.add_class(),
        "words replaced gradually": lambda generator, _: generator.replace_words(
            get_gradual_shares
        ),
        "labels swapped gradually": lambda generator, _: generator.swap_labels(get_gradual_shares),
    }
    all_trials = []
    for change, generate_stream in changes.items():
        trials = []
        for name, seed in itertools.product(CORPORA, range(seeds)):
            source = paths["ag_news" if name == "banking77" else "banking77"]
            stream = generate_stream(ChangeGenerator(paths[name], START + RAMP + 500, seed), source)
            trials.append(
                run_trial(stream, START + RAMP // 2 * change.endswith("gradually"), has_peers)
            )
        all_trials += trials
        yield [change, *summarize_trials(trials)]
    yield ["all", *summarize_trials(all_trials)]


def summarize_trials(trials: list[Trial]) -> list[str]:
    monitor_alarms = [trial.alarms["streamsel"] for trial in trials]
    cells = [
        f"{sum(trial.get_delay('streamsel') < MAX_DELAY for trial in trials)} of {len(trials)}",
        str(sum(sum(number >= START for number in alarms) > 1 for alarms in monitor_alarms)),
        f"{statistics.mean(correct for trial in trials for correct in trial.is_term_correct):.0%}",
    ]
    for detector in trials[0].alarms:
        n_false = sum(number < START for trial in trials for number in trial.alarms[detector])
        cells.append(f"{statistics.median(t.get_delay(detector) for t in trials):.0f} ({n_false})")
    return cells


def measure_false_alarms(paths: dict[str, Path], size: int) -> Iterator[list[object]]:
    """Repeat each corpus, reshuffled on each pass."""
    rng = np.random.default_rng(0)
    for name, path in paths.items():
        corpus = load_corpus(path)
        passes = [rng.permutation(len(corpus.texts)) for _ in range(size // len(corpus.texts) + 1)]
        order = np.concatenate(passes)[:size]
        texts, labels = [corpus.texts[i] for i in order], [corpus.labels[i] for i in order]
        alarms = []
        for rate in (DriftMonitor().false_alarm_rate, 1e-4):
            monitor = DriftMonitor(Selector(half_life=None), rate)
            monitor.learn_many(texts, labels)
            alarms.append(monitor.alarms)
        n_critical = sum(alarm.severity == "critical" for each in alarms for alarm in each)
        yield [name, f"{size:,}", *map(len, alarms), n_critical]


def measure_cost(paths: dict[str, Path]) -> Iterator[list[object]]:
    for name in ("ag_news", "thucnews_titles", "spamassassin"):
        corpus = load_corpus(paths[name])
        order = np.random.default_rng(0).integers(len(corpus.texts), size=100_000)
        texts, labels = [corpus.texts[i] for i in order], [corpus.labels[i] for i in order]
        learners = (Selector, DriftMonitor)
        times = measure_cpu_seconds(
            *(lambda m=m, x=texts, y=labels: m().learn_many(x, y) for m in learners)
        )
        yield [name, *(f"{seconds / len(texts) * 1e6:.2f}" for seconds in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a directory of NAME.jsonl.gz files")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--only", choices=["planted", "steady", "cost"])
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    paths = {path.name.split(".")[0]: path for path in sorted(options.corpora.glob("*.jsonl*"))}
    detectors = ["streamsel", *PEERS] if options.peers else ["streamsel"]
    delays = [f"{name}: median delay (false alarms)" for name in detectors]
    tables = {
        "planted": (
            "Planted changes",
            ["change", f"found within {MAX_DELAY:,}", "alarmed twice", "right terms", *delays],
            measure_planted_changes(paths, options.seeds, options.peers),
        ),
        "steady": (
            "False alarms on reshuffled corpora",
            ["corpus", "documents", "by default", "at a rate of 1e-4", "critical, at either"],
            measure_false_alarms(paths, 150_000),
        ),
        "cost": (
            "Microseconds a document in learn_many",
            ["corpus", "selector", "selector and monitor"],
            measure_cost(paths),
        ),
    }
    for name, table in tables.items():
        if options.only in (None, name):
            print_table(*table)


if __name__ == "__main__":
    main()
