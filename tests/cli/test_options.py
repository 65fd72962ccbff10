import dataclasses
import math
import subprocess
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import pytest

from streamsel import cli
from streamsel.cli.options import ExplicitSettings, SettingOverrides
from streamsel.settings import Settings, declare_setting
from streamsel.text.settings import TokenSettings


@dataclasses.dataclass(frozen=True)
class ExtraSettings:
    topic: Sequence[str] = declare_setting(dataclasses.MISSING, "Required.")
    until_end: bool = declare_setting(False, "A switch.")
    client: Mapping[str, Any] | None = declare_setting(None, "Passed through.")


@pytest.fixture
def run_probe(run, monkeypatch, tmp_path):
    """Run a command that only records its settings, with a TOML file if one is given."""
    recorded = {}

    def run_command(
        settings: Annotated[
            Settings, SettingOverrides(defaults={"score": ("ece", "ig")}, hide=["margin"])
        ],
        tokens: TokenSettings,
        extra: ExtraSettings,
        explicit_names: ExplicitSettings,
    ):
        recorded.update(
            vars(settings), **vars(tokens), **vars(extra), explicit_names=explicit_names
        )
        if "raise" in extra.topic:
            raise RuntimeError("two\nlines \x1b[2J")

    def run_probe(*arguments, toml=None):
        if toml is not None:
            (tmp_path / "settings.toml").write_text(toml)
            arguments += ("--config", tmp_path / "settings.toml")
        result = run("probe", *arguments)
        return recorded if result.status == 0 else result

    monkeypatch.setattr(cli, "COMMANDS", [*cli.COMMANDS, "probe"])
    monkeypatch.setitem(
        sys.modules, "streamsel.cli.probe", types.SimpleNamespace(run_command=run_command)
    )
    monkeypatch.setenv("STREAMSEL_TOPIC", "a, b")
    return run_probe


def test_settings_precedence(run_probe, monkeypatch):
    monkeypatch.setenv("STREAMSEL_K", "2")
    monkeypatch.setenv("STREAMSEL_MIN_DF", "20")
    recorded = run_probe("-k", 1, toml="k = 3\nmin_df = 30\nmax-terms = 300\nuntil_end = true")
    assert (recorded["k"], recorded["min_df"], recorded["max_terms"], recorded["until_end"]) == (
        1,
        20,
        300,
        True,
    )
    assert (recorded["score"], recorded["topic"]) == (("ece", "ig"), ("a", "b"))
    assert recorded["explicit_names"] == {
        "k",
        "min_df",
        "max_terms",
        "until_end",
        "topic",
        "client",
    }
    assert run_probe("--no-until-end", toml="until_end = true")["until_end"] is False


@pytest.mark.parametrize(
    ("arguments", "name", "value"),
    [
        (["--half-life", "none"], "half_life", None),
        (["--half-life", "1000docs"], "half_life", "1000docs"),
        (["--score", "df,ig", "--score", "math:hypot"], "score", ("df", "ig", math.hypot)),
        (["--split", "builtins:str.split"], "split", str.split),
        (["--mask", r"\d{1,3}", "--mask", " x"], "mask", (r"\d{1,3}", " x")),
        (["--p-value", "1e-3"], "p_value", 0.001),
        (["--stop-words", "none"], "stop_words", ("none",)),
    ],
)
def test_flag_value_conversion(run_probe, arguments, name, value):
    assert run_probe(*arguments)[name] == value


def test_word_list_from_file(run_probe, tmp_path):
    (tmp_path / "words").write_text("\ufeffthe\r\n\r\na,b\r\n", encoding="utf-8")
    assert run_probe("--never-keep", f"x,@{tmp_path}/words")["never_keep"] == ("x", "the", "a,b")


def test_mapping_option_merged_and_redacted(run_probe, monkeypatch):
    monkeypatch.setenv("STREAMSEL_CLIENT_PASSWORD", "007")
    recorded = run_probe("--client", "a=x=y", toml="[client]\na = 1\nb = 2\npassword = 'old'")
    assert recorded["client"] == {"a": "x=y", "b": 2, "password": "007"}
    result = run_probe("--client", "hunter2")
    assert (result.status, "hunter2" in result.err) == (2, False)


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        (["--half-life", "1000"], None, "with a unit"),
        ([], "half_life = 1000", "with a unit"),
        (["-k", "0"], None, "k must be a whole number of 1 or more"),
        (["-k", "many"], None, "k must be a whole number"),
        ([], "k = 1.5", "k must be a whole number"),
        ([], "k = [1]", "k must be a single value"),
        (["--split", "no_such_module:f"], None, "module:name"),
        (["--split", "math:pi"], None, "module:name"),
        (["--stop-words", "@no-such-file"], None, "no-such-file"),
        (["--margin", "0"], None, "No such option"),
        ([], "half_lief = '6h'", "did you mean half_life?"),
        ([], "k = ", "cannot read the settings"),
    ],
)
def test_usage_error_status_and_message(run_probe, arguments, toml, message):
    status, out, err = run_probe(*arguments, toml=toml)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_required_setting_missing(run_probe, monkeypatch):
    monkeypatch.delenv("STREAMSEL_TOPIC")
    assert run_probe() == (2, "", "streamsel: error: --topic is required\n")


def test_unknown_variable_close_match(run_probe, monkeypatch):
    monkeypatch.setenv("STREAMSEL_PORT", "tcp://set-by-kubernetes")
    assert run_probe()["k"] is None
    monkeypatch.setenv("STREAMSEL_HALFLIFE", "6h")
    assert "did you mean STREAMSEL_HALF_LIFE?" in run_probe().err


def test_config_key_of_other_command(run_probe):
    assert run_probe(toml="k = 5\nskip_bad = true")["k"] == 5


def test_failure_message_escaped(run_probe):
    status, _, err = run_probe("--topic", "raise")
    assert status == 1
    assert err.startswith(r"streamsel: error: RuntimeError: two\nlines \x1b[2J")


def test_version_flag(run):
    status, out, _ = run("--version")
    assert (status, out.split()[0]) == (0, "streamsel")


def test_help_lazy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "streamsel", "--help"]
    root = Path(cli.__file__).parents[2]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "river", "kafka", "scipy", "starlette"}
    assert all(name in result.stdout for name in cli.COMMANDS)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_command_help(run, command):
    status, out, _ = run(command, "--help")
    assert (status, out.split()[:3]) == (0, ["Usage:", "streamsel", command])
