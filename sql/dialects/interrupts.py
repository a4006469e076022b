"""Making Ctrl-C and SIGTERM reach a query that is under way.

Python runs a signal's handler on the main thread, and only once that is out of the driver's call, or has waited for the
thread that is in it. But it writes the signal's number to the "wakeup" socket at once, and another thread can watch
that. The handlers themselves stay as they are, since Prefect checks that its own is in place.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_STOPPING = {signal.SIGINT, signal.SIGTERM}
_REPEAT_SECONDS = 0.5


@contextmanager
def cancelled_by_signals(cancel: Callable[[], None]) -> Iterator[None]:
    """Calls `cancel` from another thread if the process is told to stop during the block."""
    if threading.current_thread() is not threading.main_thread():  # the only one that signals interrupt
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    previous_fd = signal.set_wakeup_fd(sender.fileno())
    done = threading.Event()

    def watch() -> None:
        while signals := receiver.recv(64):
            if previous_fd != -1:  # an event loop was listening
                with suppress(OSError):
                    os.write(previous_fd, signals)
            if _STOPPING.intersection(signals):
                _cancel_until(done, cancel)

    watcher = threading.Thread(target=watch, name="recmill-signals", daemon=True)
    try:
        watcher.start()
        yield
    finally:
        signal.set_wakeup_fd(previous_fd)
        done.set()
        sender.close()
        watcher.join()
        receiver.close()


def _cancel_until(done: threading.Event, cancel: Callable[[], None]) -> None:
    """A cancel that arrives between two statements is lost, so it is repeated."""
    while True:
        with suppress(Exception):  # the process is stopping, and has no use for a second error
            cancel()
        if done.wait(_REPEAT_SECONDS):
            return
