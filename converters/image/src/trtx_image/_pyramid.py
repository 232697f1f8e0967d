"""Boxes on a feature pyramid, where each is pooled from the level that suits its size."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from trtx import Array, Draw, Net, Op, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Editor, Jumps, Peak, rewrite
from trtx_image._roi_align import images_of, roi_align_reference

_MOST_LEVELS = 8


def _count_levels(rois: Array | TensorType, min_level: int, max_level: int) -> int:
    if rois.shape[1:] != (4,):
        raise ValueError(f"the boxes must have the shape [boxes, 4], not {list(rois.shape)}")
    if not 0 <= max_level - min_level < _MOST_LEVELS:
        raise ValueError(f"there must be 1 to {_MOST_LEVELS} levels, not those from {min_level} to {max_level}")
    return max_level - min_level + 1


def distribute_fpn_proposals_reference(
    fpn_rois: Array,
    rois_num: Array | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Array], Array, list[Array]]:
    """The boxes of each level; each box's place among those of all levels; and each level's count for each image."""
    count, images = _count_levels(fpn_rois, min_level, max_level), 1 if rois_num is None else rois_num.size
    sides = (fpn_rois[:, 2:] - fpn_rois[:, :2]).astype(np.float32)
    scales = np.sqrt(np.where((sides < 0).any(1), 0, (sides + np.float32(pixel_offset)).prod(1)))
    octaves = np.log2(scales / np.float32(refer_scale) + np.float32(1e-6), dtype=np.float64).astype(np.float32)
    levels = np.fmin(np.fmax(np.floor(octaves + np.float32(refer_level)), min_level), max_level) - min_level
    of_box, masks = images_of(len(fpn_rois), rois_num, images), [levels == level for level in range(count)]
    places = np.argsort(np.argsort(levels, kind="stable")).astype(np.int32)
    counts = [np.bincount(of_box[mask], minlength=images).astype(np.int32) for mask in masks]
    return [fpn_rois[mask] for mask in masks], places[:, None], counts


def _distribute_infer(
    rois: TensorType, rois_num: TensorType | None, *, min_level: int, max_level: int
) -> tuple[list[TensorType], TensorType, list[TensorType]]:
    levels, boxes = range(_count_levels(rois, min_level, max_level)), rois.shape[0]
    counts = TensorType(np.int32, [math.prod(rois_num.shape) if rois_num else 1])
    parts = [TensorType(rois.dtype, [UpTo(boxes, count=level), 4]) for level in levels]
    return parts, TensorType(np.int32, [boxes, 1]), [counts for _ in levels]


def _boxes_example(draw: Draw) -> tuple[Array, Array, dict[str, Any]]:
    counts = [draw.integer(1, 4) for _ in range(draw.integer(1, 3))]
    # The odd fractions keep every sample off the lines beyond which it counts as zero.
    corners = np.array([[draw.integer(-3, 9) + 0.0371 for _ in "xy"] for _ in range(sum(counts))])
    lengths = np.array([[draw.integer(1, 20) - 0.0113 for _ in "xy"] for _ in range(sum(counts))])
    attrs = {"min_level": 2, "refer_level": 3, "refer_scale": draw.choice(6, 4), "pixel_offset": draw.boolean()}
    return np.hstack([corners, corners + lengths]).astype(np.float32), np.array(counts, np.int32), attrs


def _distribute_examples(draw: Draw) -> dict[str, object]:
    rois, counts, attrs = _boxes_example(draw)
    return {"fpn_rois": rois, "rois_num": counts, **attrs, "max_level": draw.integer(3, 5)}


@converter(
    "distribute_fpn_proposals",
    reference=distribute_fpn_proposals_reference,
    outputs=("MultiFpnRois", "RestoreIndex", "MultiLevelRoIsNum"),
    wide=("FpnRois", "MultiFpnRois"),
    infer=_distribute_infer,
    examples=_distribute_examples,
    limits=f"Runs as a kernel. At most {_MOST_LEVELS} levels.",
    traits=[Jumps()],
)
def distribute_fpn_proposals(net: Net, *inputs: Tensor | None) -> NoReturn:
    raise Unsupported("the data decides how many boxes each level gets")


def pyramid_roi_align_reference(
    x: list[Array],
    rois: Array,
    rois_num: Array | None = None,
    *,
    min_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
    spatial_scales: Sequence[float],
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Array:
    parts, places, counts = distribute_fpn_proposals_reference(
        rois, rois_num, min_level=min_level, max_level=min_level + len(x) - 1, refer_level=refer_level,
        refer_scale=refer_scale, pixel_offset=pixel_offset,
    )  # fmt: skip
    bins: dict[str, Any] = {"pooled_height": pooled_height, "pooled_width": pooled_width}
    pooled = [
        roi_align_reference(*level, **bins, spatial_scale=scale, sampling_ratio=sampling_ratio, aligned=aligned)
        for *level, scale in zip(x, parts, counts, spatial_scales, strict=True)
    ]
    return np.concatenate(pooled)[places[:, 0]]


def _pyramid_infer(
    x: list[TensorType], rois: TensorType, rois_num: TensorType | None, *, pooled_height: int, pooled_width: int
) -> TensorType:
    _count_levels(rois, 1, len(x))
    images = math.prod(rois_num.shape) if rois_num else 1
    if any(level.ndim != 4 or level.shape[:2] != (images, x[0].shape[1]) for level in x):
        raise ValueError("all levels must have the same channels, and an image for each count of RoisNum")
    return TensorType(x[0].dtype, [rois.shape[0], x[0].shape[1], pooled_height, pooled_width])


def _pyramid_examples(draw: Draw) -> dict[str, object]:
    (rois, counts, attrs), channels = _boxes_example(draw), draw.size(1, 11)
    scales = [1.0, 0.5, 0.25][: draw.integer(1, 3)]
    maps = [draw.tensor([len(counts), channels, draw.size(1, 9), draw.size(1, 9)], low=-1, high=1) for _ in scales]
    bins = {"pooled_height": draw.integer(1, 3), "pooled_width": draw.integer(1, 3), "aligned": draw.boolean()}
    tensors = {"x": maps, "rois": rois, "rois_num": counts}
    return {**tensors, **attrs, **bins, "spatial_scales": scales, "sampling_ratio": draw.choice(0, 2)}


@converter(
    "trtx_pyramid_roi_align",
    reference=pyramid_roi_align_reference,
    slots={"rois": "ROIs"},
    wide=("ROIs",),
    infer=_pyramid_infer,
    examples=_pyramid_examples,
    limits="Not an op of Paddle: `distribute_fpn_proposals` and the `roi_align` of each level are rewritten into it.",
    traits=[Peak(lambda x, *boxes: max(x)), Jumps(only=("ROIs",))],
)
def pyramid_roi_align(net: Net, *inputs: object) -> NoReturn:
    raise Unsupported("it exists only as a kernel")


@rewrite("gather")
def align_on_all_levels(editor: Editor, op: Op) -> str | None:
    """Pool the boxes in their own order. The host then need not learn how many each level has."""
    sharing = editor.producer(op.inputs["Index"][0], "distribute_fpn_proposals")
    join = editor.feeder(op.inputs["X"][0], "concat")
    if not (editor.use_kernels and sharing and join) or op.inputs["Index"] != sharing.outputs.get("RestoreIndex"):
        return None
    levels = [level for name in join.inputs["X"] if (level := editor.feeder(name, "roi_align"))]
    along_boxes = all(len(one.inputs) == slots and not editor.attrs(one)["axis"] for one, slots in ((op, 2), (join, 1)))
    wanted = {"ROIs": "MultiFpnRois", "RoisNum": "MultiLevelRoIsNum"}
    given = {slot: tuple(name for level in levels for name in level.inputs.get(slot, ())) for slot in wanted}
    if not along_boxes or len(levels) < len(join.inputs["X"]):
        return "It does not restore the order of pooled boxes."
    if any(given[slot] != sharing.outputs.get(source, ()) for slot, source in wanted.items()):
        return "The levels are not pooled in their order, each with its own counts."
    attrs = [dict(editor.attrs(level)) for level in levels]
    scales = [one.pop("spatial_scale") for one in attrs]
    if any(one != attrs[0] for one in attrs):
        return "The levels are pooled in different ways."
    rules = {name: value for name, value in editor.attrs(sharing).items() if name != "max_level"}
    inputs = {"X": [level.inputs["X"][0] for level in levels], "ROIs": sharing.inputs["FpnRois"]}
    inputs["RoisNum"] = sharing.inputs.get("RoisNum", ())
    call = editor.call(pyramid_roi_align.op, inputs, spatial_scales=scales, **rules, **attrs[0])
    return editor.build([*levels, join, op], {op.writes[0]: call["Out"]})
