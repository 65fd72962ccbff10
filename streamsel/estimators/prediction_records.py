"""The predictions of a batch of documents, as `streamsel predict` writes them."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec

from streamsel.counting.document_columns import DocumentColumns, split_documents
from streamsel.documents import Document
from streamsel.estimators.model_follower import ServedModel
from streamsel.estimators.predictions import predict_columns


class PredictionRecord(msgspec.Struct, gc=False):
    """The field names are the keys of the JSON."""

    id: str
    label: Any
    probability: Any
    model_version: int


def predict_documents(
    model: ServedModel, documents: Sequence[Document], default_ids: Iterable[str] = ()
) -> list[PredictionRecord]:
    """Predict ``documents``. With ``default_ids``, a document need not have an id."""
    ids: Any = (
        documents.ids if isinstance(documents, DocumentColumns) else [d.id for d in documents]
    )
    if default_ids:
        pairs = zip(ids or repeat(None), default_ids, strict=False)
        ids = [own or default for own, default in pairs]
    labels, probabilities = predict_columns(model, split_documents(documents)[0])
    return list(map(PredictionRecord, ids, labels, probabilities, repeat(model.version)))
