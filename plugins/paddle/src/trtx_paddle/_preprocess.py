"""The size of an image after the `Preprocess` steps that PaddleDetection lists beside an exported model."""

from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

from trtx import TrtxError

Size = tuple[int, int]
"""Height and width."""

_KEEP_THE_SIZE = ("Decode", "Normalize", "NormalizeImage", "Permute")


def image_size(config: Mapping[Any, Any]) -> Size | None:
    """None if it depends on the image, or on a step that is not known here."""
    steps = config["Preprocess"]
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise TrtxError("has a Preprocess that is not a list of steps")
    size = None
    for step in steps:
        size = _after(step, size)
    return size


def _after(step: Mapping[Any, Any], size: Size | None) -> Size | None:
    match step.get("type"):
        case "Resize" if step.get("keep_ratio") or step.get("max_size"):
            return None
        case "Resize" | "LetterBoxResize":
            return _pair(step.get("target_size"))
        case "Pad":
            return _pair(step.get("size"))
        case "PadStride" if size and step.get("stride"):
            stride, _ = _pair(step["stride"])
            return -(-size[0] // stride) * stride, -(-size[1] // stride) * stride
        case "WarpAffine" if not step.get("keep_res"):
            return _pair([step.get("input_h", 512), step.get("input_w", 512)])
        case "TopDownEvalAffine":
            width, height = _pair(step.get("trainsize"))
            return height, width
        case kind:
            return size if kind in (*_KEEP_THE_SIZE, "PadStride") else None


def _pair(given: Any) -> Size:
    match given if isinstance(given, list) else [given, given]:
        case [int(first), int(second)] if min(first, second) > 0:
            return first, second
    raise TrtxError(f"has {brief(given)} for a size in its Preprocess, where one or two positive whole numbers belong")
