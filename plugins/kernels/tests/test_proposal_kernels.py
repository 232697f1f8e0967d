import numpy as np
import pytest

OUTPUTS = {"RpnRois": np.float32, "RpnRoiProbs": np.float32, "RpnRoisNum": np.int32}
RULES = {"pre_nms_topN": 300, "post_nms_topN": 100, "nms_thresh": 0.6, "min_size": 6.0}


def level(images, height, width, seed=0):
    random, cells = np.random.default_rng(seed), np.indices((height, width, 3)).reshape(3, -1)
    corners, sides = cells[1::-1].T * 4.0 - 5, (cells[2, :, None] + 1) * [9.0, 6.5]
    arrays = {
        "Scores": random.normal(size=(images, 3, height, width)).round(2),
        "BboxDeltas": random.normal(size=(images, 12, height, width)),
        "ImShape": np.array([[70, 90], [3, 2], [50, 60]][:images]),  # the second has room for no box
        "Anchors": np.hstack([corners, corners + sides]),
        "Variances": random.uniform(0.1, 0.5, (height, width, 3, 4)),
    }
    arrays["BboxDeltas"][0, 2, 0, 0], arrays["Scores"][0, 0, 0, 0] = 60, 9  # a growth that is capped
    return {slot: array.astype(np.float32) for slot, array in arrays.items()}


def check(emulate, op):
    found = emulate(op)
    for name, right in op.expected().items():
        np.testing.assert_allclose(found[name], right, atol=2e-5, rtol=1e-6, err_msg=name)
        assert len(right) > 2 or name == "RpnRoisNum"


@pytest.mark.parametrize(
    ("sizes", "rules"),
    [
        ((3, 20, 25), {}),
        ((1, 20, 25), {"pre_nms_topN": -1, "post_nms_topN": 0, "pixel_offset": False}),
        ((2, 4, 5), {"nms_thresh": 0.0, "post_nms_topN": 5}),
        ((1, 9, 9), {"nms_thresh": 0.9, "eta": 0.95}),
    ],
)
def test_proposals(emulate, problem, sizes, rules):
    check(emulate, problem("generate_proposals_v2", level(*sizes), OUTPUTS, **{**RULES, **rules}))


def test_the_older_op_measures_boxes_in_the_original_image(emulate, problem):
    inputs = level(3, 6, 7)
    inputs["ImInfo"] = np.hstack([inputs.pop("ImShape"), np.float32([[2], [1], [0.5]])])
    check(emulate, problem("generate_proposals", inputs, OUTPUTS, **RULES))


def test_all_levels_at_once(emulate, problem):
    levels = [level(2, 12, 15), level(1, 6, 8, seed=1), level(3, 2, 2, seed=2)]
    inputs = {slot: [one[slot] for one in levels] for slot in levels[0]}
    check(emulate, problem("trtx_pyramid_proposals", inputs, OUTPUTS, **RULES))


@pytest.mark.parametrize(
    ("count", "field"), [(0, 1), (70, 30), (2300, 40), pytest.param(2300, 900, marks=pytest.mark.slow)]
)
def test_nms(emulate, problem, count, field):
    random = np.random.default_rng(0)
    corners = random.integers(0, field, (count, 2))
    boxes = np.hstack([corners, corners + random.integers(8, 30, (count, 2))]).astype(np.float32)
    boxes[3:6] = 5  # of no area
    op = problem("nms", {"Boxes": boxes}, {"KeepBoxesIdxs": np.int64}, iou_threshold=0.3)
    np.testing.assert_array_equal(emulate(op)["KeepBoxesIdxs"], op.expected()["KeepBoxesIdxs"])
