"""Runs a command in a network namespace that has nothing but loopback, and with a home of its own.

Ray and Triton are tested and measured only in there, so that nothing can reach them, and they can reach nothing.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 1
_INSIDE = "--inside"


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def main(command: list[str]) -> int:
    if command[:1] != [_INSIDE]:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, _INSIDE, *command])
    if not is_isolated():
        sys.exit(f"The new namespace has more than loopback: {socket.if_nameindex()}")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with tempfile.TemporaryDirectory(prefix="home-", dir="/tmp") as home:  # short, as Ray puts sockets in it
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n", "utf-8")  # or Ray asks in which cloud it runs
        unproxied = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return subprocess.call(command[1:], env={**unproxied, "HOME": home, "RAY_TMPDIR": home})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
