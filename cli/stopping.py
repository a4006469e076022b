"""Ending a command on Ctrl-C or SIGTERM: promptly, with one line, and with its run's record complete."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

# Under the ten seconds after which Docker kills a container that it has asked to stop.
_GRACE_SECONDS = 8
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """Raised for SIGTERM too, since libraries already know how to unwind from Ctrl-C."""


@contextmanager
def stoppable(grace_seconds: float = _GRACE_SECONDS, is_normal_end: bool = False) -> Iterator[None]:
    """The first signal raises `Stopped`. The process exits when that has unwound, or when the grace is over.

    The exit code is 128 plus the signal's number, as in a shell, or 0 if a signal is how the command normally ends.
    """
    if threading.current_thread() is not threading.main_thread():  # signals reach no other
        yield
        return
    stop = _Stop(grace_seconds, is_normal_end)
    with ExitStack() as undo:
        stop.listen(undo)
        try:
            yield
        finally:
            # Whatever is raised after a signal is its echo: libraries wrap the exception, or fail in cleaning up.
            if stop.signal_number:
                stop.exit()


class _Stop:
    def __init__(self, grace_seconds: float, is_normal_end: bool) -> None:
        self.signal_number = 0  # of the first signal, once one has come
        self._grace_seconds = grace_seconds
        self._is_normal_end = is_normal_end
        self._is_unwinding = False
        self._usual_hook = sys.unraisablehook

    def listen(self, undo: ExitStack) -> None:
        """Closing `undo` puts everything back."""
        # Python runs a handler only between bytecodes, and one LAPACK call can take minutes. But it writes the
        # signal's number to this pipe at once.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        undo.callback(os.close, writer)
        previous_fd = signal.set_wakeup_fd(writer)
        undo.callback(signal.set_wakeup_fd, previous_fd)
        threading.Thread(target=self._watch, args=[reader], daemon=True).start()
        undo.callback(setattr, sys, "unraisablehook", self._usual_hook)
        sys.unraisablehook = self._on_unraisable
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as in a script's background job
                previous_handler = signal.signal(number, self._on_signal)
                undo.callback(signal.signal, number, previous_handler)

    def exit(self) -> NoReturn:
        """At once, since Python would wait for threads that are still computing."""
        with suppress(OSError, RuntimeError):  # a closed terminal, or a stream that the signal caught in mid-write
            sys.stdout.flush()
            print(f"recmill: {self._reason()}", file=sys.stderr, flush=True)
        os._exit(0 if self._is_normal_end else 128 + self.signal_number)

    def _reason(self) -> str:
        return f"Stopped by {'Ctrl-C' if self.signal_number == signal.SIGINT else 'SIGTERM'}."

    def _on_signal(self, number: int, _frame: Any) -> None:
        self.signal_number = self.signal_number or number
        if not self._is_unwinding:  # `timeout` sends its signal twice, and the second must not cut the clean-up short
            self._is_unwinding = True
            raise Stopped(self._reason())

    def _on_unraisable(self, unraisable: Any) -> None:
        """An exception in a destructor or in a callback from C goes nowhere, so ours is raised again a little later."""
        if not isinstance(unraisable.exc_value, Stopped):
            self._usual_hook(unraisable)
            return
        self._is_unwinding = False
        threading.Timer(0.05, os.kill, [os.getpid(), self.signal_number]).start()

    def _watch(self, reader: int) -> None:
        """Ends the process when the grace is over, whatever the main thread is doing."""
        with open(reader, "rb", buffering=0) as numbers:
            while byte := numbers.read(1):
                if byte[0] in _SIGNALS:
                    self.signal_number = self.signal_number or byte[0]
                    time.sleep(self._grace_seconds)
                    self.exit()
