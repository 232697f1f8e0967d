"""Limits on what trtx reads, set far above real use, so that a hostile file is refused quickly."""

import math
import os
from collections.abc import Sequence

from trtx._errors import TrtxError

DEFAULTS = {
    "file_bytes": 16 << 30,  # weights, data and built files
    "graph_bytes": 256 << 20,  # a graph or case file
    "ops": 200_000,
    "nesting": 64,
    "tensor_bytes": 8 << 30,
    "matrix": 10_000,  # combinations of one case
    "turns": 1_000_000,  # of one run of one loop
}


class PastLimit(TrtxError):
    pass


def limit(name: str) -> int:
    """The variable TRTX_MAX_<NAME> moves it."""
    variable = f"TRTX_MAX_{name.upper()}"
    text = os.environ.get(variable, str(DEFAULTS[name]))
    if not text.isdecimal():
        raise TrtxError(f"{variable} must be a whole number, not {text!r}.")
    return int(text)


def check_limit(name: str, amount: int, what: str) -> None:
    """Refuse `what` if `amount` is past the limit `name`."""
    if amount > (most := limit(name)):
        raise PastLimit(
            f"{what} is past a limit: {amount:,} against {most:,} ({name.replace('_', ' ')}). "
            f"If you trust it, raise the limit with TRTX_MAX_{name.upper()}."
        )


def check_tensor(shape: Sequence[int], itemsize: int, what: str) -> None:
    check_limit("tensor_bytes", math.prod(shape) * itemsize, what)
