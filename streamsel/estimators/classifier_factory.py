"""Creating and loading either kind of classifier, for the commands and the services."""

from collections.abc import Container
from typing import Any, Literal

from streamsel.errors import SettingError
from streamsel.estimators.classifier import Classifier
from streamsel.estimators.classifier_base import Features
from streamsel.estimators.multilabel import MultiLabelClassifier
from streamsel.estimators.selector import Selector
from streamsel.serialization import archive
from streamsel.text.settings import TokenSettings

type AnyClassifier = Classifier | MultiLabelClassifier

# The recommended features respect `mask`, `stop_words` and `split`, so those do not replace them.
_FEATURE_SETTINGS = ("ngrams", "char_ngrams", "punctuation")


def wants_recommended_features(tokens: TokenSettings, explicit_names: Container[str]) -> bool:
    """Return whether the settings leave the choice of features to the classifier."""
    defaults = TokenSettings()
    return not any(
        name in explicit_names or getattr(tokens, name) != getattr(defaults, name)
        for name in _FEATURE_SETTINGS
    )


def create_classifier(
    selector: Selector,
    use_recommended_features: bool,
    multi_label: bool = False,
    class_weight: Literal["balanced"] | None = None,
) -> AnyClassifier:
    """Return a classifier that trains ``selector``."""
    features: Features = "recommended" if use_recommended_features else "selected"
    if not multi_label:
        return Classifier(selector, features=features, class_weight=class_weight)
    if class_weight is not None:
        raise SettingError("class_weight", "unset for multi-label documents", class_weight)
    return MultiLabelClassifier(selector, features=features)


def load_classifier(data: bytes, **overrides: Any) -> AnyClassifier:
    """Open what ``export`` or ``save`` of either class wrote, with ``overrides`` as in ``load``."""
    state = archive.unpack_archive("model", data)
    cls = MultiLabelClassifier if "multi_label_classifier" in state else Classifier
    return cls.from_archive(state, **overrides)
