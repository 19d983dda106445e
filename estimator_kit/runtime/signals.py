"""Turns SIGTERM, SIGHUP and Ctrl-C into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from estimator_kit.errors import Interrupted


class Signals:
    """A signal raises `Interrupted` at once, except in the training loop and in a save: then it waits in `pending`.

    The training hook looks there after each step, saves, and raises it. Only a second Ctrl-C gives up unsaved steps:
    schedulers and closing terminals often send their signal twice.
    """

    def __init__(self, advice: str) -> None:
        self.advice = advice
        self.deferring = False
        self.pending: int | None = None
        self._saving = False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        numbers = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` leaves it
            numbers.append(signal.SIGHUP)
        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle) for number in numbers if is_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Makes every signal wait, so that none interrupts a save."""
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def stop_deferring(self) -> None:
        """Makes signals raise at once again, starting with one that is pending."""
        self.deferring = False
        if self.pending:
            raise Interrupted(self.pending, self.advice)

    @contextlib.contextmanager
    def nothing_unsaved(self) -> Iterator[None]:
        """Lets a signal interrupt the block at once, since it would lose no step."""
        was = self.deferring
        try:
            self.stop_deferring()
            yield
        finally:
            self.deferring = was

    def _handle(self, number: int, frame: FrameType | None) -> None:
        insisted = self.pending == number == signal.SIGINT
        self.pending = self.pending or number
        if not self._saving and (insisted or not self.deferring):
            raise Interrupted(number, self.advice)
