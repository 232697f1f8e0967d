"""How much of the host's memory this process may use."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROCESS = Path("/proc/self")
_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}


def allowed_bytes() -> int:
    """The machine's memory, or the tightest limit of the process's cgroup and those above it."""
    limits = (text for file in _limit_files() if (text := _read(file).strip()).isdecimal())
    return min([int(psutil.virtual_memory().total), *map(int, limits)])


def _limit_files() -> Iterator[Path]:
    groups = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        (root, folder), kind = mount.split()[3:5], system.split()[0]
        if kind in groups:
            # A container may see only its own group, at the top of the mount.
            below = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
            yield from (Path(folder, group, name) for group in (below, *below.parents) for name in _LIMIT_FILES[kind])


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:  # a group need not have every limit
        return ""
