"""Terminates a child process when the process that started it is gone, whatever signal ended that one."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

CHILD_VARIABLE = "NAS_EXIT_WITH_PARENT"
MARKER_VARIABLES = {CHILD_VARIABLE, "DVC_STAGE"}
POLL_INTERVAL_SECONDS = 0.2


def get_child_environment() -> dict[str, str]:
    """The environment for a stage or command that must not outlive this process. It is no DVC stage itself."""
    return {name: value for name, value in os.environ.items() if name != "DVC_STAGE"} | {CHILD_VARIABLE: "1"}


def exit_with_parent(parent_pid: int) -> None:
    """The initializer of a worker process."""
    _start_watchdog({psutil.Process(): parent_pid})


def exit_with_supervisor() -> None:
    """If DVC or one of our commands started this process, exit with it. A shell or a launcher may lie in between."""
    parent_pids, process = {}, psutil.Process()
    with suppress(psutil.Error):  # an ancestor that belongs to another user, such as a SLURM daemon, ends the chain
        while MARKER_VARIABLES & process.environ().keys():
            parent_pids[process] = process.ppid()
            process = psutil.Process(parent_pids[process])
    if parent_pids:
        _start_watchdog(parent_pids)


def _start_watchdog(parent_pids: dict[psutil.Process, int]) -> None:
    def terminate_when_orphaned() -> None:
        with suppress(psutil.NoSuchProcess):
            # An orphan gets a new parent at once, even while the old one is still a zombie.
            while all(process.ppid() == parent_pid for process, parent_pid in parent_pids.items()):
                time.sleep(POLL_INTERVAL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=terminate_when_orphaned, daemon=True).start()
