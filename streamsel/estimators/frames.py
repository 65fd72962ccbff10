"""Convert mini-batches: lists, and pandas, polars or Arrow columns and frames."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from streamsel._numba.arrays import Array, renumber_ids
from streamsel.counting.classes import LabelColumn
from streamsel.documents import Term
from streamsel.text.column import TextColumn
from streamsel.text.sparse_rows import SparseRows

# Fewer texts are faster one at a time.
_MIN_BATCH_SIZE = 32
_MIN_ENCODED_LABELS = 1000


def _is_frame(X: Any) -> bool:
    return not isinstance(X, list | tuple) and isinstance(_wrap_native(X), nw.DataFrame)


def _wrap_native(X: Any) -> Any:
    return nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)


def as_list(name: str, values: Any) -> Sequence[Any]:
    """Return a column as Python values of its own types, with ``None`` where one is missing."""
    if isinstance(values, list | tuple | LabelColumn):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list or a column, not {type(values).__name__}")
    if nw.dependencies.is_pandas_series(values) and values.hasnans:
        values = values.astype(object).where(values.notna(), None)
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        return list(values)
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            return getattr(values, method)()  # type: ignore[no-any-return]
    return list(values)


def extract_documents(X: Any, on: str | None = None) -> Sequence[Any]:
    """Return a batch's documents: a column's items, or a frame's rows as feature dicts.

    With ``on``, a frame has text and metadata, and its rows keep all their values.
    """
    if isinstance(X, TextColumn):
        return X
    if not _is_frame(X):
        return _as_text_column(X) or as_list("X", X)
    frame = _wrap_native(X)
    if on is not None:
        return list(frame.iter_rows(named=True))
    if _is_text_column(frame):
        return extract_documents(frame[:, 0].to_native())
    rows, columns, values = _find_nonzero_cells(frame)
    order = rows.argsort(kind="stable")
    names = np.fromiter(frame.columns, object, frame.shape[1])
    cells = zip(names[columns[order]].tolist(), values[order].tolist(), strict=True)
    sizes = np.bincount(rows, minlength=len(frame)).tolist()
    return [dict(itertools.islice(cells, size)) for size in sizes]


def extract_labels(y: Any) -> Sequence[Any]:
    """Like `as_list`, but with one object for each distinct label of a long column of strings."""
    array = _to_arrow_strings(y) if isinstance(y, Sized) and len(y) >= _MIN_ENCODED_LABELS else None
    if array is None:
        return as_list("y", y)
    encoded = array.cast("large_string").combine_chunks().dictionary_encode("encode")
    return LabelColumn(
        encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.int64)
    )


def _as_text_column(X: Any) -> TextColumn | None:
    array = _to_arrow_strings(X)
    return None if array is None else TextColumn.from_arrow(array)


def _to_arrow_strings(column: Any) -> Any:
    """Return a column of strings that has Arrow's layout as a chunked array, or else ``None``."""
    if (
        nw.dependencies.is_pandas_series(column)
        and getattr(column.dtype, "storage", None) != "pyarrow"
    ):
        return None
    if not (hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__")):
        return None
    import pyarrow as pa

    series = _wrap_native(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
    is_text = isinstance(series, nw.Series) and series.dtype == nw.String
    return pa.chunked_array(series.to_native()) if is_text else None


def _is_text_column(frame: nw.DataFrame[Any]) -> bool:
    return frame.shape[1] == 1 and frame[:, 0].dtype == nw.String


def _find_nonzero_cells(frame: nw.DataFrame[Any]) -> tuple[Array, Array, Array]:
    native = frame.to_native()
    if frame.shape[1] and hasattr(native, "sparse"):
        cells = native.sparse.to_coo()
        return cells.row, cells.col, cells.data
    from river.utils.dataframe import to_numpy

    try:
        dense = to_numpy(frame).reshape(frame.shape)
    except (TypeError, ValueError) as error:
        raise TypeError(f"X must be a frame of numbers, or one column of text ({error})") from None
    rows, columns = dense.nonzero()
    return rows, columns, dense[rows, columns]


def create_column_like(X: Any, values: list[Any]) -> Any:
    """Return one value for each document: a column of a batch's library, or else the list."""
    from river.utils.dataframe import to_native_series

    template = _wrap_frame_or_series(X)
    return values if template is None else to_native_series(values, name=None, like=template)


def create_frame_like(X: Any, values: Array, names: Sequence[Any]) -> Any:
    """Return one row for each document: a frame of a batch's library, or else a list of dicts."""
    from river.utils.dataframe import to_native_frame

    if (template := _wrap_frame_or_series(X)) is None:
        return [dict(zip(names, row, strict=True)) for row in values.tolist()]
    return to_native_frame(values, columns=names, like=template)


def _wrap_frame_or_series(X: Any) -> Any:
    """Return a batch as Narwhals wraps it, or ``None`` if it belongs to no frame library."""
    template = None if isinstance(X, list | tuple) else _wrap_native(X)
    return template if isinstance(template, nw.DataFrame | nw.Series) else None


def transform_batch(
    X: Any,
    transform: Callable[[Any], dict[Term, Any]],
    count_texts: Callable[[Sequence[str]], SparseRows] | None,
    fallback_term: Term | None = None,
    on: str | None = None,
) -> Any:
    """Filter a batch. A list gives a list of dicts, and anything else a frame of its library.

    ``count_texts`` is ``transform`` for many texts. River's classifiers fail on a frame with no
    columns, so an empty result gets one column of zeros, named ``fallback_term``.
    """
    template = _wrap_frame_or_series(X)
    if on is None and isinstance(template, nw.DataFrame) and not _is_text_column(template):
        selected = transform(dict.fromkeys(template.columns, 1))
        if columns := [index for index, name in enumerate(template.columns) if name in selected]:
            return template[:, columns].to_native()
        return _create_sparse_frame(
            SparseRows.from_dicts([{}] * len(template)), template, fallback_term
        )
    documents = as_list("X", X) if template is None else extract_documents(X, on)
    is_text = isinstance(documents, TextColumn) or set(map(type, documents)) == {str}
    if count_texts and is_text and len(documents) >= _MIN_BATCH_SIZE:
        rows = count_texts(documents)
    elif template is None:
        return list(map(transform, documents))
    else:
        rows = SparseRows.from_dicts(list(map(transform, documents)))
    return (
        rows.to_dicts() if template is None else _create_sparse_frame(rows, template, fallback_term)
    )


def _create_sparse_frame(rows: SparseRows, template: Any, fallback_term: Term | None) -> Any:
    """Return a frame with a column for each term that occurs, in order of first occurrence."""
    from river.utils.dataframe import sparse_to_native_frame
    from scipy import sparse

    used, columns = renumber_ids(rows.columns, len(rows.terms))
    names = [rows.terms[index] for index in used.tolist()]
    names = names or [fallback_term] * (fallback_term is not None)
    shape = len(rows.indptr) - 1, len(names)
    matrix = sparse.csr_matrix((rows.values, columns, rows.indptr), shape=shape)
    return sparse_to_native_frame(matrix, columns=names, like=template)
