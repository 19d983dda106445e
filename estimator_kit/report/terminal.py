"""Messages, tables and progress on stderr. Users' text is never read as markup."""

import contextlib
import datetime
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, cast

from absl import flags
from absl import logging as absl_logging
from absl.logging import converter
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text


class _Stderr:
    """Wraps `sys.stderr`, and drops the output once the pipe or terminal is closed, so that the job continues."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        try:
            if sys.stderr:
                sys.stderr.write(text)
                sys.stderr.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def flush(self) -> None:
        """`write` has flushed."""


console = Console(file=cast(IO[str], _Stderr()), markup=False, highlight=False, emoji=False)
log = logging.getLogger("estimator_kit")
ON_THE_BAR = {"on_the_bar": True}
"""Pass as `extra` for a message that a terminal can skip, because its progress bar shows the same."""


def _is_shown(level: int) -> bool:
    """Whether absl's verbosity lets messages of this level through. Unless it was set, it is INFO, as in `app.run`."""
    verbosity = absl_logging.INFO if flags.FLAGS["verbosity"].using_default_value else absl_logging.get_verbosity()
    return converter.standard_to_absl(level) <= verbosity


class _Handler(absl_logging.PythonHandler):
    """Prints above the progress bar. In a program under `absl.app.run`, absl's own handler gets the messages."""

    def emit(self, record: logging.LogRecord) -> None:
        if not _is_shown(record.levelno) or (console.is_terminal and getattr(record, "on_the_bar", False)):
            return
        if absl_logging.get_absl_handler() in logging.root.handlers:
            absl_logging.get_absl_handler().handle(record)
        else:
            text = self.format(record) if _is_shown(logging.DEBUG) else logging.Formatter().format(record)
            console.print(text, style="yellow" if record.levelno >= logging.WARNING else None, soft_wrap=True)


_HANDLER = _Handler()


def start_logging() -> None:
    """Sends the kit's messages to stderr, unless the calling program has given their logger a handler."""
    if not log.handlers:
        log.addHandler(_HANDLER)
    log.setLevel(log.level or logging.DEBUG)  # the handlers filter, so that train.log does not depend on the verbosity
    log.propagate = False


def show_absl_messages() -> None:
    """Prints what a user's code logs through `absl.logging` in the same way as the kit's messages."""
    flags.FLAGS.set_default("verbosity", absl_logging.INFO)
    absl_logging.get_absl_logger().addHandler(_HANDLER)
    absl_logging.get_absl_logger().propagate = False


def hide_tensorflow_messages(record: logging.LogRecord) -> bool:
    """A logging filter that drops the messages of TensorFlow, Keras and their add-ons, except errors."""
    return record.levelno >= logging.ERROR or not re.search(r"-packages/(tensor|tf_keras|keras)", record.pathname)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Returns a plain-text table below `title`."""
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        drawn.add_row(*(Text(number(cell)) for cell in row))
    plain = Console(width=200, color_system=None, markup=False, emoji=False)
    with plain.capture() as captured:
        plain.print(drawn)
    return "\n".join([title, *(f" {line}".rstrip() for line in captured.get().splitlines())])


def number(value: Any) -> str:
    """Formats a float with four decimals, or three digits if it is very large or small. Other values go to `str`."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    """Formats seconds as H:MM:SS."""
    return str(datetime.timedelta(seconds=round(seconds)))


class Meter:
    """A progress bar with the speed and the time left. It is drawn only on a terminal."""

    def __init__(self, what: str, total: int, done: int = 0) -> None:
        columns = [progress.TextColumn(what), progress.BarColumn(20), progress.MofNCompleteColumn()]
        status = progress.TextColumn("{task.description}", markup=False)
        self._bar = progress.Progress(
            *columns, status, console=console, refresh_per_second=2, redirect_stdout=False, transient=True
        )
        self._task = self._bar.add_task("", total=total, completed=done)
        self._total = total
        self._first: tuple[float, int] | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator["Meter"]:
        """Draws the bar inside the block."""
        with self._bar if console.is_terminal and _is_shown(logging.INFO) else contextlib.nullcontext():
            yield self

    def counting(self, items: Iterable[Any], size: Callable[[Any], int] = lambda item: 1) -> Iterator[Any]:
        """Yields `items`, and advances by the `size` of each. Without a terminal, it logs every ten seconds."""
        logged_at, done = time.monotonic(), 0
        for item in items:
            yield item
            done += size(item)
            status = self.advance_to(done)
            if time.monotonic() - logged_at > 10:
                logged_at = time.monotonic()
                log.info("%d/%d%s", done, self._total, status, extra=ON_THE_BAR)

    def advance_to(self, done: int, status: str = "", examples_each: int = 1) -> str:
        """Moves the bar to `done`, and returns its text. The speed is measured from the first call, after start-up."""
        now = time.monotonic()
        started, done_at_start = self._first = self._first or (now, done)
        if done > done_at_start:
            seconds_each = (now - started) / (done - done_at_start)
            left = duration(seconds_each * (self._total - done))
            status += f"  {examples_each / seconds_each:,.0f} examples/s  {left} left"
        self._bar.update(self._task, completed=done, description=status)
        return status
