import numpy as np
import pytest

from trtx import TrtxError


@pytest.mark.parametrize(
    ("counts", "dtype", "attrs"),
    [
        ([7, 0, 13], np.float32, {"aligned": True, "spatial_scale": 0.5}),
        ([0, 20], np.float32, {"sampling_ratio": 0}),
        ([20], np.float32, {"sampling_ratio": 2, "aligned": True}),
        (None, np.float16, {"spatial_scale": 0.25}),
    ],
)
def test_matches_the_reference(emulate, problem, counts, dtype, attrs):
    random = np.random.default_rng(0)
    corners = random.uniform(-6, 16, (20, 2))
    boxes = np.hstack([corners, corners + random.uniform(0.1, 18, (20, 2))]).astype(np.float32)
    boxes[0] = 3  # has no area, and so no samples if aligned
    inputs = {"X": random.uniform(-1, 1, (len(counts or [0]), 3, 11, 14)).astype(dtype), "ROIs": boxes}
    if counts:
        inputs["RoisNum"] = np.array(counts, np.int32)
    op = problem("roi_align", inputs, {"Out": dtype}, pooled_height=2, pooled_width=3, **attrs)
    tolerance = 1e-6 if dtype == np.float32 else 1e-3
    np.testing.assert_allclose(emulate(op)["Out"], op.expected()["Out"], rtol=tolerance, atol=tolerance)


def test_counts_must_fit_the_batch(problem):
    inputs = {"X": np.zeros((2, 1, 4, 4), np.float32), "ROIs": np.zeros((1, 4), np.float32)}
    with pytest.raises(TrtxError, match="RoisNum"):
        problem("roi_align", inputs, {"Out": np.float32})


@pytest.mark.parametrize(
    ("boxes", "counts"), [(2, [1, 0]), (2, [2, 1]), (2, [-1, 3]), (2, [2**32 + 1, 1]), (0, [1, 0])]
)
def test_wrong_counts_are_reported(emulate, problem, boxes, counts):
    inputs = {"X": np.zeros((2, 1, 4, 4), np.float32), "ROIs": np.ones((boxes, 4), np.float32)}
    op = problem("roi_align", {**inputs, "RoisNum": np.int64(counts)}, {"Out": np.float32})
    for run in (op.expected, lambda: emulate(op)):
        with pytest.raises(TrtxError, match="RoisNum must share all the boxes"):
            run()


PYRAMID = {"min_level": 2, "refer_level": 4, "refer_scale": 8, "pixel_offset": False}


def boxes_of_all_sizes(count):
    random = np.random.default_rng(0)
    corners = random.uniform(-3, 12, (count, 2))
    boxes = np.hstack([corners, corners + 2 ** random.uniform(0, 5, (count, 1))]).astype(np.float32)
    boxes[:3] = [[0, 0, 8, 8], [1, 1, 5, 5], [0, 0, 4, 3.99999]][:count]  # at the edges of levels
    return boxes


@pytest.mark.parametrize("counts", [[600, 0, 500], [2]])
def test_boxes_are_distributed(emulate, problem, counts):
    inputs = {"FpnRois": boxes_of_all_sizes(sum(counts)), "RoisNum": np.int32(counts)}
    outputs = {"MultiFpnRois": [np.float32] * 4, "RestoreIndex": np.int32, "MultiLevelRoIsNum": [np.int32] * 4}
    op = problem("distribute_fpn_proposals", inputs, outputs, **PYRAMID, max_level=5)
    np.testing.assert_equal(emulate(op), op.expected())


def test_each_box_is_pooled_from_its_level(emulate, problem):
    random, types = np.random.default_rng(0), {16: np.float32, 8: np.float16, 4: np.float32}
    maps = [random.uniform(-1, 1, (2, 11, side, side + 1)).astype(dtype) for side, dtype in types.items()]
    inputs = {"X": maps, "ROIs": boxes_of_all_sizes(30), "RoisNum": np.int32([12, 18])}
    bins = {"pooled_height": 2, "pooled_width": 3, "sampling_ratio": 0, "aligned": True}
    op = problem(
        "trtx_pyramid_roi_align", inputs, {"Out": np.float32}, **PYRAMID, **bins, spatial_scales=[1, 0.5, 0.25]
    )
    np.testing.assert_allclose(emulate(op)["Out"], op.expected()["Out"], atol=1e-6)
