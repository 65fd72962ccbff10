"""``streamsel explain``: one term's contingency tables, scores and selection status."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamsel.cli.options import ExplicitSettings
from streamsel.cli.source import CountFileSettings, CountSettings, count_file, get_leading_terms
from streamsel.cli.tables import format_cell, print_table
from streamsel.cli.terminal import escape_text, print_json
from streamsel.settings import Settings
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.estimators.selector import Selector
    from streamsel.selection.explanation import Explanation

_MAX_TABLE_CLASSES = 20


def run_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A file of documents, a saved selector or a service's state directory.",
        ),
    ],
    term: Annotated[str, typer.Argument(metavar="TERM", help="The term to explain.")],
    settings: CountSettings,
    tokens: TokenSettings,
    file_settings: CountFileSettings,
    explicit_names: ExplicitSettings,
    output: Annotated[
        Literal["table", "json"],
        typer.Option("--format", help=f"The table shows at most {_MAX_TABLE_CLASSES} classes."),
    ] = "table",
) -> None:
    """Show a term's tables, scores and rank, and why it is selected or not.

    A saved selector keeps its stored settings, except for those that you set.
    """
    if _is_saved_state(Path(source)):
        selector = _load_selector(source, settings, tokens, explicit_names)
    else:
        selector = count_file(
            source,
            file_settings,
            settings,
            tokens,
            lambda selector: [term, *get_leading_terms(selector)],
            defer_rescoring=True,
        )
        selector.rescore(exact=True)
    explanation = selector.explain(term)
    if output == "json":
        classes = [
            {"label": label, "observed": observed._asdict(), "expected": expected._asdict()}
            for label, observed, expected in explanation.classes
        ]
        print_json({**vars(explanation), "classes": classes})
    else:
        _print_explanation(explanation)


def _is_saved_state(path: Path) -> bool:
    """Return whether ``path`` is a state directory or a zip archive of arrays."""
    if not path.is_file() or not zipfile.is_zipfile(path):
        return (path / "snapshots").is_dir()
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def _load_selector(
    path: str, settings: Settings, tokens: TokenSettings, explicit_names: ExplicitSettings
) -> Selector:
    from streamsel.estimators.selector import Selector
    from streamsel.estimators.tokenizer import Tokenizer

    overrides = {name: value for name, value in vars(settings).items() if name in explicit_names}
    if explicit_names & vars(tokens).keys():
        overrides["tokenizer"] = Tokenizer(**vars(tokens))
    return Selector.load(path, **overrides)


def _print_explanation(explanation: Explanation) -> None:
    status = "is selected" if explanation.selected else "is not selected"
    print(escape_text(f"{explanation.term!r} {status}: {explanation.reason}."))
    if not explanation.classes:
        return
    p_value = "< 1e-300" if explanation.p_value == 0 else format_cell(explanation.p_value)
    summary = [f"documents: {format_cell(explanation.df)}", f"p-value: {p_value}"]
    if explanation.rank is not None:
        summary.append(f"rank: {explanation.rank:,} of {explanation.eligible:,}")
    print("   ".join(summary), end="\n\n")
    print_table(["score", "value"], explanation.scores.items())

    # Sort by the excess of observed over expected documents, descending.
    classes = sorted(explanation.classes, key=lambda item: item.expected.a - item.observed.a)
    rows = []
    for label, observed, expected in classes[:_MAX_TABLE_CLASSES]:
        rows += [[str(label), "observed", *observed], ["", "expected", *expected]]
    print()
    print_table(["class", "", "has, in", "has, out", "lacks, in", "lacks, out"], rows)
    print("\nDocuments that have or lack the term, in or out of the class (A, B, C and D).")
    if len(classes) > _MAX_TABLE_CLASSES:
        print(f"{len(classes) - _MAX_TABLE_CLASSES:,} more classes are in --format json.")
