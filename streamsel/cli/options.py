"""Derive a command's flags, ``STREAMSEL_*`` variables and TOML keys from settings dataclasses.

A command requests a dataclass by annotating a parameter with it::

    def run_command(
        file: Path,
        settings: Annotated[Settings, SettingOverrides(defaults={"half_life": None})],
        tokens: TokenSettings,
    ) -> None: ...

Each field declared with ``declare_setting`` becomes an option, required if it has no default.
Flags override variables, which override the file.
"""

import dataclasses
import difflib
import functools
import inspect
import os
import tomllib
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from streamsel.cli.values import OptionType
from streamsel.errors import StreamselError

VARIABLE_PREFIX = "STREAMSEL_"
_CONFIG_OPTION = typer.Option(
    None,
    "--config",
    envvar=f"{VARIABLE_PREFIX}CONFIG",
    metavar="FILE",
    help="A TOML file of settings. STREAMSEL_* variables override it, and flags override both.",
)


class UsageError(StreamselError, typer.TyperException):
    """The command's arguments or settings are invalid."""

    exit_code = 2


@dataclasses.dataclass(frozen=True, eq=False)
class SettingOverrides:
    """A command's defaults for a settings dataclass, and the fields that it does not expose."""

    defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    hide: Collection[str] = ()


class ExplicitSettings(frozenset[str]):
    """A parameter of this type receives the names of the settings that the user set."""


@dataclasses.dataclass(frozen=True)
class _Option:
    name: str
    option_type: OptionType
    default: Any
    is_overridden: bool
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def make_parameter(self) -> inspect.Parameter:
        """Return the flag as a Typer parameter of strings, which is ``None`` if omitted."""
        flags = [f"-{self.name}", self.flag] if len(self.name) == 1 else [self.flag]
        annotation: Any = (
            list[str] if self.option_type.is_list or self.option_type.is_mapping else str
        )
        metavar: str | None = self.option_type.metavar
        if self.option_type.accepts_type(bool):
            annotation, flags, metavar = bool, [f"{self.flag}/--no-{self.flag[2:]}"], None
        notes = ["repeatable"] if annotation == list[str] else []
        if self.default is dataclasses.MISSING:
            notes.append("required")
        elif isinstance(self.default, list | tuple) and self.default:
            notes.append(f"default: {','.join(map(str, self.default))}")
        elif self.default or self.is_overridden:
            notes.append(f"default: {'none' if self.default is None else self.default}")
        text = f"{self.help} [{'; '.join(notes)}]" if notes else self.help
        option = typer.Option(None, *flags, metavar=metavar, help=text, show_default=False)
        return _make_keyword_parameter(self.name, annotation | None, option)

    def resolve_value(self, flag: Any, config_values: Mapping[str, Any]) -> Any:
        """Return the value from the source with the highest precedence, or ``MISSING``."""
        if self.option_type.is_mapping:
            return self._merge_mappings(flag or [], config_values.get(self.name, {}))
        if isinstance(flag, list):
            flag = [
                item for text in flag for item in self.option_type.split_items(self.name, text)
            ] or None
        for value in (
            flag,
            os.environ.get(VARIABLE_PREFIX + self.name.upper()) or None,
            config_values.get(self.name),
        ):
            if value is not None:
                return self.option_type.convert_value(self.name, value)
        if self.default is dataclasses.MISSING:
            raise UsageError(f"{self.flag} is required")
        return dataclasses.MISSING

    def _merge_mappings(self, pairs: list[str], table: object) -> dict[str, Any]:
        # The values may be secrets, so error messages omit them.
        if not isinstance(table, dict):
            raise UsageError(f"{self.name} must be a table in the TOML file: [{self.name}]")
        if not all("=" in pair for pair in pairs):
            raise UsageError(f"{self.flag} takes KEY=VALUE")
        variables = _read_variables(f"{VARIABLE_PREFIX}{self.name.upper()}_")
        flags = {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)}
        return {**(self.default or {}), **table, **variables, **flags}


@dataclasses.dataclass(frozen=True)
class _OptionGroup:
    """A parameter of a command that is a settings dataclass."""

    build: Callable[..., object]
    options: list[_Option]


def _get_option_groups(command: Callable[..., None]) -> dict[str, _OptionGroup]:
    groups = {}
    for name, hint in typing.get_type_hints(command, include_extras=True).items():
        cls, overrides = (
            typing.get_args(hint)[:2] if _is_annotated(hint) else (hint, SettingOverrides())
        )
        if not dataclasses.is_dataclass(cls):
            continue
        hints = typing.get_type_hints(cls)
        options = [
            _Option(
                field.name,
                OptionType(hints[field.name]),
                overrides.defaults.get(field.name, _get_default(field)),
                field.name in overrides.defaults,
                field.metadata["help"],
            )
            for field in dataclasses.fields(cls)
            if field.name not in overrides.hide
        ]
        groups[name] = _OptionGroup(
            functools.partial(typing.cast(type, cls), **overrides.defaults), options
        )
    return groups


def _is_annotated(hint: object) -> bool:
    return typing.get_origin(hint) is Annotated


def _get_default(field: dataclasses.Field[Any]) -> object:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def _make_keyword_parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def get_setting_names(command: Callable[..., None]) -> set[str]:
    """Return the names of the settings that a command takes."""
    return {
        option.name for group in _get_option_groups(command).values() for option in group.options
    }


def add_setting_options(
    command: Callable[..., None], get_all_names: Callable[[], set[str]]
) -> Callable[..., None]:
    """Wrap ``command`` for Typer, with an option for each field of its settings dataclasses.

    ``get_all_names`` returns the settings of every command, so that commands can share one file.
    """
    groups = _get_option_groups(command)
    if not groups:
        return command
    options = [option for group in groups.values() for option in group.options]

    declared_parameters = inspect.signature(command, eval_str=True).parameters
    explicit_parameters = [
        name
        for name, parameter in declared_parameters.items()
        if parameter.annotation is ExplicitSettings
    ]

    def run_with_settings(config: Path | None, **arguments: Any) -> None:
        config_values = _read_config(config) if config else {}
        _reject_unknown_names(config_values, {option.name for option in options}, get_all_names)
        flags = {option.name: arguments.pop(option.name) for option in options}
        explicit_names: set[str] = set()
        for name, group in groups.items():
            try:
                values = {
                    option.name: option.resolve_value(flags[option.name], config_values)
                    for option in group.options
                }
                values = {
                    key: value for key, value in values.items() if value is not dataclasses.MISSING
                }
                arguments[name] = group.build(**values)
            except ValueError as error:
                raise UsageError(str(error)) from None
            explicit_names.update(values)
        command(**arguments, **dict.fromkeys(explicit_parameters, ExplicitSettings(explicit_names)))

    plain_parameters = [
        parameter
        for name, parameter in declared_parameters.items()
        if name not in [*groups, *explicit_parameters]
    ]
    parameters = [
        *(
            _make_keyword_parameter(item.name, item.annotation, item.default)
            for item in plain_parameters
        ),
        *(option.make_parameter() for option in options),
        _make_keyword_parameter("config", Path | None, _CONFIG_OPTION),
    ]
    run_with_settings.__doc__ = command.__doc__
    run_with_settings.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    run_with_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_with_settings


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the settings in {path}: {error}") from None
    return {key.replace("-", "_"): value for key, value in table.items()}


def _read_variables(prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix).lower(): value
        for name, value in os.environ.items()
        if name.startswith(prefix) and value
    }


def _reject_unknown_names(
    config_values: Collection[str], names: set[str], get_all_names: Callable[[], set[str]]
) -> None:
    for key in config_values:
        if key not in names and key not in get_all_names():
            matches = difflib.get_close_matches(key, names, n=1)
            hint = f"did you mean {matches[0]}?" if matches else "--help lists the settings"
            raise UsageError(f"the TOML file has an unknown key {key!r}; {hint}")
    # Other programs set variables with our prefix too (Kubernetes: STREAMSEL_PORT), so only a
    # close match of a setting's name is an error.
    for key in _read_variables(VARIABLE_PREFIX).keys() - names:
        matches = difflib.get_close_matches(key, names, n=1, cutoff=0.8)
        if matches and not key.startswith(f"{matches[0]}_") and key not in get_all_names():
            raise UsageError(
                f"unknown variable {VARIABLE_PREFIX}{key.upper()}; "
                f"did you mean {VARIABLE_PREFIX}{matches[0].upper()}?"
            )
