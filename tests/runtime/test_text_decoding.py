import json
from pathlib import Path

import pytest

from streamsel.counting.document_columns import DocumentColumns
from streamsel.kafka.records import Record, RecordTable
from streamsel.runtime.predictor_settings import PredictorSettings
from streamsel.runtime.text_decoding import TextDecoder
from tests.support.harness import generate_documents

DOCUMENTS = generate_documents(300)


@pytest.mark.parametrize(("id_from", "has_keys"), [(None, False), (None, True), ("value", True)])
@pytest.mark.parametrize("is_regular", [True, False])
def test_ids_of_large_batches(id_from, has_keys, is_regular):
    """Batches of hundreds of records are decoded as columns."""
    values = [{"id": f"v{i}", "text": each["text"]} for i, each in enumerate(DOCUMENTS)]
    keys = [b"k%d" % index for index in range(300)]
    if not is_regular:
        keys[7], values[7]["id"] = b"\xff", None
    records = RecordTable.from_records(
        Record("docs", 2, index, 0, key if has_keys else None, json.dumps(value).encode(), b"")
        for index, (key, value) in enumerate(zip(keys, values, strict=True))
    )
    decoder = TextDecoder(PredictorSettings(model=Path("unused"), id_from=id_from))
    decoded = decoder.decode_records(records, decoder.parse_records(records))
    prefix = "v" if id_from else "k" if has_keys else "docs:2:"
    expected = {index: f"{prefix}{index}" for index in range(300)}
    if not is_regular:
        expected[7] = None if id_from else "docs:2:7"
    assert [(each.id, each.content) for each in decoded.documents] == [
        (id, DOCUMENTS[index]["text"]) for index, id in expected.items() if id
    ]
    assert len(decoded.rejects) == (expected[7] is None)
    assert isinstance(decoded.documents, DocumentColumns)
