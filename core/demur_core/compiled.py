"""Compiles loops with numba, and keeps their machine code on disk.

A loop that Python calls is marked `@compiled()`. The parts that only loops call are marked `@inlined` or
`@called`. Pass a loop plain tuples, never named ones: numba 0.60 loses the first 40 bytes of a longer type
fingerprint, and may then run the code of one signature on another's arguments.

The cache is our own. numba's raises at a damaged file or a full disk, and runs damaged code that it can
unpickle. It also reads only a folder that it can write, for only the very CPU that filled it, which an image
cannot offer.
"""

import hashlib
import inspect
import os
import pickle
import platform
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.extending import register_jitable
from numba.misc.appdirs import AppDirs

Function = TypeVar("Function", bound=Callable[..., Any])

_DEFAULTS = {"nogil": True, "error_model": "numpy"}
_X86_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_X86_V3 = _X86_V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_X86_V4 = _X86_V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
# LLVM's name and options for each family of CPUs, the fastest first, and the features that its members have.
_FAMILIES = {
    ("x86-64-v4", "-prefer-256-bit"): _X86_V4,  # else LLVM leaves half of each register unused
    ("x86-64-v3", ""): _X86_V3,
    ("generic", ""): {"neon"},
}
_FROM_IMPORT = re.compile(r"^from (\S+) import ", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile a function when it is first called, unless its machine code is found on disk.

    It releases the GIL, unless `nogil` is false: getting it back can take far longer than a short loop.
    """

    def compile_(function: Function) -> Function:
        dispatcher = numba.njit(**_DEFAULTS | options)(function)
        with suppress(OSError):  # without its source, there is no telling whether kept code is current
            dispatcher._cache = _DiskCache(function)
        return cast(Function, dispatcher)

    return compile_


def inlined(function: Function) -> Function:
    """Mark a part of a loop to be copied into its callers, so that its vectors stay in registers."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def called(function: Function) -> Function:
    """Mark a larger part of a loop to be compiled once for all its callers.

    It may not allocate, and counts no references. Like an inlined part, it is cached within each loop.
    """
    return cast(Function, register_jitable(error_model="numpy", _nrt=False)(function))


def cpu_families(features: str) -> list[tuple[str, str]]:
    """Name the families whose code a CPU can run, the fastest first, given its features as LLVM lists them.

    >>> cpu_families("+neon,-sve"), cpu_families("+sse3,+avx,-avx2")
    ([('generic', '')], [])
    """
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return [family for family, needed in _FAMILIES.items() if needed <= present]


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    """Keeps one file for each signature and CPU: a checksum, and then the code. No fault in it is raised."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._path = Path(inspect.getfile(function)).absolute()
        # Read now, since the files may change while the process runs.
        self._sources = _digest_of_sources(sys.modules[function.__module__])

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the kept code for this very CPU, or else for its family. None has numba compile it."""
        context.refresh()
        system, cpu, features = context.codegen().magic_tuple()
        families = [(system, *family) for family in cpu_families(features)]
        for target in [(system, cpu, features), *families]:
            for path in self._paths(signature, target):
                with suppress(Exception):
                    content = path.read_bytes()
                    checksum = content[:_CHECKSUM_BYTES]
                    code = content[_CHECKSUM_BYTES:]
                    if checksum == self._checksum(path, code):
                        return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the code into the first folder that takes it, over any damaged or outdated file."""
        if result.library.has_dynamic_globals:  # it holds addresses in this process
            return
        for path in self._paths(signature, result.codegen.magic_tuple()):
            with suppress(Exception):
                code = serialize.dumps(result._reduce())
                _write_whole(path, self._checksum(path, code) + code)
                return

    def _paths(self, signature: Any, target: tuple[str, str, str]) -> Iterator[Path]:
        """List where an entry may be: in NUMBA_CACHE_DIR, beside the source, and in the user's cache."""
        key = repr((str(self._path), signature, target, sys.implementation.cache_tag))
        digest = hashlib.sha256(os.fsencode(key)).hexdigest()[:24]
        name = f"{self._path.stem}.{self._function.__name__}.{digest}.loop"
        if numba.config.CACHE_DIR:
            yield Path(numba.config.CACHE_DIR, name)
        yield self._path.parent / "__pycache__" / name
        yield Path(AppDirs("numba", appauthor=False).user_cache_dir, name)

    def _checksum(self, path: Path, code: bytes) -> bytes:
        """Hash the code and what it was made from, so that an outdated file fails as a damaged one does."""
        versions = (numba.__version__, np.__version__, platform.python_version())
        origin = repr((path.name, versions)).encode()
        return hashlib.sha256(origin + self._sources + code).digest()


@cache
def _digest_of_sources(module: ModuleType) -> bytes:
    """Hash a module and all that it imports of this project, whose functions and constants are built in."""
    our_packages = {module.__name__.partition(".")[0], __package__}
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        imported = waiting.pop()
        is_ours = imported.__name__.partition(".")[0] in our_packages
        is_package = hasattr(imported, "__path__")
        if not is_ours or is_package or imported.__name__ in sources:
            continue
        source = Path(inspect.getfile(imported)).read_text("utf-8")
        sources[imported.__name__] = source
        waiting += [sys.modules[name] for name in _FROM_IMPORT.findall(source) if name in sys.modules]
        waiting += filter(inspect.ismodule, vars(imported).values())
    return hashlib.sha256(repr(sorted(sources.items())).encode()).digest()


def _write_whole(path: Path, content: bytes) -> None:
    """Write a file so that other processes see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
