"""File locks and port reservations. The operating system releases both when their holder exits or crashes."""

import random
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from m3gate.system.outcome import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

LOOPBACK = "127.0.0.1"
PORT_RANGE = range(20000, 32768)  # below Linux's ephemeral ports
MAX_PORT_ATTEMPTS = 200


def create_lock(path: Path) -> "BaseFileLock":
    """Returns an unacquired, blocking lock.

    The file stays after release, because `locks/run` marks a results directory. There is no fallback to a soft lock,
    which would outlive a crashed holder.
    """
    from filelock import FileLock  # deferred, since it is slow to import and most jobs take no lock

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, thread_local=False, preserve_lock_file=True, fallback_to_soft=False)


def acquire_lock(path: Path, resource_name: str) -> AbstractContextManager[object]:
    """Raises `InputError` if the lock is taken. It is held until the result is exited or garbage collected."""
    try:
        return create_lock(path).acquire(blocking=False)
    except TimeoutError:
        raise InputError(
            f"another run is using {resource_name}; wait for it, or give this config another name"
        ) from None


@contextmanager
def reserve_port() -> Iterator[int]:
    """Yields a free TCP port.

    A server binds its port long after the port is selected. Until the context exits, an abstract Unix socket named
    after the port prevents other gates on the node from selecting it.
    """
    for port in random.SystemRandom().sample(PORT_RANGE, MAX_PORT_ATTEMPTS):
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0m3gate-port-{port}")
                with socket.socket() as test_socket:
                    test_socket.bind((LOOPBACK, port))
            except OSError:
                continue
            yield port
            return
    raise InputError(f"found no free port from {PORT_RANGE[0]} to {PORT_RANGE[-1]} in {MAX_PORT_ATTEMPTS} attempts")
