"""Generates fused CUDA kernels for regions of a graph."""

from trtx import hookimpl
from trtx.ext import Fuser
from trtx_fused import fusing, plans


@hookimpl
def trtx_fusers() -> list[Fuser]:
    return [Fuser("trtx-fused", fusing.finds, fusing.fuse, plans.bind, plans.sources)]
