"""``streamsel evaluate``: test-then-train error of the recommended model on a file."""

import dataclasses
import importlib.util
import itertools
import pickle
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamsel.cli.options import ExplicitSettings, SettingOverrides, UsageError
from streamsel.cli.source import DocumentFile, get_time_policy, read_column_batches
from streamsel.cli.tables import print_csv, print_table
from streamsel.cli.terminal import print_json
from streamsel.documents import Document
from streamsel.files.settings import FileSettings
from streamsel.settings import (
    Settings,
    Span,
    declare_setting,
    get_function_name,
    parse_span,
    require_count,
)
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.estimators.evaluation import Trial

_BASELINE = "River MultinomialNB"
_PLOT_FORMATS = (".png", ".svg", ".pdf")
# A file is multi-label if one of this many first documents has no or several labels.
_SAMPLE_SIZE = 10_000
_MAX_CLASS_ROWS = 100
_CLASS_METRICS = ("precision", "recall", "f1")


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    k: Sequence[int] | None = declare_setting(
        None, "Use only this many selected terms, instead of the recommended features."
    )
    delay: Span | None = declare_setting(
        None, "The delay of each label: documents (500docs) or event time (6h)."
    )
    multi_label: bool = declare_setting(
        False, "Use MultiLabelClassifier, even if the first documents have one label each."
    )
    class_weight: Literal["balanced"] | None = declare_setting(
        None, "With balanced, favour rare classes."
    )

    def __post_init__(self) -> None:
        for k in self.k or ():
            require_count("k", k)
        if self.delay is not None:
            parse_span("delay", self.delay)


def run_command(
    file: DocumentFile,
    evaluation: EvaluationSettings,
    settings: Annotated[Settings, SettingOverrides(hide=["k"])],
    tokens: TokenSettings,
    reading: FileSettings,
    explicit: ExplicitSettings,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Also run River's naive Bayes on all terms.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", dir_okay=False, help="Draw error over time, as .png, .svg or .pdf."
        ),
    ] = None,
    output: Annotated[Literal["table", "json", "csv"], typer.Option("--format")] = "table",
) -> None:
    """Predict each document of a file, then learn it, and report the error.

    A selection setting, --ngrams, --char-ngrams or --punctuation replaces the recommended features
    with the selected terms. Each -k and each --score given makes one more model.
    """
    if plot:
        _check_plot(plot)
    from streamsel.estimators.evaluation import run_trials

    delay = parse_span("delay", evaluation.delay) if evaluation.delay else None
    is_recommended = uses_recommended_features(tokens, explicit)
    times = get_time_policy(settings, isinstance(delay, timedelta))
    batches = read_column_batches(file, reading, times, True, tokens)
    sample: list[Sequence[Document]] = []
    while sum(map(len, sample)) < _SAMPLE_SIZE and (batch := next(batches, None)) is not None:
        sample.append(batch)
    if any(map(has_label_set, itertools.islice(itertools.chain(*sample), _SAMPLE_SIZE))):
        evaluation = dataclasses.replace(evaluation, multi_label=True)
    trials = _create_trials(evaluation, settings, tokens, is_recommended)
    if baseline and evaluation.multi_label:
        raise UsageError("--baseline takes one label for each document, and these are multi-label")
    if baseline:
        trials.append(_create_baseline())
    run_trials(trials, itertools.chain(sample, batches), delay)
    if not all(trial.scored for trial in trials):
        raise ValueError(
            f"no label came before the last of the {trials[0].documents:,} labelled documents, "
            "so there is no prediction to score"
        )

    results = [
        {"model": trial.name, **trial.get_metrics(), **_measure_size(trial)} for trial in trials
    ]
    if output == "json":
        models = [
            {**result, "classes": trial.get_class_metrics(), "curve": trial.get_error_curve()}
            for result, trial in zip(results, trials, strict=True)
        ]
        print_json({"format": 1, **results[0], "classes": models[0]["classes"], "models": models})
    elif output == "csv":
        print_csv(list(results[0]), [list(result.values()) for result in results])
    else:
        _print_classes(trials[0])
        _print_results(results, evaluation.multi_label)
    if plot:
        _plot_errors(trials, plot)


def uses_recommended_features(tokens: TokenSettings, explicit: ExplicitSettings) -> bool:
    """Return whether the user has set no selection setting and no kind of feature."""
    from streamsel.estimators.classifier_factory import wants_recommended_features

    has_selection = any(field.name in explicit for field in dataclasses.fields(Settings))
    return not has_selection and wants_recommended_features(tokens, explicit)


def has_label_set(document: Document) -> bool:
    return isinstance(document.label, tuple | list) and len(document.label) != 1


def _create_trials(
    evaluation: EvaluationSettings, settings: Settings, tokens: TokenSettings, is_recommended: bool
) -> list[Trial]:
    from streamsel.estimators.classifier_factory import create_classifier
    from streamsel.estimators.evaluation import Trial
    from streamsel.estimators.selector import Selector

    scores: Any = settings.score if isinstance(settings.score, tuple) else [settings.score]
    sizes: Sequence[int | None] = evaluation.k or [None]
    trials = []
    for score, k in dict.fromkeys(itertools.product(scores, sizes)):
        selector = Selector.from_settings(dataclasses.replace(settings, score=score, k=k), tokens)
        model = create_classifier(
            selector, is_recommended, evaluation.multi_label, evaluation.class_weight
        )
        # Load the kernels first, so that this is not timed as part of the first trial.
        model.clone().learn_many(["é a b", "a c"] * 20, ["x", "y"] * 20)
        name = score if isinstance(score, str) else get_function_name(score)
        name = "recommended" if is_recommended else name
        trials.append(Trial(f"{name}, k={k}" if k else name, model))
    return trials


def _create_baseline() -> Trial:
    from streamsel.estimators.baseline import create_baseline_model
    from streamsel.estimators.evaluation import Trial

    return Trial(_BASELINE, create_baseline_model())


def _measure_size(trial: Trial) -> dict[str, int]:
    """Count the terms that predictions use, and the bytes of the model and selector, pickled."""
    total_bytes = len(pickle.dumps(trial.model))
    if trial.name == _BASELINE:
        return {"terms": trial.model[-1].n_terms, "model_bytes": total_bytes, "selector_bytes": 0}
    selector_bytes = len(pickle.dumps(trial.model.selector))
    return {
        "terms": trial.model.n_terms,
        "model_bytes": total_bytes - selector_bytes,
        "selector_bytes": selector_bytes,
    }


def _print_classes(trial: Trial) -> None:
    classes = trial.get_class_metrics()
    rows = (
        (row["label"], row["documents"], *(round(100 * row[key], 2) for key in _CLASS_METRICS))
        for row in classes[:_MAX_CLASS_ROWS]
    )
    title = f"{trial.name}: {min(len(classes), _MAX_CLASS_ROWS)} of {len(classes):,} classes"
    print_table(["class", "documents", "precision %", "recall %", "F1 %"], rows, title)


def _print_results(results: Sequence[dict[str, Any]], is_multi_label: bool) -> None:
    micro = ["micro-F1 %"] * is_multi_label
    columns = ["model", "error %", *micro, "macro-F1 %", "log loss", "terms", "model kB"]
    rows = (
        (
            r["model"],
            round(100 * r["error"], 2),
            *[round(100 * r["micro_f1"], 2)] * is_multi_label,
            round(100 * r["macro_f1"], 2),
            round(r["log_loss"], 3),
            r["terms"],
            round(r["model_bytes"] / 1000),
            round(r["selector_bytes"] / 1000),
            round(r["documents_per_second"]),
        )
        for r in results
    )
    title = f"{results[0]['documents']:,} documents, each predicted before it was learned"
    print_table([*columns, "selector kB", "documents/s"], rows, title)


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise UsageError(f"--plot takes a file name that ends in {', '.join(_PLOT_FORMATS)}")
    if not path.parent.is_dir():
        raise UsageError(f"--plot: there is no directory {path.parent}")
    if not importlib.util.find_spec("matplotlib"):
        raise ImportError("--plot needs matplotlib: pip install matplotlib")


def _plot_errors(trials: Sequence[Trial], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for trial in trials:
        ends, errors = zip(*trial.get_error_curve(), strict=True)
        label = f"{trial.name}: {trial.get_metrics()['error']:.2%}"
        axes.plot(ends, errors, linewidth=1.6, label=label)
    axes.set(xlabel="documents", ylabel="test-then-train error", xlim=0, ylim=0)
    axes.yaxis.set_major_formatter(lambda error, _: f"{100 * error:.3g}%")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=min(len(trials), 3), frameon=False)
    figure.savefig(path)
