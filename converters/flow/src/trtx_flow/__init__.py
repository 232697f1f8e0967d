"""Loops, branches and tensor arrays."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx_flow import _array_ops, _branch, _helpers, _loop


@hookimpl
def trtx_converters() -> list[Converter]:
    return [_loop.while_, _branch.if_, *_array_ops.CONVERTERS, *_helpers.CONVERTERS]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
