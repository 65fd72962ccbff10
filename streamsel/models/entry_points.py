"""Calls to kernels without Numba's dispatcher, whose type inference dominates on one document."""

from collections.abc import Callable
from typing import Any


class EntryPoint:
    """A kernel whose argument types never change. Only its first call checks them.

    Other types would corrupt memory, so the tests check every call.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.call: Callable[..., Any] = self._call_dispatcher

    def _call_dispatcher(self, *arguments: Any) -> Any:
        result = self._kernel(*arguments)
        if len(signatures := getattr(self._kernel, "signatures", [])) == 1:  # Unless JIT is off.
            self.call = self._kernel.get_overload(signatures[0])
        return result
