"""The Numba decorators, and the on-disk cache of compiled kernels."""

import functools
import hashlib
import logging
from collections.abc import Callable
from importlib import resources
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from streamsel._numba.cache import KernelCache

# The packages whose functions and constants a package's kernels may compile in, beside its own.
_KERNEL_DEPENDENCIES = {
    "counting": ["text"],
    "kafka": ["text"],
    "selection": ["text", "counting"],
    "drift": ["text", "counting"],
    "models": ["text", "counting", "selection"],
}


@functools.cache
def _compute_source_digest(package: str) -> str:
    digest, root = hashlib.sha256(), resources.files("streamsel")
    for name in ("_numba", *_KERNEL_DEPENDENCIES.get(package, []), package):
        for file in sorted((root / name).iterdir(), key=lambda file: file.name):
            if file.name.endswith(".py"):
                digest.update(file.read_bytes())
    return digest.hexdigest()[:8]


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function on its first call, and cache the machine code on disk."""
    # Numba invalidates its cache only when the kernel's own file changes, although it inlines code
    # from other files. The cache file is named after __qualname__.
    function.__qualname__ += f"_{_compute_source_digest(function.__module__.split('.')[1])}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function into the kernels that call it."""
    # Unlike njit, this compiles no wrapper for Python, and no version per literal argument.
    return cast(F, register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function))


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Like `compile_inline`, for a function whose copies would cost much compilation time."""
    return cast(F, register_jitable(_nrt=False, error_model="numpy")(function))


def make_jitable[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call a function that stays plain Python, and so also accepts whole arrays."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy")(function))


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Logs one warning at the first compilation, to explain the slow start."""

    has_warned = False

    def on_start(self, _event: Any) -> None:
        kernel = _event.data["dispatcher"]
        if self.has_warned or not kernel.__module__.startswith("streamsel."):
            return
        self.has_warned = True
        advice = "set NUMBA_CACHE_DIR to a writable directory to cache them"
        logging.getLogger("streamsel").warning(
            "Compiling the kernels that this needs (%s)",
            "once per install" if kernel.stats.cache_path else advice,
        )

    def on_end(self, _event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
