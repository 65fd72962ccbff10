"""An import hook for the modules that format-1 pickles name and that no longer exist.

``import streamsel`` installs it, so this module imports nothing that is slow.
"""

from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_RETIRED_PACKAGE = "streamsel.core"
_MODULE_NAMES = frozenset(
    _RETIRED_PACKAGE + suffix
    for suffix in (
        "", ".counting", ".counting.classes", ".documents", ".drift", ".drift.alarms", ".engine",
        ".explanation", ".model", ".model.model", ".ranking", ".ranking.diff",
        ".ranking.vocabulary", ".settings", ".text", ".text.analyzer",
    )
)  # fmt: skip


class LegacyModuleFinder:
    """Creates empty modules whose attributes are the placeholders of `legacy_pickle`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULE_NAMES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: get_placeholder(module.__name__, name)


def get_placeholder(module_name: str, class_name: str) -> Any:
    """Return the placeholder for a class of format 1, or raise ``AttributeError``."""
    if not class_name.startswith("_"):  # The import system looks up names such as __path__.
        from streamsel.serialization.legacy_pickle import PLACEHOLDERS

        if placeholder := PLACEHOLDERS.get(f"{module_name}.{class_name}"):
            return placeholder
    raise AttributeError(f"module {module_name!r} has no attribute {class_name!r}")
