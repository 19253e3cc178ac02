"""For measurements, which must inherit no memory, threads or compiled code."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context

from nas.errors import NasError
from nas.parent_process import exit_with_parent


def in_fresh_process[R](function: Callable[..., R], *arguments: object, if_killed: str) -> R:
    with ProcessPoolExecutor(1, get_context("spawn"), exit_with_parent, (os.getpid(),)) as process:
        try:
            return process.submit(function, *arguments).result()
        except BrokenExecutor:
            raise NasError(if_killed) from None
