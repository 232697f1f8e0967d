"""Keeps fp32 true.

TensorRT-RTX runs convolutions and products in TF32 whatever the builder is told, unless NVIDIA_TF32_OVERRIDE is 0 when
it makes its first builder or context. That holds for the life of the process. It reads the variable again whenever it
builds or loads a plan, and a plan loads only under the value that it was built with. cuBLAS and cuDNN obey the variable
too, so it is set for those moments alone, and never in `os.environ`.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from trtx._errors import TrtxError
from trtx._net.tensorrt import is_rtx

VARIABLE = "NVIDIA_TF32_OVERRIDE"


@dataclass
class _Process:
    first_use: str | None = None
    """The precision that decided `is_off`."""
    is_off: bool = True
    """Whether TF32 is turned off. So it is for fp16 and bf16 too, since some of their ops compute in fp32."""
    has_real_device: bool = False
    has_builder: bool = False
    holders: int = 0
    """The running blocks that need the variable."""


_process, _lock = _Process(), threading.Lock()


def claim(precision: str, *, simulated: bool) -> None:
    """Settle on TF32 as `precision` needs, or say why this process cannot. A user's own value is never changed."""
    if not is_rtx():
        return
    own = os.environ.get(VARIABLE)
    if own is not None and _rules_out(precision, is_off=own == "0"):
        raise TrtxError(f"{VARIABLE}={own} is set, which rules out {precision}. Unset it, or change precision.")
    expect(precision)
    if simulated:  # nothing runs on tensor cores there
        return
    if _rules_out(precision, is_off=_process.is_off):
        raise TrtxError(
            f"This process has already used {_process.first_use}, so it cannot use {precision}: TensorRT "
            f"settles on {VARIABLE} only once. Use a separate process for each precision."
        )
    _process.has_real_device = True


def expect(precision: str) -> None:
    """For work that uses TensorRT before a model of this precision is compiled, and would else settle it otherwise."""
    _decide(precision, is_off=precision != "tf32" and os.environ.get(VARIABLE) in (None, "0"))


def leave_tf32() -> None:
    """Let TensorRT settle on TF32 as it would without trtx, unless it has settled already."""
    _decide("TensorRT's own choice of TF32", is_off=os.environ.get(VARIABLE) == "0")


def tf32_setting() -> str | None:
    """The value of NVIDIA_TF32_OVERRIDE under which this process builds and loads plans."""
    return os.environ.get(VARIABLE, "0" if _process.is_off and _process.has_real_device else None)


def on_real_devices() -> str:
    """That value in words, as it is once a real device is in use."""
    return os.environ.get(VARIABLE, "0" if _process.is_off else "unset")


def tf32_override() -> AbstractContextManager[None]:
    """Puts `tf32_setting` in force. A real device has TensorRT load an engine or make a context only inside this."""
    return _set_to_zero() if tf32_setting() == "0" else nullcontext()


@contextmanager
def making_builder() -> Iterator[None]:
    """The first builder settles TensorRT even if it serves the simulator, and a model on a GPU may follow."""
    with _set_to_zero() if _process.is_off and not _process.has_builder and is_rtx() else nullcontext():
        yield
    _process.has_builder = True


@contextmanager
def _set_to_zero() -> Iterator[None]:
    with _lock:
        _process.holders += 1
        if VARIABLE not in os.environ:
            os.putenv(VARIABLE, "0")
    try:
        yield
    finally:
        with _lock:
            _process.holders -= 1
            if not _process.holders and VARIABLE not in os.environ:
                os.unsetenv(VARIABLE)


def _decide(use: str, *, is_off: bool) -> None:
    with _lock:
        if _process.first_use is None:
            _process.first_use, _process.is_off = use, is_off


def _rules_out(precision: str, *, is_off: bool) -> bool:
    return precision == ("tf32" if is_off else "fp32")
