"""Streaming feature selection for online text classification."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from streamsel.serialization.legacy_modules import LegacyModuleFinder

if TYPE_CHECKING:
    from streamsel.estimators.classifier import Classifier
    from streamsel.estimators.follower import Follower
    from streamsel.estimators.model_follower import ModelFollower
    from streamsel.estimators.monitor import DriftMonitor
    from streamsel.estimators.multilabel import MultiLabelClassifier
    from streamsel.estimators.pruned import Pruned
    from streamsel.estimators.selector import Selector
    from streamsel.estimators.tokenizer import Tokenizer
    from streamsel.runtime.joiner import LabelJoiner
    from streamsel.selection.vocabulary import Vocabulary
    from streamsel.services.selector import Service
    from streamsel.services.worker import Worker

__all__ = [
    "Classifier",
    "DriftMonitor",
    "Follower",
    "LabelJoiner",
    "ModelFollower",
    "MultiLabelClassifier",
    "Pruned",
    "Selector",
    "Service",
    "Tokenizer",
    "Vocabulary",
    "Worker",
]

# Imported on first use, so that the command line starts without NumPy and Numba.
_MODULES = {
    "Classifier": "estimators.classifier",
    "DriftMonitor": "estimators.monitor",
    "Follower": "estimators.follower",
    "LabelJoiner": "runtime.joiner",
    "MultiLabelClassifier": "estimators.multilabel",
    "ModelFollower": "estimators.model_follower",
    "Pruned": "estimators.pruned",
    "Selector": "estimators.selector",
    "Service": "services.selector",
    "Tokenizer": "estimators.tokenizer",
    "Vocabulary": "selection.vocabulary",
    "Worker": "services.worker",
}

sys.meta_path.append(LegacyModuleFinder())


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamsel' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"streamsel.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
