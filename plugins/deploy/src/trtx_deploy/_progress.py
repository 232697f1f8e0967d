"""Progress on stderr, so that stdout holds only results."""

import time
from collections.abc import Callable

from trtx.tooling import complain

Progress = Callable[[str], None]


def timed_progress() -> Progress:
    """Prints each stage after the seconds since it was made."""
    start = time.monotonic()
    return lambda text: complain(f"{time.monotonic() - start:5.1f} s", text)
