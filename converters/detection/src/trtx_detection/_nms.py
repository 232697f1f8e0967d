"""The NMS ops. The data decides their sizes, which layers cannot express, so a kernel or the host runs them."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Jumps, Ranks
from trtx_detection._suppress import best_first, by_class, decays, greedy, sizes, tabulate


def multiclass_nms3_reference(
    bboxes: Array,
    scores: Array,
    rois_num: Array | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    sizes(bboxes, scores, rois_num)
    boxes = bboxes.reshape(-1, 4)

    def suppress(score: Array, index: Array) -> tuple[Array, Array]:
        kept = greedy(boxes[index], keep_top_k, nms_threshold, nms_eta, normalized=normalized)
        return score[kept], index[kept]

    images = by_class(scores, rois_num, suppress, background_label, score_threshold, nms_top_k)
    images = [found.take(np.sort(best_first(found.score, keep_top_k))) for found in images]
    if scores.ndim == 2:
        images = [found.take(np.lexsort((found.box, found.label))) for found in images]
    return tabulate(boxes, images)


def multiclass_nms2_reference(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array]:
    return multiclass_nms3_reference(
        bboxes, scores, score_threshold=score_threshold, nms_top_k=nms_top_k, keep_top_k=keep_top_k,
        nms_threshold=nms_threshold, normalized=normalized, nms_eta=nms_eta, background_label=background_label,
    )[:2]  # fmt: skip


def multiclass_nms_reference(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> Array:
    out = multiclass_nms3_reference(
        bboxes, scores, score_threshold=score_threshold, nms_top_k=nms_top_k, keep_top_k=keep_top_k,
        nms_threshold=nms_threshold, normalized=normalized, nms_eta=nms_eta, background_label=background_label,
    )[0]  # fmt: skip
    return out if len(out) else np.full((1, 1), -1, out.dtype)


def matrix_nms_reference(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Array, Array, Array]:
    sizes(bboxes, scores, None)
    boxes = bboxes.reshape(-1, 4)

    def suppress(score: Array, index: Array) -> tuple[Array, Array]:
        decayed = score * decays(boxes[index], gaussian_sigma if use_gaussian else None, normalized=normalized)
        kept = decayed > np.float32(post_threshold)
        return decayed[kept], index[kept]

    images = by_class(scores, None, suppress, background_label, score_threshold, nms_top_k)
    return tabulate(boxes, [found.take(best_first(found.score, keep_top_k)) for found in images])


def _examples(draw: Draw, *, with_rois: bool = False) -> dict[str, object]:
    batch, classes, count = draw.size(1, 3), draw.size(1, 4), draw.size(1, 40)
    arguments: dict[str, object] = {
        "score_threshold": draw.choice(0.0, 0.3),
        "nms_top_k": draw.choice(-1, 5, 20),
        "keep_top_k": draw.choice(-1, 3, 30),
        "normalized": draw.boolean(),
        "background_label": draw.integer(-1, 2),
    }
    boxes, scores = [batch, count, 4], [batch, classes, count]
    if with_rois and draw.boolean():
        rois_num = [draw.integer(1, 12), *(draw.integer(0, 12) for _ in range(draw.integer(0, 2)))]
        boxes, scores = [sum(rois_num), classes, 4], [sum(rois_num), classes]
        arguments["rois_num"] = np.array(rois_num, np.int32)
    arguments["bboxes"] = draw.tensor(boxes, low=0, high=16, step=0.5)
    arguments["scores"] = draw.tensor(scores, low=0.01, high=1, distinct=True)
    return arguments


def _greedy_examples(draw: Draw, *, with_rois: bool = False) -> dict[str, object]:
    attrs = {"nms_threshold": draw.choice(0.3, 0.05, 0.7), "nms_eta": draw.choice(1.0, 0.6)}
    return {**_examples(draw, with_rois=with_rois), **attrs}


def _matrix_examples(draw: Draw) -> dict[str, object]:
    attrs = {"post_threshold": draw.choice(0.0, 0.21), "gaussian_sigma": draw.choice(2.0, 0.5)}
    return {**_examples(draw), **attrs, "use_gaussian": draw.boolean()}


def _nms(
    op: str,
    reference: Callable[..., Any],
    outputs: tuple[str, ...],
    examples: Callable[[Draw], dict[str, object]],
    limits: str = "",
) -> Converter:
    def infer(
        bboxes: TensorType, scores: TensorType, rois_num: TensorType | None = None, *, nms_top_k: int, keep_top_k: int
    ) -> TensorType | tuple[TensorType, ...]:
        images, classes, count = sizes(bboxes, scores, rois_num)
        of_image = classes * (min(count, nms_top_k) if nms_top_k >= 0 else count)
        rows = UpTo(images * (min(of_image, keep_top_k) if keep_top_k >= 0 else of_image))
        types = TensorType(bboxes.dtype, [rows, 6]), TensorType(np.int32, [rows, 1]), TensorType(np.int32, [images])
        return types[: len(outputs)] if len(outputs) > 1 else types[0]

    @converter(
        op,
        reference=reference,
        outputs=outputs,
        slots={"bboxes": "BBoxes"},
        infer=infer,
        examples=examples,
        wide=("BBoxes", "Out"),
        limits=f"Runs as a kernel. Boxes have four coordinates. {limits}".strip(),
        traits=[Jumps(), Ranks()],
    )
    def convert(net: Net, *inputs: Tensor | None) -> NoReturn:
        raise Unsupported("the data decides how many boxes it keeps")

    return convert


multiclass_nms = _nms(
    "multiclass_nms",
    multiclass_nms_reference,
    ("Out",),
    _greedy_examples,
    "Scores are 3-d.",
)
multiclass_nms2 = _nms(
    "multiclass_nms2", multiclass_nms2_reference, ("Out", "Index"), _greedy_examples, "Scores are 3-d."
)
multiclass_nms3 = _nms(
    "multiclass_nms3",
    multiclass_nms3_reference,
    ("Out", "Index", "NmsRoisNum"),
    lambda draw: _greedy_examples(draw, with_rois=True),
)
matrix_nms = _nms(
    "matrix_nms",
    matrix_nms_reference,
    ("Out", "Index", "RoisNum"),
    _matrix_examples,
    "Equal scores keep their order, which Paddle leaves open.",
)


def _count_boxes(boxes: Array | TensorType) -> int:
    if boxes.shape[1:] != (4,):
        raise ValueError(f"Boxes must have the shape [boxes, 4], not {list(boxes.shape)}")
    return boxes.shape[0]


def nms_reference(boxes: Array, *, iou_threshold: float = 1.0) -> Array:
    """The boxes come best first. Unlike in the other ops, those of no area suppress nothing."""
    left, kept = np.arange(_count_boxes(boxes)), []
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    while left.size:
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[left, 2:]) - np.maximum(boxes[best, :2], boxes[left, :2])
        both = np.maximum(sides, 0).prod(1)
        left = left[~(both / (areas[best] + areas[left] - both) > np.float32(iou_threshold))]
    return np.array(kept, np.int64)


def _nms_examples(draw: Draw) -> dict[str, object]:
    boxes = draw.tensor([draw.size(1, 40), 4], low=0, high=16, step=0.5)
    return {"boxes": boxes, "iou_threshold": draw.choice(0.3, 0.05, 0.7)}


@converter(
    "nms",
    reference=nms_reference,
    outputs=("KeepBoxesIdxs",),
    infer=lambda boxes: TensorType(np.int64, [UpTo(_count_boxes(boxes))]),
    examples=_nms_examples,
    wide=("Boxes",),
    limits="Runs as a kernel.",
    traits=[Jumps()],
)
def nms(net: Net, boxes: Tensor) -> NoReturn:
    raise Unsupported("the data decides how many boxes it keeps")
