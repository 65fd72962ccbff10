"""From decoded records to learned documents and dead letters."""

import collections
from collections.abc import Iterator, Sequence
from typing import Protocol

from streamsel.documents import Document
from streamsel.runtime.decoding import DecodedRecords, Reject
from streamsel.runtime.rejects import RejectReporter, Rejects

#: The causes of rejects that the services add to the decoder's.
SERVICE_REJECT_CAUSES = ("too_many_terms", "excess_weight", "refused", "crashed")


class Learner(Protocol):
    def learn_documents(self, documents: Sequence[Document], /) -> None:
        """Learn all of the documents, or none if it raises ``ValueError``."""


def learn_records(decoded: DecodedRecords, learner: Learner, reporter: RejectReporter) -> Rejects:
    """Give the documents to ``learner``, and report all rejected records."""
    rejects = Rejects([], collections.Counter())
    for reject in (*decoded.rejects, *_learn_documents(decoded, learner)):
        reporter.add_reject(rejects, *reject)
    return rejects


def _learn_documents(decoded: DecodedRecords, learner: Learner) -> Iterator[Reject]:
    try:
        learner.learn_documents(decoded.documents)
    except ValueError:
        # Nothing was learned. Retry one by one, to isolate the invalid documents.
        for record, document in zip(decoded.origins, decoded.documents, strict=True):
            try:
                learner.learn_documents([document])
            except ValueError as refusal:
                yield Reject(record, "refused", str(refusal))
