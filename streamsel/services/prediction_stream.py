"""The source, processor and sink that turn a topic of documents into one of predictions."""

import collections
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence

import msgspec
from kafka import TopicPartition

from streamsel.documents import Document
from streamsel.estimators.model_follower import ModelFollower, ServedModel
from streamsel.estimators.prediction_records import PredictionRecord, predict_documents
from streamsel.kafka.records import RecordTable
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_topic, list_partitions
from streamsel.runtime.decoding_source import DecodingSource, DocumentBatch
from streamsel.runtime.events import Event, EventSink
from streamsel.runtime.group import GroupSource, Rewind
from streamsel.runtime.predictor_settings import PredictorSettings
from streamsel.runtime.rejects import RejectReporter, Rejects
from streamsel.runtime.runner import Checkpoint, ProcessResult
from streamsel.runtime.settings import TopicNames
from streamsel.runtime.text_decoding import TextDecoder

_PAUSE_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclasses.dataclass
class PredictionOutput:
    """All that the records before ``next_offsets`` have produced."""

    keys: list[bytes] = dataclasses.field(default_factory=list)
    values: list[bytes] = dataclasses.field(default_factory=list)
    dead_letters: list[Event] = dataclasses.field(default_factory=list)
    next_offsets: dict[TopicPartition, int] = dataclasses.field(default_factory=dict)


class PausableSource(DecodingSource[Rewind]):
    """Returns no batch while ``is_paused`` returns true."""

    def __init__(
        self, group: GroupSource, decoder: TextDecoder, is_paused: Callable[[], bool]
    ) -> None:
        super().__init__(group, decoder)
        self._is_paused = is_paused

    def poll(self) -> DocumentBatch | Rewind | None:
        if not self._is_paused():
            return super().poll()
        time.sleep(_PAUSE_SECONDS)
        return None


class PredictionProcessor:
    """A checkpoint has no state: its output is the predictions and the dead letters."""

    def __init__(self, follower: ModelFollower, settings: PredictorSettings) -> None:
        self._follower = follower
        self._logged_version: tuple[str, int] | None = None
        self.prediction_count = 0
        self.reject_counts: collections.Counter[str] = collections.Counter()
        self._reporter = RejectReporter(settings.name, settings.dead_letter_bytes)
        self._output = PredictionOutput()

    def process(self, batch: DocumentBatch | Rewind) -> ProcessResult:
        if isinstance(batch, Rewind):
            self._output = PredictionOutput()
            return ProcessResult()
        output, model = self._output, self._follower.model
        assert model is not None, "the source is paused until there is a model"
        if (model.series, model.version) != self._logged_version:
            self._logged_version = model.series, model.version
            origin = "" if model.documents is None else f", from {model.documents} documents"
            log.info("predicting with model version %d%s", model.version, origin)
        documents, origins, invalid_records = batch.decoded
        rejects = Rejects(output.dead_letters, collections.Counter())
        for reject in invalid_records:
            self._reporter.add_reject(rejects, *reject)
        predictions = self._predict_or_reject(model, documents, origins, rejects)
        output.keys += [prediction.id.encode() for prediction in predictions]
        output.values += map(msgspec.json.encode, predictions)
        self.prediction_count += len(predictions)
        output.next_offsets |= {p: position.next_offset for p, position in batch.positions.items()}
        self.reject_counts += rejects.counts
        return ProcessResult()

    def create_checkpoint(
        self, pending_events: Sequence[Event], is_finished: bool
    ) -> Checkpoint[None, PredictionOutput]:
        output, self._output = self._output, PredictionOutput()
        return Checkpoint(None, output if output.next_offsets else None)

    def _predict_or_reject(
        self,
        model: ServedModel,
        documents: Sequence[Document],
        origins: RecordTable,
        rejects: Rejects,
    ) -> list[PredictionRecord]:
        """Predict the documents, but reject those that the model refuses."""
        try:
            return predict_documents(model, documents) if documents else []
        except ValueError as error:
            if len(documents) == 1:
                self._reporter.add_reject(rejects, origins[0], "refused", error)
                return []
        halves = slice(len(documents) // 2), slice(len(documents) // 2, None)
        return [
            prediction
            for half in halves
            for prediction in self._predict_or_reject(
                model, documents[half], origins[half], rejects
            )
        ]


class PredictionSink:
    """Commits offsets only after the broker has acknowledged all that their records produced."""

    def __init__(self, sender: Sender, group: GroupSource, settings: PredictorSettings) -> None:
        self._sender, self._group = sender, group
        self._input_topics = settings.topic or ()
        self._topic = TopicNames(settings.name).predictions
        self._event_sink = EventSink(sender)
        #: Reading must pause while this is set, or the runner would replace the unwritten output.
        self.has_failed = False

    def create_topic(self) -> None:
        """Create the output topic, with as many partitions as the largest input topic."""
        with self._sender.cluster.open_admin() as admin:
            partitions = list_partitions(admin, self._input_topics)
            ensure_topic(admin, self._topic, partitions=max(p.partition for p in partitions) + 1)

    def write(self, output: PredictionOutput) -> None:
        try:
            if self.has_failed:  # The topic may have been deleted.
                self.create_topic()
            if output.dead_letters:
                self._event_sink.write(output.dead_letters)
            self._sender.send_values(self._topic, output.values, output.keys)
            self._group.commit_offsets(output.next_offsets)
            self.has_failed = False
        except BaseException:
            self.has_failed = True
            raise
