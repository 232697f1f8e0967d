"""NMS for the peer, whose engine ends before it."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from trtx import Array


def nms_on_host(boxes: Array, scores: Array, attrs: Mapping[str, Any]) -> Array:
    """One image's rows of label, score and box, by OpenCV."""
    corners, rows = boxes[0], []
    extra = 0 if attrs["normalized"] else 1
    rectangles = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2] + extra], 1).astype(np.float64)
    for label, row in enumerate(scores[0]):
        (best,) = np.nonzero(row > attrs["score_threshold"])
        if len(best) > attrs["nms_top_k"] > 0:
            best = best[np.argpartition(-row[best], attrs["nms_top_k"])[: attrs["nms_top_k"]]]
        if len(best) and label != attrs["background_label"]:
            kept = best[cv2.dnn.NMSBoxes(rectangles[best], row[best], 0, attrs["nms_threshold"])]
            rows.append(np.column_stack([np.full(len(kept), label), row[kept], corners[kept]]))
    found = np.concatenate(rows or [np.zeros((0, 6))])
    return found[np.argsort(-found[:, 1])[: attrs["keep_top_k"]]]
