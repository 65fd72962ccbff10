"""`streamsel worker`."""

import dataclasses
from typing import Annotated

from streamsel.cli.options import SettingOverrides
from streamsel.cli.running import run_until_signal, set_up_logs
from streamsel.runtime.settings import LogSettings, WorkerSettings
from streamsel.settings import Settings
from streamsel.text.settings import TokenSettings

_SELECTION_SETTINGS = [
    field.name for field in dataclasses.fields(Settings) if field.name != "half_life"
]


def run_command(
    stream: WorkerSettings,
    settings: Annotated[
        Settings, SettingOverrides(defaults={"half_life": None}, hide=_SELECTION_SETTINGS)
    ],
    tokens: TokenSettings,
    logs: LogSettings,
) -> None:
    """Count a share of a topic's partitions, for `consume --from-counts` to add up.

    Workers keep no state, and can join or leave at any time. The half-life is none or a duration.
    """
    from streamsel.estimators.selector import Selector
    from streamsel.services.worker import Worker

    set_up_logs(logs)
    run_until_signal(Worker(Selector.from_settings(settings, tokens), **vars(stream)))
