"""Faster R-CNN and Mask R-CNN with FPN, exported from PaddleDetection's own code, held to Paddle's outputs.

With TRTX_SAVE_CASES set to a folder, each model is left there with a case file, as in test_seeded_models.py.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import export_rcnn
import numpy as np
import pytest
import tomlkit
from detections import clear_rows, is_found

import trtx
from trtx.ext import LoopStep

pytestmark = pytest.mark.slow
FORMS = {"one_image": ["--batch-one"], "any_batch": []}
MODELS = [f"{name}-{form}" for name in ("faster_rcnn", "mask_rcnn") for form in FORMS]
MASK_PIXELS = 1e-4
"""The share that may differ in fp32, since a pixel's probability can be a half."""


@pytest.fixture(scope="module", params=MODELS)
def detector(request, paddle, tmp_path_factory):
    if not importlib.util.find_spec("ppdet"):
        pytest.skip("needs PaddleDetection: pip install --no-deps paddledet==2.6.0")
    name, form = request.param.split("-")
    folder = Path(os.environ.get("TRTX_SAVE_CASES") or tmp_path_factory.mktemp("detector")) / request.param
    subprocess.run([sys.executable, export_rcnn.__file__, name, folder, "--small", *FORMS[form]], check=True)
    config = paddle.inference.Config(str(folder), "inference") if any(folder.glob("*.json")) else None
    config = config or paddle.inference.Config(str(folder / "inference.pdmodel"), str(folder / "inference.pdiparams"))
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)

    def run(feed):
        for key, array in feed.items():
            predictor.get_input_handle(key).copy_from_cpu(array)
        predictor.run()
        return {key: predictor.get_output_handle(key).copy_to_cpu() for key in predictor.get_output_names()}

    small, large = (
        export_rcnn.sample_inputs(96, 128, 1),
        export_rcnn.sample_inputs(160, 192, 2, 1 if FORMS[form] else 2),
    )
    shapes = {key: (small[key].shape, large[key].shape, large[key].shape) for key in small}
    if os.environ.get("TRTX_SAVE_CASES"):
        save_case(folder, large, run(large))
    return SimpleNamespace(graph=trtx.load(folder), paddle=run, feeds=[small, large], shapes=shapes)


def save_case(folder, inputs, expected):
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **expected)
    case = {"name": folder.name, "model": ".", "data": "inputs.npz", "golden": "expected.npz", "precisions": ["fp32"]}
    limits = {"tolerance": {"fp32": {"atol": 1e-3, "rtol": 1e-4}}, "expect": {"fallback_ops": 0}}
    (folder / "cases.toml").write_text(tomlkit.dumps({"case": [{**case, **limits}]}))


def boxes(outputs):
    return next(iter(outputs.values()))


def assert_same(outputs, expected):
    (rows, counts, *masks), (right_rows, right_counts, *right_masks) = outputs.values(), expected.values()
    np.testing.assert_array_equal(counts, right_counts, strict=True)
    np.testing.assert_allclose(rows, right_rows, rtol=1e-4, atol=1e-3)
    for mask, right in zip(masks, right_masks, strict=True):
        assert (mask.dtype, mask.shape) == (right.dtype, right.shape)
        assert np.mean(mask != right) <= MASK_PIXELS


def test_the_weights_find_boxes_and_masks(detector):
    for feed in detector.feeds:
        rows, counts, *masks = detector.paddle(feed).values()
        assert counts.min() >= 10
        assert len(set(rows[:, 0])) >= 3
        assert all((mask == 1).any((1, 2)).mean() > 0.5 for mask in masks)


def test_fp32_gives_paddles_outputs(detector, device):
    blank = {**detector.feeds[0], "im_shape": np.float32([[0.5, 0.5]]), "scale_factor": np.float32([[0.1, 0.1]])}
    assert_same(trtx.reference(detector.graph, detector.feeds[0]), detector.paddle(detector.feeds[0]))
    with trtx.compile(detector.graph, shapes=detector.shapes, device=device, fallback="error", cache=False) as model:
        for feed in (*detector.feeds, blank):  # the last has room for no box
            assert_same(model.run(feed), detector.paddle(feed))


def test_built_for_one_image_it_has_no_loop(detector, device):
    feed = detector.feeds[0]
    shapes = {key: array.shape for key, array in feed.items()}
    with trtx.compile(detector.graph, shapes=shapes, device=device, fallback="error", cache=False) as model:
        assert not any(isinstance(step, LoopStep) for step in model.program.steps)
        assert_same(model.run(feed), detector.paddle(feed))


def test_fp16_finds_the_boxes_whose_margin_is_clear(detector, device):
    options = {"shapes": detector.shapes, "device": device, "fallback": "error", "cache": False}
    with trtx.compile(detector.graph, precision="fp16", **options) as model:
        for feed in detector.feeds:
            clear = clear_rows(lambda inputs: boxes(detector.paddle(inputs)), feed)
            assert len(clear) >= 8
            assert is_found(clear, boxes(model.run(feed))).all()
