"""Generates one CUDA kernel for a whole turn of a small loop, such as a decoder's.

Such a turn is dozens of tiny ops, each of which takes longer to launch than to compute.
"""

from trtx import hookimpl
from trtx.ext import Fuser
from trtx_turns import fusing, plans


@hookimpl
def trtx_fusers() -> list[Fuser]:
    return [Fuser("trtx-turns", fusing.finds, fusing.fuse, plans.bind, plans.sources, for_loops=True)]
