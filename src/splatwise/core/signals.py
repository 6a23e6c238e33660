"""Holding back Ctrl-C, SIGTERM and SIGHUP until a step has ended and been saved."""

import signal
import threading
import time
from typing import Any, Self

# What asks a process to end, besides Ctrl-C. Windows has no SIGHUP.
TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_PATIENCE = 1.0  # seconds; a repeat that comes sooner is an echo, as from `timeout` or torchrun


class HeldSignals:
    """A held signal has its usual effect as the block ends. A second Ctrl-C has it at once."""

    def __init__(self) -> None:
        self._signal = 0
        self._since = 0.0
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only it may set handlers
            for number in (signal.SIGINT, *TERMINATING):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._usual[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._restore()
        if self._signal and error is None:
            signal.raise_signal(self._signal)

    def came(self) -> bool:
        """Whether any rank has had a signal. All ranks must ask together."""
        from splatwise.core.ranks import Ranks  # which loads torch

        agreed = Ranks.current().largest(self._signal)
        if agreed and not self._signal:
            self._hold(agreed, None)
        return bool(agreed)

    def _hold(self, number: int, _: object) -> None:
        if not self._signal:
            self._signal, self._since = number, time.monotonic()
        elif number == self._signal == signal.SIGINT and time.monotonic() > self._since + _PATIENCE:
            self._restore()
            signal.raise_signal(number)

    def _restore(self) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)
