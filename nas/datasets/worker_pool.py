"""The pool that decodes image files for preparation and prediction."""

import os

from joblib import Parallel

from nas.parent_process import exit_with_parent


def create_worker_pool(worker_count: int, **options: str) -> Parallel:
    """A joblib pool whose worker processes exit with this process. `options` are those of `Parallel`."""
    return Parallel(worker_count, initializer=exit_with_parent, initargs=(os.getpid(),), **options)
