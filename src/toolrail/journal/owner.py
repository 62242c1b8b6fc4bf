"""Who holds a claim, and whether that process is known to be dead."""

import os
import socket
from functools import cache
from pathlib import Path
from typing import NamedTuple


def this_process() -> str:
    return _name_of(os.getpid())


def is_dead(owner: str) -> bool:
    """True only when it is certain. A process on another machine counts as alive."""
    process, _, table = owner.partition("@")
    pid, _, birth = process.partition(":")
    clock, _, started = birth.partition(":")
    if table != _process_table() or os.name != "posix" or owner == this_process():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except OSError:
        return False
    status = _status_of(int(pid))
    is_successor = bool(started and status.started) and clock == _clock() and status.started != started
    return status.is_zombie or is_successor


@cache
def _name_of(pid: int) -> str:
    return f"{pid}:{_clock()}:{_status_of(pid).started}@{_process_table()}"


class _Status(NamedTuple):
    is_zombie: bool = False
    started: str = ""
    """It tells a process from an earlier one with its id, as in a container that has restarted."""


def _status_of(pid: int) -> _Status:
    """Give what Linux says of a process. Other systems say nothing."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return _Status()
    return _Status(fields[0] == "Z", fields[19])


@cache
def _clock() -> str:
    """Name the clock by which this process reads when others started. A container may have its own."""
    try:
        return str(Path("/proc/self/ns/time").stat().st_ino)
    except OSError:
        return ""


@cache
def _process_table() -> str:
    """Names the space in which process ids mean something. Containers can share a host name, but not this."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        from uuid import getnode

        return f"{socket.gethostname()}/{getnode():x}"
