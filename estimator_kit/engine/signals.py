"""SIGTERM and Ctrl-C, turned into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from estimator_kit.errors import Interrupted


class Signals:
    """A signal raises `Interrupted` at once, unless there is unsaved progress: then it waits in `pending`.

    A second signal never waits.
    """

    def __init__(self, advice: str) -> None:
        self.advice = advice
        self.deferring = False
        self.pending: int | None = None

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def nothing_unsaved(self) -> Iterator[None]:
        was, self.deferring = self.deferring, False
        try:
            if self.pending:
                raise Interrupted(self.pending, self.advice)
            yield
        finally:
            self.deferring = was

    def _handle(self, number: int, frame: FrameType | None) -> None:
        repeated, self.pending = self.pending, number
        if repeated or not self.deferring:
            raise Interrupted(number, self.advice)
