import numpy as np
import pytest

from trtx import Unsupported
from trtx.ext import BFLOAT16

F32, F16 = np.float32, np.float16


@pytest.fixture
def head(problem):
    def make(shape, classes, dtypes=(F32, F32, F32), *, iou_aware=False, **attrs):
        batch, anchors, height, width = shape
        random = np.random.default_rng(0)
        x = random.uniform(-3, 3, (batch, anchors * (5 + iou_aware + classes), height, width)).astype(dtypes[0])
        attrs = {"anchors": list(range(10, 10 + 6 * anchors, 3)), "conf_thresh": 0.3, **attrs}
        inputs = {"X": x, "ImgSize": random.integers(40, 200, (batch, 2), np.int32)}
        outputs = {"Boxes": dtypes[1], "Scores": dtypes[2]}
        return problem("yolo_box", inputs, outputs, class_num=classes, iou_aware=iou_aware, **attrs)

    return make


@pytest.mark.parametrize(
    ("shape", "classes", "dtypes", "attrs"),
    [
        ((2, 3, 10, 10), 80, (F32, F32, F32), {}),
        ((2, 3, 8, 20), 80, (F16, F32, F16), {"scale_x_y": 1.05}),
        ((3, 2, 13, 7), 3, (F32, F32, F32), {"clip_bbox": False, "downsample_ratio": 8}),
        ((2, 3, 4, 5), 1, (F32, F32, F32), {"iou_aware": True, "iou_aware_factor": 0.3}),
        ((1, 2, 6, 5), 171, (BFLOAT16, F16, F32), {"iou_aware": True}),
        ((1, 1, 4, 9), 696, (F32, F32, BFLOAT16), {}),
        ((0, 1, 2, 2), 2, (F32, F32, F32), {}),
    ],
)
def test_matches_the_reference(emulate, head, shape, classes, dtypes, attrs):
    op = head(shape, classes, dtypes, **attrs)
    results = emulate(op)
    for name, expected in op.expected().items():
        rtol = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}[expected.dtype.name]
        atol = 1e-4 if name == "Boxes" else 0
        np.testing.assert_allclose(results[name].astype(F32), expected.astype(F32), rtol=rtol, atol=atol)


def test_a_dropped_cell_is_zero_even_if_it_overflows(emulate, head):
    op = head((1, 1, 2, 2), 1, clip_bbox=False)
    op.inputs[op.op.inputs["X"][0]][0, :, 0, 0] = [0, 0, 95, 95, -2, np.nan]
    results = emulate(op)
    assert not results["Boxes"][0, 0].any()
    assert not results["Scores"][0, 0].any()


def test_declines_more_classes_than_shared_memory_holds(head):
    with pytest.raises(Unsupported, match="696 classes"):
        head((1, 1, 1, 1), 697)
