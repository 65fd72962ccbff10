"""A kernel cache that also reads directories that are not writable, as in a container image."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys


class _FunctionCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code with only Numba's runtime. The base class imports all of the compiler."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _create_read_only_cache_class(locator: type) -> type:
    """Return a cache at ``locator``'s directory. Numba would skip one that it cannot write to."""
    unchecked = type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})
    impl = type(
        "ReadOnlyImpl", (caching.CompileResultCacheImpl,), {"_locator_classes": [unchecked]}
    )
    return type("ReadOnlyCache", (_FunctionCache,), {"_impl_class": impl})


_READ_ONLY_CACHE_CLASSES = [
    _create_read_only_cache_class(locator)
    for locator in (
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
    )
]


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Loads from any of Numba's cache directories, and saves to the first that is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _writable(self) -> Any:
        """Finding it writes a file, which is too slow to do for every kernel on import."""
        try:
            return _FunctionCache(self._function)
        except RuntimeError:
            return caching.NullCache()

    @property
    def cache_path(self) -> str | None:
        """The directory that kernels are saved to, if there is one."""
        path: str | None = self._writable.cache_path
        return path

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (compiled := self._writable.load_overload(signature, context)) is not None:
            return compiled
        for cache_class in _READ_ONLY_CACHE_CLASSES:
            try:
                compiled = cache_class(self._function).load_overload(signature, context)
            except RuntimeError, OSError:  # The directory is not configured, or not readable.
                continue
            if compiled is not None:
                return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._writable.save_overload(signature, compiled)
