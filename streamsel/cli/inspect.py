"""`streamsel inspect`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from streamsel.cli.terminal import escape_text

_COLUMNS = ("saved", "newest_record", "version", "documents", "terms")


def run_command(
    state_dir: Annotated[
        Path, typer.Argument(help="A state directory; its service may be running.")
    ],
    format: Annotated[Literal["table", "json"], typer.Option(help="How to print.")] = "table",
) -> None:
    """Show a service's settings, counts, offsets, snapshots and retained vocabularies."""
    from streamsel.cli.tables import print_table
    from streamsel.runtime.checkpoints import CheckpointStore
    from streamsel.services.inspection import describe_state

    report = describe_state(CheckpointStore(state_dir))
    if format == "json":
        print(json.dumps(report, indent=2))
        return
    snapshots = report.pop("snapshots")
    del report["format"]
    switches = report.pop("horizon_changes", [])
    report["offsets"] = next((row["offsets"] for row in snapshots if not row["damaged"]), None)
    for name, value in report.items():
        print(f"{name:<13}{escape_text(_format_value(value))}")
    for switch in switches:
        text = "at document {document:,}: memory {old_memory:,.0f} -> {new_memory:,.0f}"
        print(f"{'forgetting':<13}{text.format(**switch)}")
    rows = [
        [
            row["snapshot"].partition("-")[0].lstrip("0"),
            *(row.get(c, "damaged") or "" for c in _COLUMNS),
        ]
        for row in snapshots
    ]
    print_table(["snapshot", *(column.replace("_", " ") for column in _COLUMNS)], rows)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        visible = {k: v for k, v in value.items() if v is not None or k == "half_life"}
        return "  ".join(f"{key}={_format_value(inner)}" for key, inner in visible.items()) or "-"
    if isinstance(value, list):
        return ",".join(map(_format_value, value)) or "-"
    return "none" if value is None else str(value)
