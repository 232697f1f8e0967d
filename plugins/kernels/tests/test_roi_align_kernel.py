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
    with pytest.raises(ValueError, match="RoisNum"):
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
