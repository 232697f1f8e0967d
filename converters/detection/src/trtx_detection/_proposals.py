"""The first stage of a two-stage detector: the best anchors, moved by their deltas, clipped and suppressed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from trtx import Array, Converter, Draw, Net, Op, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Editor, Jumps, Ranks, rewrite
from trtx_detection._suppress import best_first, greedy

_OUTPUTS = ("RpnRois", "RpnRoiProbs", "RpnRoisNum")
_OF_LEVEL = ("Scores", "BboxDeltas", "ImShape", "Anchors", "Variances")
_MOST_GROWTH = math.log(1000 / 16)
_MOST_LEVELS = 8
_LIMITS = "Runs as a kernel. Equal scores keep their order, which Paddle leaves open."


@dataclass(frozen=True)
class _Rules:
    pre_nms_topN: int
    post_nms_topN: int
    nms_thresh: float
    min_size: float
    eta: float
    pixel_offset: bool

    def most_rows(self, anchors: int) -> int:
        """Of one image. Paddle leaves `post_nms_topN` out along with the suppression."""
        limits = [self.pre_nms_topN, self.post_nms_topN if self.nms_thresh > 0 else 0]
        return max(min([anchors, *(limit for limit in limits if limit > 0)]), 1)


def _sizes(level: Sequence[Array | TensorType], columns: int) -> tuple[int, int]:
    """The numbers of images, and of the anchors of each."""
    scores, deltas, image, *priors = level
    if scores.ndim != 4 or deltas.shape != (scores.shape[0], 4 * scores.shape[1], *scores.shape[2:]):
        raise ValueError("Scores and BboxDeltas must be [N, A, H, W] and [N, 4A, H, W]")
    images, anchors = scores.shape[0], math.prod(scores.shape[1:])
    if image.ndim != 2 or image.shape[0] < images or image.shape[1] < columns:
        raise ValueError(f"each of the {images} images needs a row of {columns} sizes, but there are {image.shape}")
    if any(math.prod(one.shape) != 4 * anchors for one in priors):
        raise ValueError(f"Anchors and Variances must each hold {anchors} boxes")
    return images, anchors


def _decoded(anchors: Array, steps: Array, offset: Any) -> Array:
    sizes = anchors[:, 2:] - anchors[:, :2] + offset
    centres = steps[:, :2] * sizes + (anchors[:, :2] + sizes / 2)
    halves = np.exp(np.minimum(steps[:, 2:], _MOST_GROWTH)) * sizes / 2
    return np.hstack([centres - halves, centres + halves - offset])


def _of_image(
    scores: Array, deltas: Array, image: Array, anchors: Array, variances: Array, rules: _Rules, scale: Any
) -> tuple[Array, Array]:
    """`scale` is that of the older op's image, in whose pixels `min_size` is given. Else it is None."""
    offset, limits = scores.dtype.type(rules.pixel_offset), image[[1, 0]]
    best = best_first(np.fmax(scores.ravel(), -np.inf), rules.pre_nms_topN if rules.pre_nms_topN > 0 else -1)
    kind, cell = np.divmod(best, max(math.prod(scores.shape[1:]), 1))
    listed = cell * len(scores) + kind
    steps = variances.reshape(-1, 4)[listed] * deltas.reshape(len(scores), 4, -1)[kind, :, cell]
    boxes = np.maximum(
        np.minimum(_decoded(anchors.reshape(-1, 4)[listed], steps, offset), np.tile(limits, 2) - offset), 0
    )
    extents = boxes[:, 2:] - boxes[:, :2]
    is_large = (extents if scale is None else extents / scale) + offset >= np.float32(max(rules.min_size, 1))
    is_inside = (boxes[:, :2] + (extents + offset) / 2 <= limits) | (not rules.pixel_offset)
    kept = np.flatnonzero((is_large & is_inside).all(1))
    if not kept.size:
        return np.zeros((1, 4), scores.dtype), np.zeros((1, 1), scores.dtype)
    if rules.nms_thresh > 0:
        most = rules.most_rows(scores.size)
        kept = kept[greedy(boxes[kept], most, rules.nms_thresh, rules.eta, normalized=not rules.pixel_offset)]
    return boxes[kept], scores.ravel()[best[kept], None]


def _proposals(levels: Sequence[Sequence[Array]], rules: _Rules, *, scaled: bool = False) -> tuple[Array, Array, Array]:
    found = []
    for level in levels:
        scores, deltas, image, anchors, variances = level
        for at in range(_sizes(level, 2 + scaled)[0]):
            scale = image[at, 2] if scaled else None
            found.append(_of_image(scores[at], deltas[at], image[at], anchors, variances, rules, scale))
    dtype = levels[0][0].dtype
    boxes, chances = (
        np.concatenate([np.empty((0, width), dtype), *(pair[side] for pair in found)])
        for side, width in ((0, 4), (1, 1))
    )
    return boxes, chances, np.array([len(pair[0]) for pair in found], np.int32)


def _types(levels: Sequence[Sequence[TensorType]], rules: _Rules, *, scaled: bool = False) -> tuple[TensorType, ...]:
    sizes, dtype = [_sizes(level, 2 + scaled) for level in levels], levels[0][0].dtype
    rows = UpTo(sum(images * rules.most_rows(anchors) for images, anchors in sizes))
    lists = sum(images for images, _ in sizes)
    return TensorType(dtype, [rows, 4]), TensorType(dtype, [rows, 1]), TensorType(np.int32, [lists])


def generate_proposals_v2_reference(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Array, Array, Array]:
    """An image with no proposal gets one row of zeros."""
    rules = _Rules(pre_nms_topN, post_nms_topN, nms_thresh, min_size, eta, pixel_offset)
    return _proposals([(scores, bbox_deltas, im_shape, anchors, variances)], rules)


def generate_proposals_reference(
    scores: Array,
    bbox_deltas: Array,
    im_info: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
) -> tuple[Array, Array, Array]:
    rules = _Rules(pre_nms_topN, post_nms_topN, nms_thresh, min_size, eta, pixel_offset=True)
    return _proposals([(scores, bbox_deltas, im_info, anchors, variances)], rules, scaled=True)


def pyramid_proposals_reference(
    scores: list[Array],
    bbox_deltas: list[Array],
    im_shape: list[Array],
    anchors: list[Array],
    variances: list[Array],
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Array, Array, Array]:
    """What `generate_proposals_v2` gives for each level, one after another."""
    rules = _Rules(pre_nms_topN, post_nms_topN, nms_thresh, min_size, eta, pixel_offset)
    return _proposals(list(zip(scores, bbox_deltas, im_shape, anchors, variances, strict=True)), rules)


def _level_example(draw: Draw, images: int) -> dict[str, object]:
    kinds, height, width = draw.integer(1, 3), draw.integer(1, 4), draw.integer(1, 5)
    cells = np.indices((height, width, kinds)).reshape(3, -1)
    corners, sides = cells[1::-1].T * 7.0 - 3, (cells[2, :, None] + 1) * [9.0, 6.5]
    return {
        "scores": draw.tensor([images, kinds, height, width], low=-4, high=4, distinct=True),
        "bbox_deltas": draw.tensor([images, 4 * kinds, height, width], low=-1, high=1),
        "im_shape": draw.tensor([images, 2], low=20, high=40, step=1),
        "anchors": np.hstack([corners, corners + sides]).reshape(height, width, kinds, 4).astype(np.float32),
        "variances": draw.weight([height, width, kinds, 4], low=0.25, high=1, step=0.25),
    }


def _rule_examples(draw: Draw) -> dict[str, object]:
    return {
        "pre_nms_topN": draw.choice(6000, 12, 3),
        "post_nms_topN": draw.choice(1000, 5, -1),
        "nms_thresh": draw.choice(0.31, 0.71),
        "min_size": draw.choice(0.1, 4.3, 100.0),
        "eta": draw.choice(1.0, 0.8),
    }


def _v2_examples(draw: Draw) -> dict[str, object]:
    return {**_level_example(draw, draw.size(1, 3)), **_rule_examples(draw), "pixel_offset": draw.boolean()}


def _older_examples(draw: Draw) -> dict[str, object]:
    images = draw.integer(1, 3)
    tensors = {name: one for name, one in _level_example(draw, images).items() if name != "im_shape"}
    info = [[draw.integer(20, 40), draw.integer(20, 40), draw.choice(1.0, 1.5, 0.75)] for _ in range(images)]
    return {**tensors, "im_info": np.array(info, np.float32), **_rule_examples(draw)}


def _pyramid_examples(draw: Draw) -> dict[str, object]:
    levels = [_level_example(draw, draw.size(1, 2)) for _ in range(draw.integer(1, 3))]
    tensors = {name: [level[name] for level in levels] for name in levels[0]}
    return {**tensors, **_rule_examples(draw), "pixel_offset": draw.boolean()}


def _proposing(op: str, limits: str = _LIMITS, **options: Any) -> Converter:
    wide = (*_OF_LEVEL, "ImInfo", *_OUTPUTS[:2])

    @converter(op, outputs=_OUTPUTS, wide=wide, limits=limits, traits=[Jumps(), Ranks()], **options)
    def convert(net: Net, *inputs: Tensor) -> NoReturn:
        raise Unsupported("the data decides how many boxes it keeps")

    return convert


generate_proposals_v2 = _proposing(
    "generate_proposals_v2",
    reference=generate_proposals_v2_reference,
    infer=lambda *level, **attrs: _types([level], _Rules(**attrs)),
    examples=_v2_examples,
)
generate_proposals = _proposing(
    "generate_proposals",
    reference=generate_proposals_reference,
    infer=lambda *level, **attrs: _types([level], _Rules(**attrs, pixel_offset=True), scaled=True),
    examples=_older_examples,
)
pyramid_proposals = _proposing(
    "trtx_pyramid_proposals",
    "Not an op of Paddle: the `generate_proposals_v2` ops whose results are joined are rewritten into it.",
    reference=pyramid_proposals_reference,
    infer=lambda *lists, **attrs: _types(list(zip(*lists, strict=True)), _Rules(**attrs)),
    examples=_pyramid_examples,
)


@rewrite("concat")
def propose_for_all_levels(editor: Editor, op: Op) -> str | None:
    """One op for a pyramid's levels. They then run side by side, and what follows meets one size instead of five."""
    found = [editor.producer(name, "generate_proposals_v2") for name in op.inputs["X"]]
    levels = [level for level in found if level]
    if not editor.use_kernels or not 1 < len(set(levels)) == len(found) <= _MOST_LEVELS:
        return None
    if any(editor.attrs(level) != editor.attrs(levels[0]) for level in levels):
        return "The levels have different attributes."
    lists = {slot: [level.inputs[slot][0] for level in levels] for slot in _OF_LEVEL}
    call, joins, results = editor.call(pyramid_proposals.op, lists, **editor.attrs(levels[0])), [], {}
    for slot in _OUTPUTS:
        names = tuple(name for level in levels for name in level.outputs.get(slot, ()))
        if any(map(editor.needed, names)):
            readers = {editor.only_reader(name, "concat") for name in names}
            join = readers.pop()
            if readers or not join or dict(join.inputs) != {"X": names} or editor.attrs(join)["axis"]:
                return f"The levels' {slot} are not only joined, in the same order."
            joins.append(join)
            results[join.writes[0]] = call[slot]
    return editor.build([*levels, *joins], results)


CONVERTERS = [generate_proposals, generate_proposals_v2, pyramid_proposals]
