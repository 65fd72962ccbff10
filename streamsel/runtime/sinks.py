"""The sink that publishes vocabularies to the state directory and to Kafka."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamsel.kafka.leader_election import Lease
from streamsel.kafka.pages import paginate_vocabulary
from streamsel.kafka.ring import VersionManifest
from streamsel.kafka.sender import Sender
from streamsel.runtime.checkpoints import StateError
from streamsel.runtime.model_sink import ModelSink
from streamsel.runtime.ring_sink import RingSink
from streamsel.selection.vocabulary import Vocabulary
from streamsel.serialization.published_model import PublishedModel
from streamsel.serialization.vocabulary_directory import VocabularyDirectory, VocabularyHeader

log = logging.getLogger(__name__)


class Publication(NamedTuple):
    """One version of each score's vocabulary."""

    vocabularies: Mapping[str, Vocabulary]
    #: Whether they were made during a replay, from a prefix of the topics.
    is_partial: bool
    model: PublishedModel | None = None


class VocabularySink(RingSink):
    """Publishes while ``lease`` is held, unless followers already have a better vocabulary.

    Another series is replaced only after the replay and, without ``may_replace``, only by one with
    at least half as many documents. A model is published when its vocabularies are.
    """

    def __init__(
        self,
        sender: Sender,
        topic: str,
        lease: Lease,
        directory: VocabularyDirectory,
        may_replace: bool = False,
        model_sink: ModelSink | None = None,
    ) -> None:
        super().__init__(sender, topic, lease, directory, paginate_vocabulary)
        self._may_replace, self._model_sink = may_replace, model_sink
        self._min_partial_documents = 0.0
        self._min_version = 0
        self._last_written: tuple[int, bool] | None = None
        self._displaced: VersionManifest | None = None

    def is_series_current(self) -> bool:
        """Return whether followers have no other series that this one is yet to replace."""
        return self._displaced is None

    def resume_series(self, series: str, scores: Sequence[str] = ()) -> int:
        """Read what is already published, and return the highest version of ``series``."""
        writer = self._get_writer()
        published: list[VocabularyHeader | VersionManifest] = [
            *self._directory.read_headers(),
            *writer.list_manifests(),
        ]
        in_series = [header for header in published if header.series == series]
        last = max(in_series, key=lambda header: header.version, default=None)
        others = [m for m in map(writer.get_manifest, scores) if m and m.series != series]
        self._displaced = max(others, key=lambda manifest: manifest.documents, default=None)
        self._min_partial_documents = last.documents if last else 0
        # A model never has a later version, as it is written after its vocabularies.
        self._min_version = last.version if last else 0
        return self._min_version

    def write(self, publication: Publication) -> None:
        vocabularies, is_partial, model = publication
        first = next(iter(vocabularies.values()))
        # Document counts of two series are not comparable before the end of the replay.
        is_behind = is_partial and (
            self._displaced or first.documents < self._min_partial_documents
        )
        is_repeat = (first.version, is_partial) == self._last_written
        if is_behind or is_repeat or first.version < self._min_version:
            return
        self._require_enough_documents(first.documents)
        self.write_payloads(
            {score: v.to_json() for score, v in vocabularies.items()}, first.version
        )
        if self._model_sink and model:
            self._model_sink.write(model)
        self._last_written, self._displaced = (first.version, is_partial), None
        details = {"version": first.version, "terms": len(first), "documents": first.documents}
        text = "published version %(version)d: %(terms)d terms from %(documents)d documents"
        log.info(text, details, extra={"details": details})

    def _require_enough_documents(self, document_count: int) -> None:
        displaced = self._displaced
        if displaced and 2 * document_count < displaced.documents and not self._may_replace:
            raise StateError(
                f"followers keep the vocabulary on {self._topic!r}: it is from "
                f"{displaced.documents:,} documents, and these counts have only "
                f"{document_count:,}. Start with the state directory and the settings of series "
                f"{displaced.series}, or from its backup; to publish these counts instead, run "
                "once with --replace-vocabulary"
            )
