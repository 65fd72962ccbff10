"""`streamsel train`."""

import dataclasses
import itertools
import logging
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from streamsel.cli.evaluate import has_label_set, uses_recommended_features
from streamsel.cli.options import ExplicitSettings, SettingOverrides, UsageError
from streamsel.cli.source import DocumentFile, get_time_policy, read_column_batches
from streamsel.cli.spooling import DocumentSpool
from streamsel.files.settings import FileSettings
from streamsel.settings import Settings, declare_setting
from streamsel.text.settings import TokenSettings

log = logging.getLogger(__name__)

_BATCH_SIZE = 8192


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    class_weight: Literal["balanced"] | None = declare_setting(
        None, "With balanced, favour rare classes."
    )
    shuffle: bool | None = declare_setting(
        None, "Whether to learn in a seeded random order; by default, unless --half-life is set."
    )


def run_command(
    file: DocumentFile,
    save: Annotated[
        Path, typer.Option(metavar="MODEL", dir_okay=False, help="The file to write the model to.")
    ],
    training: TrainingSettings,
    settings: Annotated[Settings, SettingOverrides(defaults={"half_life": None})],
    tokens: TokenSettings,
    file_settings: FileSettings,
    explicit: ExplicitSettings,
) -> None:
    """Train a classifier on a file, for `predict --model` or Classifier.load.

    The features are chosen as by `evaluate`. A large file is shuffled in a temporary file beside
    MODEL.
    """
    if not save.parent.is_dir():
        raise UsageError(f"--save: there is no directory {save.parent}")
    if save.exists() and Path(file).exists() and save.samefile(file):
        raise UsageError(f"--save would overwrite the input file {file}")
    from streamsel.estimators.classifier_factory import create_classifier
    from streamsel.estimators.selector import Selector

    batches = read_column_batches(file, file_settings, get_time_policy(settings), need_labels=True)
    selector = Selector.from_settings(settings, tokens)
    shuffle = settings.half_life is None if training.shuffle is None else training.shuffle
    with tempfile.TemporaryFile(dir=save.parent) as temporary_file:
        # Files are often sorted by label, and an online model would favour the last one.
        spool, is_multi_label = DocumentSpool(temporary_file, shuffle), False
        for documents in map(list, batches):
            spool.add_documents(documents)
            is_multi_label = is_multi_label or any(map(has_label_set, documents))
        is_recommended = uses_recommended_features(tokens, explicit)
        classifier = create_classifier(
            selector, is_recommended, is_multi_label, training.class_weight
        )
        for batch in itertools.batched(spool.iter_documents(), _BATCH_SIZE, strict=False):
            classifier.evaluate_documents(batch)
    if len(selector.classes) < 2:
        raise ValueError(f"{file} has fewer than two classes, so there is nothing to predict")
    classifier.save(save)
    summary = f"{selector.documents:,} documents of {len(selector.classes):,} classes"
    log.info("saved a %s of %s to %s", type(classifier).__name__, summary, save)
