"""How much more memory this process may take, as far as the system says."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def room() -> float:
    """In bytes, under the machine's memory and swap, a container's cap and `ulimit`.

    Other processes are left out, so that a busy moment refuses nothing. Only Linux is asked: other
    systems grow their swap as it is needed.
    """
    if sys.platform != "linux":
        return math.inf
    import resource

    try:
        status, machine = _sizes(_PROC / "self" / "status"), _sizes(_PROC / "meminfo")
        swap, held = machine["SwapTotal"], status.get("RssAnon", status["VmRSS"])
        caps = [(min(machine["MemTotal"], _container_cap()) + swap, held)]
        for kind, taken in [
            (resource.RLIMIT_RSS, status["VmRSS"]),
            (resource.RLIMIT_DATA, status["VmData"]),
            (resource.RLIMIT_AS, status["VmSize"]),
        ]:
            if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                caps.append((cap, taken))
    except (OSError, KeyError, ValueError):
        return math.inf
    return max(min(cap - taken for cap, taken in caps), 0)


def _sizes(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {words[0].rstrip(":"): 1024 * int(words[1]) for words in lines if words[2:] == ["kB"]}


def _container_cap() -> float:
    """The least cap of this process's control group and of those above it, in either version."""
    files = []
    with suppress(OSError):
        for line in (_PROC / "self" / "cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            for group in (path := Path(name.lstrip(os.sep)), *path.parents):
                if not controllers:
                    files.append(_CGROUPS / group / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append(_CGROUPS / "memory" / group / "memory.limit_in_bytes")
    caps = [math.inf]
    for file in files:
        with suppress(OSError, ValueError):  # Absent, or "max".
            caps.append(int(file.read_text()))
    return min(caps)
