"""`streamsel predict`."""

import dataclasses
import sys
from typing import Annotated

import typer

from streamsel.cli.options import SettingOverrides, UsageError
from streamsel.cli.running import run_until_signal, set_up_logs, silence_kafka_log
from streamsel.cli.source import read_column_batches
from streamsel.cli.terminal import print_json_lines
from streamsel.files.settings import FileSettings
from streamsel.formats.settings import Fields
from streamsel.runtime.predictor_settings import PredictorSettings
from streamsel.runtime.settings import LogSettings

_FIELD_NAMES = [field.name for field in dataclasses.fields(Fields)]


class IdFileSettings(FileSettings):
    infers_id = True


def run_command(
    context: typer.Context,
    settings: PredictorSettings,
    file_settings: Annotated[FileSettings, SettingOverrides(hide=_FIELD_NAMES)],
    logs: LogSettings,
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="A file of documents; - is standard input."),
    ] = None,
) -> None:
    """Predict the documents of a file or a topic, or those of HTTP requests.

    A file's predictions go to standard output as JSON Lines, and a topic's to NAME.predictions.
    Processes with the same NAME share the topic's partitions, and can join or leave at any time.
    """
    if file is not None:
        # Only flags conflict: the environment and the TOML file may also be those of a service.
        if context.params["topic"] or context.params["http"] is not None:
            raise UsageError("give a file, or --topic and --http, but not both")
        _predict_file(file, settings, file_settings)
        return
    from streamsel.services.predictor import Predictor

    set_up_logs(logs)
    try:
        predictor = Predictor(**vars(settings))
    except ValueError as error:
        raise UsageError(str(error)) from None
    run_until_signal(predictor)


def _predict_file(file: str, settings: PredictorSettings, file_settings: FileSettings) -> None:
    from streamsel.estimators.prediction_records import predict_documents
    from streamsel.services.predictor import open_model_follower

    silence_kafka_log()
    with open_model_follower(settings) as follower:
        model = follower.model
    if model is None:
        raise ValueError(f"{settings.model or settings.model_topic} has no model yet")
    fields = {name: getattr(settings, name) for name in _FIELD_NAMES}
    document_count = 0
    file_settings = IdFileSettings(**vars(file_settings) | fields)
    for documents in read_column_batches(file, file_settings, "ignore"):
        numbers = range(document_count + 1, (document_count := document_count + len(documents)) + 1)
        print_json_lines(predict_documents(model, documents, map(str, numbers)))
        sys.stdout.flush()
