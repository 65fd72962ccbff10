"""The decoder of `streamsel predict`, which reads only each record's text and id."""

import dataclasses
from typing import Any

from streamsel.formats.columns import fill_missing
from streamsel.formats.decoder import RecordDecoder
from streamsel.kafka.records import OFFSET, PARTITION, RecordTable
from streamsel.runtime.column_decoding import ColumnDecoder
from streamsel.runtime.decoding import DecodedRecords
from streamsel.runtime.predictor_settings import PredictorSettings
from streamsel.runtime.record_ids import read_ids, set_ids


class TextDecoder:
    """Every document has an ``id``. An invalid label, weight or time rejects no record."""

    def __init__(self, settings: PredictorSettings) -> None:
        fields = dataclasses.replace(
            settings, label_field="", previous_label_field="", weight_field="", time_field=""
        )
        self._decoder = RecordDecoder(fields, times=False, reverts=False)
        self._columns = ColumnDecoder(self._decoder, None)
        self._id_from = settings.id_from

    def parse_records(self, records: RecordTable) -> Any:
        return self._columns.parse_records(records)

    def decode_records(self, records: RecordTable, parsed: Any = None) -> DecodedRecords:
        results = self._columns.decode_records(records, parsed)
        decoded = DecodedRecords.from_results(records, *results)
        documents, origins, _ = decoded
        if not self._id_from and not origins.has_keys:
            set_ids(documents, _format_positions(origins))
            return decoded
        ids, messages = read_ids(self._decoder, origins, documents, self._id_from or "key")
        if messages and not self._id_from:
            ids, messages = fill_missing(ids, _format_positions(origins)), {}
        set_ids(documents, ids)
        return decoded.reject_documents("bad_id", messages)

    def close(self) -> None:
        self._decoder.close()


def _format_positions(records: RecordTable) -> list[str]:
    prefixes = [f"{topic}:{partition}:" for topic, partition in records.partitions]
    rows = zip(*records.fields[[PARTITION, OFFSET]].tolist(), strict=True)
    return [f"{prefixes[index]}{offset}" for index, offset in rows]
