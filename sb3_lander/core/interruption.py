"""Handles SIGINT and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class StopRequest:
    """A signal raises KeyboardInterrupt. While deferred, the first is only recorded, to allow a checkpoint."""

    is_requested = is_deferred = False

    def _handle_signal(self, number: int, frame: object) -> None:
        if self.is_requested or not self.is_deferred:
            raise KeyboardInterrupt
        self.is_requested = True

    @contextlib.contextmanager
    def handle_signals(self) -> Iterator[None]:
        signal_numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        previous_handlers = {number: signal.signal(number, self._handle_signal) for number in signal_numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
