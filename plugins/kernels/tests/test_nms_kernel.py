import numpy as np
import pytest

from trtx import TrtxError
from trtx.ext import BFLOAT16

F32, F16, I32 = np.float32, np.float16, np.int32
OUTPUTS = {
    "multiclass_nms": {"Out": F32},
    "multiclass_nms2": {"Out": F32, "Index": I32},
    "multiclass_nms3": {"Out": F32, "Index": I32, "NmsRoisNum": I32},
    "matrix_nms": {"Out": F32, "Index": I32, "RoisNum": I32},
}
ATTRS = {"score_threshold": 0.05, "nms_top_k": 1000, "keep_top_k": 100, "background_label": -1}
SCORES = {
    "even": lambda random, shape: random.random(shape),
    "sparse": lambda random, shape: random.random(shape) ** 40,
    "signed": lambda random, shape: random.choice([-1.5, -0.25, -0.0, 0.0, 0.5, np.inf, np.nan], shape),
    "equal": lambda random, shape: np.full(shape, 0.25),
    "few": lambda random, shape: random.choice([0.25, 0.2500001, 0.9], shape, p=[0.5, 0.45, 0.05]),
}


def scene(shape, scores="even", field=100):
    """Boxes on a grid, so that some are equal, of no area or inverted, and some overlaps equal a threshold."""
    random = np.random.default_rng(0)
    leading = shape if len(shape) == 2 else (shape[0], shape[2])
    low = random.integers(0, field, (*leading, 2))
    boxes = np.concatenate([low, low + random.integers(-1, 30, low.shape)], -1)
    return {"BBoxes": boxes.astype(F32), "Scores": SCORES[scores](random, shape).astype(F32)}


def lopsided(shape, scores, field):
    """The first class is far ahead of the others, and the last far behind."""
    inputs = scene(shape, scores, field)
    inputs["Scores"] *= np.geomspace(1, 0.01, shape[1], dtype=F32)[:, None]
    return inputs


def crowds(count, centres):
    """Boxes of one class that jitter around a few, as a trained detector's do."""
    random = np.random.default_rng(0)
    low = random.integers(0, 200, (centres, 2))[random.integers(0, centres, count)]
    boxes = np.concatenate([low, low + 40], -1) + random.integers(-4, 5, (count, 4))
    return {"BBoxes": boxes[None].astype(F32), "Scores": random.random((1, 1, count), F32)}


def check(emulate, op, rtol=0.0):
    results = emulate(op)
    for name, expected in op.expected().items():
        assert results[name].shape == expected.shape
        np.testing.assert_allclose(results[name].astype(np.float64), expected.astype(np.float64), rtol=rtol)
    return len(results["Out"])


@pytest.mark.parametrize(
    ("inputs", "attrs", "rows"),
    [
        pytest.param(scene((2, 3, 765), "sparse"), {"nms_threshold": 0.6}, 200, id="sparse"),
        pytest.param(scene((1, 13, 6300)), {"nms_threshold": 0.45}, 100, id="crowded"),
        pytest.param(scene((1, 2, 100_000)), {"keep_top_k": 20}, 20, id="many-boxes"),
        pytest.param(scene((1, 2, 3000), "equal"), {}, 100, id="all-tied"),
        pytest.param(scene((1, 2, 5000), "few"), {"nms_top_k": 300, "keep_top_k": 250}, 250, id="many-ties"),
        pytest.param(scene((1, 1, 2500), field=10), {"nms_top_k": -1, "nms_threshold": 0.1}, None, id="few-survive"),
        pytest.param(scene((1, 2, 1500), field=900), {"nms_top_k": -1, "keep_top_k": -1}, None, id="no-limits"),
        pytest.param(scene((2, 3, 200), field=15), {"nms_threshold": 0.9, "nms_eta": 0.98}, None, id="eta"),
        pytest.param(scene((2, 3, 90), field=20), {"normalized": False, "background_label": 1}, None, id="pixels"),
        pytest.param(scene((1, 2, 90), "signed"), {"score_threshold": -1.0, "keep_top_k": 70}, 70, id="signed"),
        pytest.param(scene((34, 1, 3)), {"nms_top_k": 1, "score_threshold": 0.7}, None, id="many-images"),
        pytest.param(scene((1, 35, 5)), {"keep_top_k": 60}, 60, id="many-classes"),
        pytest.param(crowds(765, 5), {"nms_threshold": 0.6}, None, id="few-crowds"),
        pytest.param(crowds(2500, 60), {"nms_top_k": -1, "nms_threshold": 0.4}, None, id="many-crowds"),
        pytest.param(crowds(900, 4), {"nms_threshold": 0.8, "nms_eta": 0.97}, None, id="crowds-with-eta"),
        pytest.param(scene((2, 4, 400)), {"keep_top_k": 30, "background_label": 2}, 60, id="scouts-find-all"),
        pytest.param(lopsided((1, 13, 400), "even", 300), {}, 100, id="scouts-fall-short"),
        pytest.param(scene((1, 4, 400), field=2), {"keep_top_k": 32, "nms_threshold": 0.1}, None, id="scouts-find-few"),
        pytest.param(scene((1, 3, 400), "few", 4), {"keep_top_k": 24}, 24, id="scouts-meet-ties"),
        pytest.param(scene((1, 3, 400), "signed"), {"keep_top_k": 20, "score_threshold": -2.0}, 20, id="scouts-signed"),
        pytest.param({**scene((700, 3)), "RoisNum": I32([400, 0, 300])}, {"keep_top_k": 20}, 40, id="scouts-with-rois"),
        pytest.param(scene((2, 2, 9)), {"score_threshold": 1.0}, 0, id="nothing-found"),
        pytest.param(scene((1, 2, 9)), {"keep_top_k": 0}, 0, id="nothing-wanted"),
        pytest.param(scene((2, 2, 0)), {}, 0, id="no-boxes"),
        pytest.param(scene((0, 2, 9)), {}, 0, id="no-images"),
        pytest.param({**scene((150, 3), "few"), "RoisNum": I32([100, 0, 7, 43])}, {"keep_top_k": 30}, None, id="rois"),
    ],
)
def test_multiclass_nms_equals_the_reference(emulate, problem, inputs, attrs, rows):
    found = check(emulate, problem("multiclass_nms3", inputs, OUTPUTS["multiclass_nms3"], **ATTRS | attrs))
    assert found > 0 if rows is None else found == rows


@pytest.mark.parametrize("op_type", ["multiclass_nms", "multiclass_nms2"])
def test_older_ops_have_fewer_outputs(emulate, problem, op_type):
    assert check(emulate, problem(op_type, scene((2, 2, 20)), OUTPUTS[op_type], **ATTRS))


def test_the_oldest_op_marks_that_it_found_nothing(emulate, problem):
    op = problem("multiclass_nms", scene((2, 2, 20)), {"Out": F32}, **ATTRS | {"score_threshold": 1.0})
    assert emulate(op)["Out"].tolist() == op.expected()["Out"].tolist() == [[-1]]


def test_each_tensor_has_its_own_type(emulate, problem):
    inputs = scene((1, 2, 1500))
    inputs = {"BBoxes": inputs["BBoxes"].astype(F16), "Scores": inputs["Scores"].astype(BFLOAT16)}
    assert check(emulate, problem("multiclass_nms3", inputs, {"Out": F16, "NmsRoisNum": I32}, **ATTRS)) == 100


@pytest.mark.parametrize("counts", [I32([-5, 12, 2**31 - 1, 4]), I32([12, 9]), np.int64([2**32 + 8, 12])], ids=str)
def test_wrong_counts_of_rois_are_reported(emulate, problem, counts):
    op = problem("multiclass_nms3", {**scene((20, 2)), "RoisNum": counts}, {"Out": F32}, **ATTRS)
    for run in (op.expected, lambda: emulate(op)):
        with pytest.raises(TrtxError, match="RoisNum is out of range"):
            run()


@pytest.mark.parametrize(
    ("inputs", "attrs"),
    [
        (scene((2, 3, 120)), {"post_threshold": 0.2, "background_label": 0}),
        (scene((2, 2, 120), field=30), {"use_gaussian": True, "gaussian_sigma": 1.5, "normalized": False}),
        (scene((1, 1, 1300)), {"nms_top_k": -1, "keep_top_k": -1}),
        (scene((1, 2, 1300), "few"), {"nms_top_k": 40, "post_threshold": 0.5}),
    ],
)
def test_matrix_nms_equals_the_reference(emulate, problem, inputs, attrs):
    assert check(emulate, problem("matrix_nms", inputs, OUTPUTS["matrix_nms"], **ATTRS | attrs), rtol=1e-6)
