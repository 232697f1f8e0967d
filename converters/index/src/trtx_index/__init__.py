"""Ops that pick, overwrite, shift or pad elements by their position."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx_index import _gather, _index_put, _move, _pad, _scatter, _select, _set_value, _slice, _unique


@hookimpl
def trtx_converters() -> list[Converter]:
    modules = (_gather, _index_put, _move, _pad, _scatter, _select, _set_value, _slice, _unique)
    return [one for module in modules for one in module.CONVERTERS]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).with_name("cases")]
