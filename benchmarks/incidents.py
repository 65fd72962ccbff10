"""The drift monitor on broken input, and on streams with a daily or weekly pattern.

python -m benchmarks.incidents CORPUS_DIR [--only faults|patterns]
"""

import argparse
import base64
import itertools
import random
import statistics
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import load_corpus, print_table
from streamsel import DriftMonitor, Selector
from streamsel.drift.alarms import Alarm

type Pair = tuple[str, Any]

FAULT_START, FAULT_LENGTH = 4000, 800
N_PERIODS, TOPIC_PERIOD, TOPIC_SHARE = 14, 10, 0.1
# By name: the expected kind, and the change to a text and its label, given the largest class.
FAULTS: dict[str, tuple[str, Callable[[str, Any, Any], Pair | None]]] = {
    "empty texts": ("empty_text", lambda text, label, _: ("", label)),
    '"[redacted]"': ("constant_text", lambda text, label, _: ("[redacted]", label)),
    "cut to 10 characters": ("truncated_text", lambda text, label, _: (text[:10], label)),
    "cut to 20 characters": ("truncated_text", lambda text, label, _: (text[:20], label)),
    "base64": ("encoded_text", lambda text, y, _: (base64.b64encode(text.encode()).decode(), y)),
    "percent-encoded": ("encoded_text", lambda text, label, _: (urllib.parse.quote(text), label)),
    "no labels": ("missing_labels", lambda text, label, _: (text, None)),
    "the largest class stops": ("missing_class", lambda t, y, top: None if y == top else (t, y)),
}
# A period is a list of phases: a number of documents, and each source's share of them.
PATTERNS: list[list[tuple[int, dict[str, float]]]] = [
    [(600, {"turkish_movies": 1}), (300, {"financial_phrasebank": 1})],
    [(300, {"financial_phrasebank": 1}), (600, {"turkish_movies": 1})],
    [(500, {"ag_news": 1}), (200, {"sms_spam": 1})],
    [(700, {"banking77": 1}), (400, {"reddit_headlines": 1})],
    [(150, {"sms_spam": 1}), (100, {"financial_phrasebank": 1})],
    [(5000, {"goemotions": 1}), (2000, {"ag_news": 1})],
    [(1000, {"thucnews_titles": 1}), (500, {"banking77": 1})],
    [(600, {"ag_news": 0.9, "banking77": 0.1}), (400, {"ag_news": 0.3, "banking77": 0.7})],
    [(800, {"goemotions": 1}), (800, {"goemotions": 0.8, "financial_phrasebank": 0.2})],
    [(400, {"turkish_movies": 1}), (300, {"ag_news": 1}), (300, {"banking77": 1})],
    [(2500, {"ag_news": 1}), (1000, {"ag_news unlabelled": 1})],
]


def iter_pairs(directory: Path, source: str, rng: random.Random) -> Iterator[Pair]:
    """Yield a corpus without end, reshuffled on each pass."""
    name, _, is_unlabelled = source.partition(" ")
    corpus = load_corpus(directory / f"{name}.jsonl.gz")
    labels = [None] * len(corpus.texts) if is_unlabelled else corpus.labels
    pairs = list(dict(zip(corpus.texts, labels, strict=True)).items())
    while True:
        yield from rng.sample(pairs, len(pairs))


def find_alarms(pairs: list[Pair]) -> list[Alarm]:
    monitor = DriftMonitor(Selector(half_life=None))
    monitor.learn_many(*zip(*pairs, strict=True))
    return monitor.alarms


def measure_faults(directory: Path, seed: int) -> Iterator[list[object]]:
    names = sorted(path.name.split(".")[0] for path in directory.glob("*.jsonl.gz"))
    streams = {
        name: list(itertools.islice(iter_pairs(directory, name, random.Random(seed)), 12_000))
        for name in names
    }
    for fault, (kind, change_pair) in FAULTS.items():
        delays, misses = [], []
        for name, pairs in streams.items():
            largest = statistics.mode(label for _, label in pairs)
            changed = filter(None, (change_pair(*pair, largest) for pair in pairs[FAULT_START:]))
            alarms = find_alarms([*pairs[:FAULT_START], *itertools.islice(changed, FAULT_LENGTH)])
            critical = [alarm for alarm in alarms if alarm.severity == "critical"]
            if [alarm.kind for alarm in critical] == [kind]:
                delays.append(critical[0].document + 1 - FAULT_START)
            else:
                misses.append(f"{name} ({', '.join(alarm.kind for alarm in critical) or 'none'})")
        yield [fault, f"`{kind}`", f"{len(delays)} of {len(names)}", max(delays), ", ".join(misses)]


def measure_patterns(directory: Path, seed: int) -> Iterator[list[object]]:
    for phases in PATTERNS:
        rng = random.Random(seed)
        names = [name for _, shares in phases for name in shares]
        sources = {name: iter_pairs(directory, name, rng) for name in names}
        pairs = [
            next(sources[name])
            for size, shares in phases * N_PERIODS
            for name in rng.choices(list(shares), list(shares.values()), k=size)
        ]
        period = len(pairs) // N_PERIODS
        alarms, start = find_alarms(pairs), TOPIC_PERIOD * period + period // 10
        topic = iter_pairs(directory, "reuters21578" if "banking77" in names else "banking77", rng)
        pairs[start:] = [
            (next(topic)[0] if rng.random() < TOPIC_SHARE else text, label)
            for text, label in pairs[start:]
        ]
        delays = [alarm.document - start for alarm in find_alarms(pairs) if alarm.document >= start]
        yield [
            ", then ".join(f"{size:,} {_describe_mix(shares)}" for size, shares in phases),
            sum(alarm.document < period for alarm in alarms),
            sum(alarm.document >= period for alarm in alarms),
            delays[0] if delays else "missed",
        ]


def _describe_mix(shares: dict[str, float]) -> str:
    return " + ".join(name + f" {share:.0%}" * (share < 1) for name, share in shares.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a directory of NAME.jsonl.gz files")
    parser.add_argument("--only", choices=["faults", "patterns"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.only != "patterns":
        columns = ["fault", "kind", "corpora", "longest delay", "other results"]
        print_table("Broken input", columns, measure_faults(options.corpora, options.seed))
    if options.only != "faults":
        columns = ["period", "alarms in the first", "in the other 13", "a new topic's delay"]
        print_table("Recurring patterns", columns, measure_patterns(options.corpora, options.seed))


if __name__ == "__main__":
    main()
