"""Signal handlers that shut a command down gracefully."""

import os
import signal
import stat
import sys
import threading

from sarsynth.client.errors import DetachedExit

_hangup_received = threading.Event()


def install_signal_handlers() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, which stops the workers and releases `--out`."""
    signal.signal(signal.SIGTERM, _handle_termination)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` sets SIG_IGN.
        signal.signal(signal.SIGHUP, _handle_hangup)


def _handle_termination(*_: object) -> None:
    # A remote service finishes the job when an SSH session drops.
    exit_type = DetachedExit if _hangup_received.is_set() else SystemExit
    raise exit_type(128 + signal.SIGTERM)


def _handle_hangup(*_: object) -> None:
    # The shell and the kernel each send SIGHUP, and the second would interrupt the shutdown.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _hangup_received.set()
    # So would the EIO of a write to the closed terminal.
    null_fd = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        if stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
            os.dup2(null_fd, stream.fileno())
    os.close(null_fd)
    signal.raise_signal(signal.SIGTERM)  # In `serve`, uvicorn has its own handler for it.
