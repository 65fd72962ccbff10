import logging
import os
from typing import NamedTuple

import pytest

from streamsel.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch):
    """Run the command line in this process."""
    for name in [name for name in os.environ if name.startswith("STREAMSEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(logging.getLogger("streamsel"), "handlers", [])

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exited:
            main(list(map(str, arguments)))
        return CommandResult(exited.value.code, *capsys.readouterr())

    return run_command
