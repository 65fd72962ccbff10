"""The base class of the estimators."""

import copy
from typing import Any, Self

from river import base

from streamsel.serialization.legacy_pickle import load_legacy_estimator


class StatefulEstimator(base.Base):
    """An estimator that is copied and pickled through ``to_state`` and ``from_state``.

    A subclass defines those two methods, and a ``__reduce__`` that calls ``reduce_to_state``.
    """

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return an untrained copy or, with ``include_attributes``, a trained one."""
        if not include_attributes:
            return super().clone(new_params)
        # River would copy the attributes one by one, which breaks the references among them.
        trained = copy.deepcopy(self)
        if new_params:
            untrained = super().clone(new_params)
            for name in new_params:
                setattr(trained, name, getattr(untrained, name))
        return trained

    def __setstate__(self, state: Any) -> None:
        if not vars(self):  # A format-1 pickle creates an empty instance, and passes all its state.
            instance, state = load_legacy_estimator(type(self), state)
            vars(self).update(vars(instance))
        for name, value in state.items():
            setattr(self, name, value)
