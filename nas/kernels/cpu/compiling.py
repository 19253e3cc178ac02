"""Compiles kernels, keeps them on disk, and runs them on every thread."""

import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nas.files import cache_folder
from nas.kernels.cpu.vectors import FEATURES

Kernel = Callable[[int, int], None]  # of a worker's number and the address of a Call

compile_times: list[float] = []  # seconds to compile or load each kernel; like the kernels, one copy per process


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, **options)


def run(kernel: Kernel, workers: int, call: int) -> None:
    """Run `kernel(worker, call)` for each worker, side by side."""
    compiled = _compiled(kernel)
    if workers == 1:
        compiled.ctypes(0, call)
    else:
        _launcher()(compiled.address, workers, call)


class Locator:
    """Tells Numba to cache by the content of all kernel files, and not beside them.

    By default an edited helper in another file would go unnoticed, and each copy of a project would compile anew.
    """

    @classmethod
    def from_function(cls, function: Any, file: str) -> Locator:
        return cls()

    def get_cache_path(self) -> str:
        return str(_folder())

    def ensure_cache_path(self) -> None:
        _folder().mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return _folder().name

    def get_disambiguator(self) -> str:
        return "kernel"


@functools.cache
def _folder() -> Path:
    here = Path(__file__).parent
    sources = [path.read_bytes() for path in [*sorted(here.glob("*.py")), here.parent / "types.py"]]
    machine = f"{numba.__version__} {numba.config.CPU_NAME} {FEATURES}"
    return (
        Path(numba.config.CACHE_DIR or cache_folder())
        / f"kernels-{hashlib.sha256(b''.join([*sources, machine.encode()])).hexdigest()[:16]}"
    )


@functools.cache
def _can_cache() -> bool:
    try:
        Locator().ensure_cache_path()
    except OSError:
        return False
    return os.access(_folder(), os.W_OK)


@contextmanager
def _compiling() -> Iterator[bool]:
    """Times the block, points Numba to our cache, and says whether that can be written."""
    usual, started = numba.config.CACHE_LOCATOR_CLASSES, time.monotonic()
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.Locator"
    try:
        yield _can_cache()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual
        compile_times.append(time.monotonic() - started)


@functools.cache
def _compiled(kernel: Kernel) -> Any:
    with _compiling() as cache:
        return numba.cfunc(types.void(types.int64, types.int64), cache=cache, error_model="numpy")(kernel)


@functools.cache
def _launcher() -> Callable[[int, int, int], None]:
    with _compiling() as cache:
        return numba.njit("void(int64, int64, int64)", cache=cache, parallel=True, nogil=True)(_launch)


def _launch(kernel: int, workers: int, call: int) -> None:
    for worker in numba.prange(workers):
        _call(kernel, worker, call)


@intrinsic
def _call(_: Any, kernel: Any, worker: Any, call: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(types.int64, types.int64, types.int64), emit
