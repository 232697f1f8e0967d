"""Pooling, interpolation and sampling."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx.ext import Rewrite
from trtx_image import _grid_sampler, _interpolate, _patches, _pool, _pyramid, _roi_align, _shuffle


@hookimpl
def trtx_converters() -> list[Converter]:
    return [
        *_pool.CONVERTERS,
        *_interpolate.CONVERTERS,
        *_shuffle.CONVERTERS,
        *_patches.CONVERTERS,
        _grid_sampler.grid_sampler,
        _roi_align.roi_align,
        _pyramid.distribute_fpn_proposals,
        _pyramid.pyramid_roi_align,
    ]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [_pyramid.align_on_all_levels]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
