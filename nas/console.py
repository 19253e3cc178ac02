"""What a command shows: messages, progress, and errors as one line."""

import io
import sys
import threading
from collections.abc import Callable

import typer
from tqdm import tqdm

from nas.errors import NasError

SECONDS_BETWEEN_LOG_LINES = 15


def say(text: str) -> None:
    with Bar.external_write_mode():
        print(text, flush=True)


def warn(text: str) -> None:
    with Bar.external_write_mode():
        print(f"warning: {text}", file=sys.stderr, flush=True)


def run(*commands: Callable[..., object], description: str | None = None) -> None:
    """Run one function as a script, or several as sub-commands. What the user can fix ends in one line and exit 1."""
    app = typer.Typer(help=description, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command()(command)
    try:
        app()
    except NasError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")


class Bar(tqdm):
    monitor_interval = 0  # miniters=0 leaves the monitor thread nothing to do

    def advance(self, n: int = 1, note: str = "") -> None:
        if note:
            self.set_postfix_str(note, refresh=False)
        self.update(n)


# The default lock has a semaphore, which a killed stage would leak.
Bar.set_lock(threading.RLock())


class _LineStream(io.TextIOBase):
    """Writes each redraw of a bar to standard error as a line of its own."""

    def write(self, text: str) -> int:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
        return len(text)


def progress(description: str, total: int, done: int = 0) -> Bar:
    """A context manager: a bar on a terminal, and an occasional plain line in a log. Both go to standard error."""
    is_terminal = sys.stderr.isatty()
    return Bar(
        desc=description,
        total=total,
        initial=done,
        file=sys.stderr if is_terminal else _LineStream(),
        bar_format="{desc}: " + "{bar} " * is_terminal + "{n}/{total}, {elapsed} elapsed, {remaining} left{postfix}",
        mininterval=0.5 if is_terminal else SECONDS_BETWEEN_LOG_LINES,
        miniters=0,
        smoothing=0,  # the mean rate includes the pauses for testing and checkpoints
        dynamic_ncols=is_terminal,
        position=None if is_terminal else 0,  # a nested bar must not write cursor movements to a log
    )
