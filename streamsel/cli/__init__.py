"""The command line: one module per command, each with a function ``run_command``.

A command's module is imported for ``--help``, so it imports NumPy, Numba, River and Kafka only
inside its function. It reports a failure by raising: see `main`.
"""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, NoReturn

import typer

from streamsel.cli.options import add_setting_options, get_setting_names
from streamsel.cli.terminal import PlainFormatter, StderrHandler, escape_text
from streamsel.errors import SettingError, StreamselError

COMMANDS: list[str] = [
    # In the order of --help.
    "demo",
    "rank",
    "explain",
    "evaluate",
    "train",
    "drift",
    "diff",
    "produce",
    "consume",
    "worker",
    "predict",
    "inspect",
    "restore",
]

EXIT_FAILURE, EXIT_USAGE = 1, 2
_LARGEST_POOLED_BYTES = 31 * 2**20


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit with status 0 (success), 1 (failure) or 2 (usage error).

    An exception is printed as one line on standard error. `SettingError`, `UsageError` and
    `typer.BadParameter` are usage errors. ``STREAMSEL_TRACEBACK=1`` shows the traceback.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    atexit.register(gc.freeze)  # Collecting the modules at exit takes a fifth of a short command.
    gc.set_threshold(300_000)  # Imports and batches allocate many objects, and few cycles.
    # Freeing a large block raises glibc's thresholds, so that it reuses the pages of batches.
    bytes(_LARGEST_POOLED_BYTES)
    # No command multiplies large matrices, and OpenBLAS's idle threads spin after the import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app = _build_app([arguments[0]] if arguments and arguments[0] in COMMANDS else COMMANDS)
        status = app(arguments or ["--help"], prog_name="streamsel", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # The pipe was closed, as by `head`. Prevent a second error from the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = EXIT_FAILURE
    except Exception as error:
        if os.environ.get("STREAMSEL_TRACEBACK"):
            raise
        message, status = _describe_error(error)
        print(f"streamsel: error: {escape_text(message)}", file=sys.stderr)
    sys.exit(status or 0)


def _describe_error(error: Exception) -> tuple[str, int]:
    if isinstance(error, typer.TyperException):
        return " ".join(error.format_message().split()), error.exit_code
    if isinstance(error, SettingError):
        return str(error), EXIT_USAGE
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}", EXIT_FAILURE
    if isinstance(error, StreamselError | ValueError | OSError | ImportError):
        return str(error), EXIT_FAILURE
    return (
        f"{type(error).__name__}: {error} (STREAMSEL_TRACEBACK=1 shows the traceback)",
        EXIT_FAILURE,
    )


def _log_to_stderr() -> None:
    handler = StderrHandler()
    handler.setFormatter(PlainFormatter())
    logger = logging.getLogger("streamsel")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)


def _build_app(commands: Iterable[str]) -> typer.Typer:
    # Typer's rich help would take most of the start-up time, and read brackets as markup.
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_handle_global_options)
    for name in commands:
        app.command(name)(add_setting_options(_import_command(name), _get_all_setting_names))
    return app


def _import_command(command: str) -> Callable[..., None]:
    module = importlib.import_module(f"{__name__}.{command}")
    function: Callable[..., None] = module.run_command
    return function


def _get_all_setting_names() -> set[str]:
    return {name for command in COMMANDS for name in get_setting_names(_import_command(command))}


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        try:
            print(f"streamsel {metadata.version('streamsel')}")
        except metadata.PackageNotFoundError:
            print("streamsel (not installed)")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Streaming feature selection for online text classification."""
