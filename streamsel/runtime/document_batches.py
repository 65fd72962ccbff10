"""Select and concatenate batches of documents, which stay in columns if they can."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.counting.classes import LabelColumn
from streamsel.counting.document_columns import DocumentColumns
from streamsel.documents import Document
from streamsel.formats.byte_arrays import pack_bytes, to_text_column
from streamsel.text.column import TextColumn


def select_documents(documents: Sequence[Document], rows: Ints) -> Sequence[Document]:
    if not (isinstance(documents, DocumentColumns) and len(rows)):
        return list(map(documents.__getitem__, rows.tolist()))

    def select_values(column: Any) -> Any:
        if isinstance(column, list):
            return list(map(column.__getitem__, rows.tolist()))
        if isinstance(column, TextColumn | LabelColumn):
            return column.select_rows(rows)
        return None if column is None else column[rows]

    columns = documents.texts, documents.labels, documents.weights, documents.times
    return DocumentColumns(*map(select_values, (*columns, documents.ids, documents.is_late)))


def concatenate_documents(parts: Sequence[Sequence[Document]]) -> Sequence[Document]:
    """Concatenate decoded documents, none of which is a late label."""
    import pyarrow as pa

    parts = list(filter(None, parts))
    if len(parts) == 1:
        return parts[0]
    has_columns = any(isinstance(part, DocumentColumns) for part in parts)
    batches = list(filter(None, map(convert_to_columns, parts))) if has_columns else []
    if not batches or len(batches) < len(parts):
        return list(itertools.chain.from_iterable(parts))

    def concatenate_floats(get_column: Callable[[DocumentColumns], Any], default: float) -> Any:
        columns = list(map(get_column, batches))
        if all(column is None for column in columns):
            return None
        pairs = zip(columns, map(len, batches), strict=True)
        return np.concatenate([np.full(n, default) if each is None else each for each, n in pairs])

    values, indices, ids = list[Any](), [], None
    for batch in batches:
        indices.append(batch.labels.indices + len(values))
        values += batch.labels.values
    if any(batch.ids for batch in batches):
        ids = [id for batch in batches for id in batch.ids or [None] * len(batch)]
    texts = pa.concat_arrays([chunk for batch in batches for chunk in batch.texts.array.chunks])
    return DocumentColumns(
        TextColumn(pa.chunked_array([texts]), np.concatenate([b.texts.sizes for b in batches])),
        LabelColumn(values, np.concatenate(indices)),
        concatenate_floats(lambda batch: batch.weights, 1.0),
        concatenate_floats(lambda batch: batch.times, np.nan),
        ids,
    )


def convert_to_columns(documents: Sequence[Document]) -> DocumentColumns | None:
    """Return ``None`` if there is no document, a correction, or a content that is not UTF-8."""
    if isinstance(documents, DocumentColumns):
        return documents
    if any(d.previous_label is not None or d.previous_content is not None for d in documents):
        return None
    contents: list[Any] = [document.content for document in documents]
    try:
        texts = to_text_column(pack_bytes(list(map(str.encode, contents))), is_validated=True)
    except TypeError, UnicodeEncodeError:
        return None
    if texts is None:
        return None
    ids = [document.id for document in documents]
    return DocumentColumns(
        texts,
        encode_labels([document.label for document in documents]),
        np.array([document.weight for document in documents], float),
        np.array([document.time for document in documents], float),
        ids if any(ids) else None,
    )


def encode_labels(labels: Sequence[Any]) -> LabelColumn:
    keys = list(map(repr, labels))  # The labels 1, 1.0 and True are equal.
    values = dict(zip(keys, labels, strict=True))
    indices = dict(zip(values, itertools.count()))
    return LabelColumn(list(values.values()), np.array([indices[key] for key in keys], np.int64))
