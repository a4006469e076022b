"""How kernels are compiled, and kept on disk.

Numba freezes globals and inlined functions into a kernel, yet checks only the kernel's own file and its target. So a
constant may depend on `TARGET` and on the files in this folder, which our cache checks, and on nothing else.
"""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target


class Target(NamedTuple):
    """The processor that Numba compiles for: this one, unless NUMBA_CPU_NAME or the like says otherwise."""

    triple: str
    cpu: str
    features: str  # such as "+avx2,-avx512f"


_context: Any = cpu_target.target_context
TARGET = Target(*_context.codegen().magic_tuple())
_TARGET_DIGEST = sha256(repr(TARGET).encode()).hexdigest()[:12]
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCES_DIGEST = sha256(_SOURCES).hexdigest()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba numbers its files without a lock, so unlike machines that compiled at once could swap their code.
        name = f"{self._impl.filename_base}.{_TARGET_DIGEST}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=_SOURCES_DIGEST)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(sig, data)


def _compiler(**options: Any) -> Callable[[Any], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no cache folder is writable, so each process compiles for itself
            dispatcher._cache = _Cache(function)
        return dispatcher

    return compile_lazily


kernel = _compiler()
fusing_kernel = _compiler(fastmath={"contract"})  # it rounds a multiply-add once, as vector lanes do
reordering_kernel = _compiler(fastmath={"reassoc", "contract"})
inlined: Callable[[Any], Any] = numba.njit(inline="always", error_model="numpy")
