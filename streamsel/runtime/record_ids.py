"""The id of a record: its key, a header or a field of its value."""

from collections.abc import Sequence

from streamsel.counting.document_columns import DocumentColumns
from streamsel.documents import Document
from streamsel.formats.byte_arrays import ByteArray, get_buffers, pack_bytes, to_text_column
from streamsel.formats.decoder import KEY_ID_HEADER, RecordDecoder
from streamsel.formats.keys import ENVELOPE_PREFIX
from streamsel.kafka.records import RecordTable

MAX_ID_BYTES = 1000
# How a key with a schema id or an envelope may start.
_STRUCTURED_KEY_PREFIXES = (b"\0", b"\1", ENVELOPE_PREFIX)


def decode_keys(decoder: RecordDecoder, records: RecordTable) -> list[bytes | None]:
    """Return the records' keys, with those of a Schema Registry or Kafka Connect as text."""
    return decoder.decode_keys(records.get_keys(), records.select_headers(KEY_ID_HEADER))


def read_ids(
    decoder: RecordDecoder, records: RecordTable, documents: Sequence[Document], id_from: str
) -> tuple[Sequence[str | None], dict[int, str]]:
    """Return each document's id, which is ``None`` if it is invalid, and a message for those."""
    location, _, header = id_from.partition(":")
    if location == "value":
        own_ids = _get_ids(documents)
        encoded = pack_bytes([(id or "").encode() for id in own_ids])
    elif location == "header":
        encoded = records.copy_header_values(header)
    elif _may_be_structured(encoded := records.copy_keys(), records):
        encoded = pack_bytes(decode_keys(decoder, records))
    if (
        texts := to_text_column(encoded)
    ) and 0 < texts.sizes.min() <= texts.sizes.max() <= MAX_ID_BYTES:
        return texts, {}
    ids, messages = list[str | None](), {}
    for index, data in enumerate(encoded.to_pylist()):
        ids.append(None)
        if not 0 < (size := len(data or b"")) <= MAX_ID_BYTES:
            messages[index] = (
                f"the id in {id_from} must have 1 to {MAX_ID_BYTES} bytes, and has {size}"
            )
            continue
        try:
            ids[index] = data.decode()
        except UnicodeDecodeError:
            messages[index] = f"the id in {id_from} is not UTF-8 text"
    return ids, messages


def set_ids(documents: Sequence[Document], ids: Sequence[str | None]) -> None:
    if isinstance(documents, DocumentColumns):
        documents.ids = ids
    else:
        for document, id in zip(documents, ids, strict=True):
            document.id = id


def _get_ids(documents: Sequence[Document]) -> Sequence[str | None]:
    if isinstance(documents, DocumentColumns):
        return documents.ids or [None] * len(documents)
    return [document.id for document in documents]


def _may_be_structured(keys: ByteArray, records: RecordTable) -> bool:
    """Return false only if `decode_keys` would return ``keys`` unchanged."""
    if records.select_headers(KEY_ID_HEADER):
        return True
    data = get_buffers(keys)[0].tobytes()
    return any(prefix in data for prefix in _STRUCTURED_KEY_PREFIXES)
