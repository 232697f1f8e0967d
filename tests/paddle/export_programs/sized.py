"""Sizes that the data decides."""

import paddle
import paddle.nn.functional as F
from paddle.vision import ops as vision

X = "n,4,t"


def selected(x):
    places = paddle.nonzero(x > 1)
    return places, paddle.gather_nd(x, places) * 2, x[x < -1].sum(), x[x[:, 0, 0] > 9], paddle.where(x > 2)[1]


def distinct(x):
    return (
        *paddle.unique(x, return_index=True, return_inverse=True, return_counts=True),
        paddle.unique(x.astype("float32"), axis=2) + 1,
        *paddle.unique_consecutive(x.flatten(), return_inverse=True, return_counts=True),
    )


def stretched(x, durations):
    frames = paddle.repeat_interleave(x, durations, axis=2)
    places = paddle.arange(durations.sum(), dtype="int64").astype("float32")
    return frames + places, paddle.arange(0, durations.sum(), 0.5, dtype="float32")


def by_a_count(x):
    count = (x > 0).astype("int32").sum().astype("int32")
    tiled = paddle.tile(x[:, 0], [1, count % 3 + 1])
    return paddle.full([count, 2], 1.5), tiled, x.flatten()[count // 2 : count], paddle.topk(x.flatten(), count)[0]


def masked_by_lengths(lengths):
    return F.sequence_mask(lengths, lengths.max(), "float32")


def assigned(x, rows):
    by_list, by_rows, by_mask, by_pairs = x * 1, x * 2, x * 3, x * 4
    by_list[:, [0, 2]] = 0
    by_rows[:, rows] = x[:, :1]
    by_mask[x > 0] = -x[x > 0]
    by_pairs[:, rows, rows] = 7
    added = paddle.index_put(x.transpose([1, 0, 2]), (rows,), x[:, 0], accumulate=True)
    return by_list, by_rows, by_mask, by_pairs, added


def suppressed(corners, scores):
    boxes = paddle.concat([corners, corners + 4], 1)
    kept = vision.nms(boxes, 0.2, scores)
    return kept, paddle.gather(boxes, kept)


def proposals(scores, deltas):
    corners = paddle.arange(24 * 2, dtype="float32").reshape([3, 4, 2, 2]) % 29
    anchors, sizes = paddle.concat([corners, corners + 12], 3), paddle.full([paddle.shape(scores)[0], 2], 36.0)
    rois, chances, counts = vision.generate_proposals(
        scores, deltas, sizes, anchors, paddle.ones([3, 4, 2, 4]), 20, 8, 0.5, return_rois_num=True
    )
    levels, places, _ = vision.distribute_fpn_proposals(rois, 2, 4, 3, 10, rois_num=counts)
    return rois, chances, counts, places, *levels


def correlated(x, template):
    return F.conv2d(x, template[:, :, :-3, :-5]), F.conv2d(x, template[:, :, :1, :1], stride=2)


PROGRAMS = {
    "selected": (selected, X),
    "distinct": (distinct, "n,2,t int64 0:2"),
    "stretched": (stretched, X, "t int64 0:4"),
    "by_a_count": (by_a_count, X),
    "masked_by_lengths": (masked_by_lengths, "t int32 1:9"),
    "assigned": (assigned, X, "3 int64 -4:4"),
    "suppressed": (suppressed, "w,2 0:9", "w"),
    "proposals": (proposals, "n,2,3,4", "n,8,3,4 -0.5:0.5"),
    "correlated": (correlated, "2,3,h,w", "n,3,h,w -0.1:0.1"),
}
