import io

import pytest

from streamsel.cli import spooling
from streamsel.documents import Document

# Sorted by label, with a correction after every hundredth document.
DOCUMENTS = [
    Document(f"text {n}", n // 2500, previous_label=0 if n % 100 == 99 else None)
    for n in range(5000)
]


@pytest.mark.parametrize("max_size", [100_000, 2**25], ids=["on disk", "in memory"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_iter_documents(monkeypatch, max_size, shuffle):
    monkeypatch.setattr(spooling, "_MAX_BUFFERED_SIZE", max_size)
    spool = spooling.DocumentSpool(file := io.BytesIO(), shuffle)
    spool.add_documents(DOCUMENTS)
    assert bool(file.tell()) == (max_size == 100_000)
    documents = list(spool.iter_documents())
    assert sorted(documents, key=lambda document: int(document.content[5:])) == DOCUMENTS
    if shuffle:
        assert documents[-50:] == DOCUMENTS[99::100]
        assert 80 < sum(document.label for document in documents[:200]) < 120
    else:
        assert documents == DOCUMENTS
