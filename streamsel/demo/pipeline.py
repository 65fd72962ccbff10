"""A `Runner` on the generated news, with two River classifiers downstream."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from river import metrics, naive_bayes

from streamsel.demo.news import DOCUMENTS_PER_PHASE, PHASES, generate_headlines
from streamsel.documents import Document
from streamsel.drift.alarms import Alarm
from streamsel.estimators.classifier import Classifier
from streamsel.estimators.follower import Follower
from streamsel.estimators.monitor import DriftMonitor
from streamsel.estimators.selector import Selector
from streamsel.estimators.tokenizer import Tokenizer
from streamsel.runtime.runner import Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.settings import DEFAULT_SCORES
from streamsel.runtime.sinks import Publication
from streamsel.runtime.sources import IterableSource
from streamsel.serialization import archive
from streamsel.services.processors import DocumentProcessor

K = 100
_BATCH_SIZE, _DOCUMENTS_PER_ROW = 100, 500
_ROW_FORMAT = "{:>9}  {:>9}  {:>9}  {:<20} {:<22} {}"


class DemoPipeline:
    """Publishes vocabularies to a file in ``directory``, which a `Follower` reads."""

    def __init__(self, directory: Path, seed: int) -> None:
        self._path, self._rng = directory / "chi2.json", random.Random(seed)
        self._published_version, self._speedup_time = 0, time.monotonic() + 20
        self.selector = Selector(k=K, score=DEFAULT_SCORES, min_df="distinct")
        self.monitor = DriftMonitor(self.selector, on_alarm=self._print_alarm)
        source = IterableSource(self._generate_batches())
        processor = DocumentProcessor(self.selector, self.monitor)
        self.runner = Runner(source, processor, self, CheckpointScheduler(0.0))

    def write(self, publication: Publication) -> None:
        vocabulary = publication.vocabularies["chi2"]
        if vocabulary.version != self._published_version:
            archive.write_atomically(self._path, vocabulary.to_json())
            self._published_version = vocabulary.version

    def _generate_batches(self) -> Iterator[list[Document]]:
        # The first batch produces the initial vocabulary of the downstream classifier.
        yield list(generate_headlines(PHASES[0], _BATCH_SIZE, self._rng))
        while not self._published_version:
            time.sleep(0.05)
            yield []
        with Follower(path=self._path) as follower:
            models = [Classifier(follower), Tokenizer() | naive_bayes.MultinomialNB()]
            print(_ROW_FORMAT.format("", "accuracy", "", "top terms by chi2", "", ""))
            print(
                _ROW_FORMAT.format("documents", f"top {K}", "all terms", *sorted(PHASES[0].topics))
            )
            for phase in PHASES:
                print(f"\n{phase.summary}")
                stream = generate_headlines(phase, DOCUMENTS_PER_PHASE, self._rng)
                for _ in range(DOCUMENTS_PER_PHASE // _DOCUMENTS_PER_ROW):
                    yield from self._evaluate_row(stream, models, follower)

    def _evaluate_row(
        self, stream: Iterator[Document], models: list[Any], follower: Follower
    ) -> Iterator[list[Document]]:
        scores: list[Any] = [metrics.Accuracy() for _ in models]
        for _ in range(_DOCUMENTS_PER_ROW // _BATCH_SIZE):
            batch = [next(stream) for _ in range(_BATCH_SIZE)]
            for model, score in zip(models, scores, strict=True):
                for document in batch:
                    score.update(document.label, model.predict_one(document.content))
                    model.learn_one(document.content, document.label)
            yield batch
            # Paces the output and lets the follower poll. A run delayed by compilation speeds up.
            time.sleep(0.25 if time.monotonic() < self._speedup_time else 0.1)
        vocabulary = follower.vocabulary
        assert vocabulary is not None
        top_terms = (
            " ".join([str(item.term) for item in vocabulary if item.label == label][:2])
            for label in sorted(PHASES[0].topics)
        )
        accuracies = (f"{score.get():.0%}" for score in scores)
        print(
            _ROW_FORMAT.format(f"{self.selector.documents:,}", *accuracies, *top_terms), flush=True
        )

    def _print_alarm(self, alarm: Alarm) -> None:
        print(f"{alarm.document + 1:>9,}  alarm: {alarm.summary}", flush=True)
