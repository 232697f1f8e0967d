"""Box, anchor, proposal and NMS ops."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx.ext import Rewrite
from trtx_detection import _proposals
from trtx_detection._box_clip import box_clip
from trtx_detection._box_coder import box_coder
from trtx_detection._nms import matrix_nms, multiclass_nms, multiclass_nms2, multiclass_nms3, nms
from trtx_detection._priors import anchor_generator, prior_box


@hookimpl
def trtx_converters() -> list[Converter]:
    suppressing = [nms, multiclass_nms, multiclass_nms2, multiclass_nms3, matrix_nms]
    return [anchor_generator, prior_box, box_coder, box_clip, *suppressing, *_proposals.CONVERTERS]


@hookimpl
def trtx_passes() -> list[Rewrite]:
    return [_proposals.propose_for_all_levels]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
