"""Who holds a claim, and whether that process is known to be dead."""

import os
import socket
from functools import cache
from pathlib import Path


def this_process() -> str:
    return f"{os.getpid()}@{_process_table()}"


def is_dead(owner: str) -> bool:
    """True only when it is certain. A process on another machine, or one whose id was reused, counts as alive."""
    pid, _, table = owner.partition("@")
    if table != _process_table() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except OSError:
        return False


@cache
def _process_table() -> str:
    """Names the space in which process ids mean something. Containers can share a host name, but not this."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        from uuid import getnode

        return f"{socket.gethostname()}/{getnode():x}"
