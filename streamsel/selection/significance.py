"""P-values for the hypothesis that a term is independent of every class."""

import math

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.selection.tables import Tables, complete_table

# Fisher's test applies below this expected count. The usual 5 is too low for corrected levels.
_MIN_EXPECTED_COUNT = 25.0


def compute_p_values(t: Tables, effective_size: float, document_counts: Floats) -> Floats:
    """Return each term's smallest p-value over the classes, times the number of classes tested.

    Tables are scaled to the effective sample size, though never so far that a term counts for
    more than its ``document_counts``.
    """
    is_tested = t.is_nonconstant(t.class_totals)
    smallest = np.ones(len(t.df))
    if not is_tested.any():
        return smallest
    scale = np.minimum(effective_size / t.total, document_counts / np.maximum(t.df, 1e-300))

    def update_smallest(rows: Array, a: Floats, sizes: Floats) -> None:
        a, b, c, d = (cell * scale[rows] for cell in complete_table(a, t.df[rows], sizes, t.total))
        p = np.ones(len(rows))
        _compute_two_sided_p(a, b, c, d, t.is_nonconstant(sizes) & t.is_nonconstant(t.df[rows]), p)
        np.minimum.at(smallest, rows, p)

    update_smallest(t.rows, t.a, t.class_totals[t.columns])
    # Of the classes that lack the term, the largest has the smallest p-value.
    update_smallest(
        np.arange(len(t.df)), np.zeros(len(t.df)), t.max_absent_classes(t.class_totals * is_tested)
    )
    is_complementary = is_tested.sum() == 2 and not t.multi_label
    return np.minimum(smallest * (1 if is_complementary else is_tested.sum()), 1.0)


def find_discoveries(p: Floats, rate: float) -> Array:
    """Return a mask of the p-values that pass the Benjamini-Hochberg procedure at ``rate``."""
    from scipy.stats import false_discovery_control  # Slow to import, and only fdr needs it.

    return np.asarray(false_discovery_control(p) <= rate)


@compile_inline
def _compute_log_binomial(successes: float, failures: float) -> float:
    return (
        math.lgamma(successes + failures + 1)
        - math.lgamma(successes + 1)
        - math.lgamma(failures + 1)
    )


@compile_kernel
def _compute_two_sided_p(
    a: Floats, b: Floats, c: Floats, d: Floats, tested: Array, out: Floats
) -> None:
    """Use the chi-square tail, or twice Fisher's exact one where an expected cell is small."""
    for cell in range(len(a)):
        if not tested[cell]:
            continue
        w, x, y, z = a[cell], b[cell], c[cell], d[cell]
        if w * z < x * y:
            w, x, y, z = x, w, z, y
        n = w + x + y + z
        if min(w + x, y + z) * min(w + y, x + z) >= _MIN_EXPECTED_COUNT * n:
            phi = (w * z - x * y) / math.sqrt((w + x) * (y + z) * (w + y) * (x + z))
            out[cell] = math.erfc(phi * math.sqrt(n / 2))
            continue
        term = tail = math.exp(
            _compute_log_binomial(w, x)
            + _compute_log_binomial(y, z)
            - _compute_log_binomial(w + y, x + z)
        )
        while x > 0 and y > 0 and term > 1e-14 * tail:
            term *= x * y / ((w + 1) * (z + 1))
            tail += term
            w, x, y, z = w + 1, x - 1, y - 1, z + 1
        out[cell] = min(2 * tail, 1.0)
