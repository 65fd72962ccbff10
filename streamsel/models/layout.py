"""The records in the arrays of a linear model."""

from typing import Any

import numpy as np


def _create_dtype(fields: str) -> np.dtype[Any]:
    return np.dtype([tuple(field.split(":")) for field in fields.split()], align=True)


#: A term. It has ``size`` `Cells` from ``start`` on. ``importance`` is the squared feature
#: weight, computed from ``scale`` and the counts when ``count`` was ``refreshed_count``.
ROW = _create_dtype(
    "count:f8 importance:f4 refreshed_count:f4 scale:f4 start:u4 size:u2 capacity:u2"
)
#: A class. ``mass`` sums its cells' counts. ``bias`` is the SVM's, and ``offset`` is added to the
#: logit. ``cusum`` tests the documents that are predicted as this class for excess errors, and was
#: last 0 at training document ``cusum_start``.
CLASS = _create_dtype(
    "count:f8 mass:f8 bias:f8 offset:f8 documents:f8 trained:f8 cusum:f8 cusum_start:i8"
)
#: A document in the replay buffer. Its entries are the dual variables of its labels, those of
#: `N_NEGATIVES` other classes, and its terms. ``norm`` is its length at the last update, and
#: ``key`` a hash of its content. A reverted document has weight 0. The other fields describe the
#: prediction that preceded it.
DOCUMENT = _create_dtype(
    "start:i8 n_labels:i4 n_terms:i4 weight:f8 norm:f8 key:u4 confidence:f4 is_error:? is_biased:?"
)
#: A class and its dual variable, or a term and its frequency.
ENTRY = _create_dtype("id:i4 value:f4")
#: The scalars of a model, as an array of one record that kernels update in place.
SCALARS = _create_dtype(
    # Settings.
    "is_multi_label:? prior_power:f8 max_entries:i8 "
    # Documents: counted; trained on by now, at the last lossy change and when this was copied.
    "age:i8 trained:i8 origin:i8 copied_at:i8 refresh_at:i8 "
    # The current run of one label.
    "run_label:i8 run_surprisal:f8 run_entries:i8 "
    # Averages over the recent blocks of predictions, and sums over the current block.
    "n_blocks:f8 mean_confidence:f8 error_rate:f8 "
    "block_size:i8 block_errors:f8 block_confidence:f8 "
    # The error tests over all classes.
    "cusum:f8 cusum_start:i8 next_test:i8 bias_cusum:f8 "
    # The size of a dense row, the used lengths of the arrays, and the state of an interrupted
    # kernel call. Not stored.
    "width:i8 n_cells:i8 n_pairs:i8 n_documents:i8 n_entries:i8 pending_steps:i8 required_cells:i8"
)

#: The most classes, other than its own, that a document is a support vector of.
N_NEGATIVES = 8
