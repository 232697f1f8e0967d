"""Keeps fp32 true.

TensorRT-RTX runs convolutions in TF32 whatever the builder is told, unless NVIDIA_TF32_OVERRIDE is 0. NVIDIA's
libraries read that variable once in a process, and a plan loads only under the value that it was built with.
"""

import os

from trtx._errors import TrtxError
from trtx._net.tensorrt import is_rtx

VARIABLE = "NVIDIA_TF32_OVERRIDE"
_SET_BY_TRTX = "TRTX_SET_TF32_OVERRIDE"  # in the environment, so that a child process can tell it from a user's own
_first: list[tuple[str, str | None]] = []
"""The first precision that this process used, and the variable's value then."""


def current() -> str | None:
    return os.environ.get(VARIABLE)


def claim(precision: str, *, simulated: bool) -> None:
    """Set the variable as `precision` needs, or say why this process cannot. A user's own value is never changed."""
    if not is_rtx():
        return
    if not _first:
        if os.environ.pop(_SET_BY_TRTX, None) is not None and current() == "0":  # inherited from a parent's trtx
            del os.environ[VARIABLE]
        if precision != "tf32" and current() is None:
            os.environ[VARIABLE], os.environ[_SET_BY_TRTX] = "0", "1"
    if _rules_out(current(), precision) and current() is not None and _SET_BY_TRTX not in os.environ:
        raise TrtxError(f"{VARIABLE}={current()} is set, which rules out {precision}. Unset it, or change precision.")
    if not _first:
        _first.append((precision, current()))
    used, value = _first[0]
    if _rules_out(value, precision) and not simulated:  # nothing runs on tensor cores there
        raise TrtxError(
            f"This process has already used {used}, so it cannot use {precision}: NVIDIA's libraries "
            f"read {VARIABLE} only once. Use a process for each."
        )


def _rules_out(value: str | None, precision: str) -> bool:
    return (precision == "fp32" and value != "0") or (precision == "tf32" and value == "0")
