"""Normalisations."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx.ext import Rewrite
from trtx_norm.features import data_norm
from trtx_norm.measured import group_norm, instance_norm, layer_norm
from trtx_norm.squares import lrn, norm
from trtx_norm.stored import BATCH_NORMS, affine_channel, spell_as_arithmetic


@hookimpl
def trtx_converters() -> list[Converter]:
    return [*BATCH_NORMS, affine_channel, layer_norm, group_norm, instance_norm, lrn, norm, data_norm]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [spell_as_arithmetic]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
