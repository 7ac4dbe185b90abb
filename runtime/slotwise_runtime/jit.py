"""Numba kernels that are compiled on first use, so that importing their module does not import numba."""

import functools
import zlib
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from slotwise_runtime.runtime_directory import get_runtime_directory

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

_DECLARED: list["Kernel[Any, Any]"] = []


class Kernel(Generic[Parameters, Returned]):
    """A function with one fixed numba `signature`, so that no argument can cause a compilation in a slot.

    Kernels may call each other. `function` is the interpreted original, for processes without numba.
    """

    def __init__(
        self, function: Callable[Parameters, Returned], signature: str, options: dict[str, bool]
    ) -> None:
        self.function = function
        self._signature = signature
        self._options = {"error_model": "numpy", **options}
        self.__doc__ = function.__doc__
        _DECLARED.append(self)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        return self.compiled(*args, **kwargs)

    @functools.cached_property
    def compiled(self) -> Callable[Parameters, Returned]:
        """The machine code: from the cache beside the source, else from the user's, else compiled anew."""
        import numba

        # numba checks only the kernel's own source file. The checksum covers what it uses from other files.
        self.function.__qualname__ = f"{self.function.__name__}_{self._compute_checksum():08x}"
        jit = functools.partial(numba.njit, self._signature, **self._options)
        compiled: Callable[Parameters, Returned]
        try:
            try:
                compiled = jit(cache=True)(self.function)
            except RuntimeError:  # Neither the install nor the home directory is writable.
                numba.config.CACHE_DIR = str(get_runtime_directory() / "kernels")  # type: ignore[attr-defined]
                compiled = jit(cache=True)(self.function)
        except OSError:  # The disk is full.
            compiled = jit()(self.function)
        return compiled

    @property
    def _numba_type_(self) -> Any:
        """The hook by which numba types this object inside another kernel."""
        return self.compiled._numba_type_  # type: ignore[attr-defined]

    def _compute_checksum(self) -> int:
        code = self.function.__code__
        parts: list[object] = [code.co_code, code.co_consts, code.co_names, self._signature]
        for value in map(self.function.__globals__.get, code.co_names):
            if isinstance(value, Kernel):
                parts.append(value._compute_checksum())
            elif isinstance(value, int | float | tuple):
                parts.append(value)
        return zlib.crc32(repr(parts).encode())


def kernel(
    signature: str, *, allocates: bool = True, inline: bool = False, releases_gil: bool = False
) -> Callable[[Callable[Parameters, Returned]], Kernel[Parameters, Returned]]:
    """Declare a kernel. In `signature`, `f4[:, ::1]` is a writable C-contiguous float32 matrix.

    With `allocates=False` it cannot create arrays, and so skips the atomic reference counts of its arguments.
    With `inline`, kernels that call it include its code, and so do not copy the descriptors of its arrays.
    With `releases_gil`, other threads run during a call.
    """
    options = {"_nrt": allocates, "forceinline": inline, "nogil": releases_gil}
    return lambda function: Kernel(function, signature, options)


def compile_kernels(*kernels: Kernel[Any, Any]) -> None:
    """Compile or load `kernels` now, so that their first call is as fast as any other."""
    for each in kernels:
        _ = each.compiled


def compile_package_kernels(*packages: str) -> None:
    """Compile or load every kernel of the imported modules whose names begin with one of `packages`."""
    compile_kernels(*(each for each in _DECLARED if each.function.__module__.startswith(packages)))
