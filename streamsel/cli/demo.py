"""`streamsel demo`."""

import contextlib
import random
import sys
import tempfile
import threading
from pathlib import Path
from typing import Annotated

import typer


def run_command(
    seed: Annotated[int, typer.Option(help="Another seed gives other headlines.")] = 0,
    http: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Where to serve the dashboard.")
    ] = "127.0.0.1:0",
    stay: Annotated[
        bool,
        typer.Option(
            "--stay", help="Serve the dashboard until Ctrl-C, even if the output is not a terminal."
        ),
    ] = False,
    emit: Annotated[
        bool, typer.Option("--emit", help="Only print the generated stream, as JSON Lines.")
    ] = False,
) -> None:
    """Watch the vocabulary follow a generated news stream, with no broker."""
    if emit:
        return _print_stream(seed)
    from streamsel.demo.pipeline import DemoPipeline, K
    from streamsel.web.dashboard import create_dashboard_routes
    from streamsel.web.server import HttpServer

    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(KeyboardInterrupt):
        pipeline = DemoPipeline(Path(directory), seed)
        routes = create_dashboard_routes(
            pipeline.selector, pipeline.monitor, pipeline.runner.lock, lambda: "Generated news"
        )
        with HttpServer(routes, http) as server:
            print(
                f"These headlines are generated, and their topics shift twice. The loop of\n"
                f"`streamsel consume` counts them and publishes the top {K} terms to a file.\n"
                f"Downstream, Classifier(Follower(...)) predicts each one and then learns it,\n"
                f"beside River's MultinomialNB on all terms.\n\nDashboard: {server.url}\n",
                flush=True,
            )
            pipeline.runner.run(threading.Event())
            print(f"\nDone: {K} of {pipeline.selector.n_terms:,} terms are selected.", flush=True)
            if stay or sys.stdout.isatty():
                print(f"The dashboard stays at {server.url} until Ctrl-C.", flush=True)
                _wait_for_interrupt()
            else:
                print("To keep the dashboard up: streamsel demo --stay, or make demo FLAGS=--stay")


def _wait_for_interrupt() -> None:
    threading.Event().wait()


def _print_stream(seed: int) -> None:
    from streamsel.demo.news import DOCUMENTS_PER_PHASE, PHASES, generate_headlines
    from streamsel.formats.document_json import encode_document

    rng = random.Random(seed)
    for phase in PHASES:
        for document in generate_headlines(phase, DOCUMENTS_PER_PHASE, rng):
            sys.stdout.write(f"{encode_document(document).decode()}\n")
