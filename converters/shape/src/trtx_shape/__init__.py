"""Ops that measure, rearrange, join, repeat and create tensors."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx.ext import Rewrite
from trtx_shape import _copy, _fill, _join, _lengths, _partial, _repeat, _reshape, _rewrites, _sequence


@hookimpl
def trtx_converters() -> list[Converter]:
    modules = (_copy, _fill, _join, _lengths, _partial, _repeat, _reshape, _sequence)
    return [one for module in modules for one in module.CONVERTERS]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return _rewrites.REWRITES


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).with_name("cases")]
