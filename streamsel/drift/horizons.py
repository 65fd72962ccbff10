"""The counts that each horizon of ``half_life="auto"`` leaves out.

A horizon is the stream from some document on. Horizon 0 is the whole stream. Every later one has a
discount, which is nearly all of the counts from before its start. The count table holds the
long-run counts minus the discount of the active horizon, so readers need not know of horizons,
and any switch can be undone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Floats, Ints, restore_array
from streamsel._numba.compilation import compile_inline
from streamsel.counting.count_table import CountTable, DocumentEntries, RetainedEntries

_STATE_KEYS = (
    "term_weights", "term_values", "cell_weights", "cell_values", "class_weights", "class_lengths",
    "totals",
)  # fmt: skip


class Discounts(NamedTuple):
    """One array per column of `CountTable.get_sums`, with row ``h - 1`` for horizon ``h``.

    Terms, cells and classes that are newer than the last horizon have no discount, and no entry.
    """

    term_weights: Floats = np.zeros((0, 0))
    term_values: Floats = np.zeros((0, 0))
    cell_weights: Floats = np.zeros((0, 0))
    cell_values: Floats = np.zeros((0, 0))
    class_weights: Floats = np.zeros((0, 0))
    class_lengths: Floats = np.zeros((0, 0))
    totals: Floats = np.zeros((0, 0))

    def append_horizon(self, counts: CountTable, active: int, retained_share: float) -> Discounts:
        """Add a horizon that starts now, and retains ``retained_share`` of the earlier counts."""
        extended = []
        for sums, discounts in zip(counts.get_sums(), self, strict=True):
            rows = np.zeros((len(discounts) + 1, len(sums)))
            rows[:-1, : discounts.shape[1]] = discounts
            rows[-1] = (sums + rows[active - 1]) * (1 - retained_share)
            extended.append(rows)
        extended[-1][-1, 1] *= 1 + retained_share  # This total is a sum of squared factors.
        return Discounts(*extended)

    def remove_horizon(self, horizon: int) -> Discounts:
        if len(self.totals) == 1:
            return Discounts()
        return Discounts(*(np.delete(discounts, horizon - 1, axis=0) for discounts in self))

    def switch_horizon(self, counts: CountTable, old: int, new: int) -> None:
        """Change the table's counts from those of horizon ``old`` to those of ``new``."""
        for all_sums, discounts in zip(counts.get_sums(), self, strict=True):
            sums = all_sums[: discounts.shape[1]]
            if old:
                sums += discounts[old - 1]
            if new:
                # A revert can have taken the long-run count below the discount.
                sums -= np.minimum(discounts[new - 1], sums, out=discounts[new - 1])

    def restore_document(
        self, counts: CountTable, active: int, entries: DocumentEntries, weight: float
    ) -> None:
        """Move a document from the discount to the table, if only their sum can contain it."""
        ids, values, class_ids, cells, has_unknown_terms = entries
        cells, cell_values = cells.ravel(), np.tile(values, len(class_ids))
        indices = (ids, ids, cells, cells, class_ids, class_ids, np.arange(3))
        amounts: tuple[Any, ...] = (
            1.0,
            values,
            1.0,
            cell_values,
            1.0,
            len(ids),
            np.array([1.0, 1.0, len(ids)]),
        )
        in_table = np.append(counts.cells["weight"][cells], counts.class_totals[class_ids])
        discounted = np.append(
            _take_discounts(self.cell_weights[active - 1], cells),
            _take_discounts(self.class_weights[active - 1], class_ids),
        )
        minimum = weight * (1 - 1e-9)
        is_counted = not has_unknown_terms and (in_table + discounted >= minimum).all()
        if (in_table >= minimum).all() or not (is_counted or counts.evictions):
            return
        for sums, discounts, index, amount in zip(
            counts.get_sums(), self, indices, amounts, strict=True
        ):
            moved = np.minimum(_take_discounts(discounts[active - 1], index), weight * amount)
            index, moved = index[moved > 0], moved[moved > 0]
            sums[index] += moved
            discounts[active - 1 :, index] = np.maximum(discounts[active - 1 :, index] - moved, 0)

    def select_entries(self, retained: RetainedEntries) -> Discounts:
        terms, cells, classes = retained
        masks = (terms, terms, cells, cells, classes, classes, np.ones(3, np.bool_))
        return Discounts(
            *(
                discounts.compress(mask[: discounts.shape[1]], axis=1)
                for discounts, mask in zip(self, masks, strict=True)
            )
        )

    def to_state(self) -> dict[str, Any]:
        return {key: array.copy() for key, array in zip(_STATE_KEYS, self, strict=True)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], counts: CountTable, n_rows: int) -> Discounts:
        arrays = []
        for key, sums in zip(_STATE_KEYS, counts.get_sums(), strict=True):
            shape = (n_rows, min(state[key].shape[-1], len(sums)))
            arrays.append(restore_array(state[key], np.empty(shape)))
        return cls(*arrays)


def _take_discounts(row: Floats, indices: Ints) -> Floats:
    discounts = np.zeros(len(indices))
    discounts[indices < len(row)] = row[indices[indices < len(row)]]
    return discounts


@compile_inline
def get_discount(discounts: Floats, horizon: int, index: int) -> float:
    """Return an entry of one of the `Discounts` arrays, or 0 if there is none."""
    return discounts[horizon - 1, index] if horizon and 0 <= index < discounts.shape[1] else 0.0
