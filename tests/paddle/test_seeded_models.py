"""Real models of which only the graph is at hand, with seeded weights, held to Paddle's outputs.

With TRTX_SAVE_CASES set to a folder, the models, Paddle's outputs and a case file for each are left there, so that
`trtx run FOLDER` can repeat the comparison on a machine that has a GPU and no Paddle.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from seeded import sample_inputs, write_seeded
from workloads import WORKLOADS

import trtx
from trtx.ext import installed, is_rtx
from trtx_deploy._shortfall import explained_error

SHAPES = {
    "picodet_s_pedestrian": [(1, 3, 192, 192), (2, 3, 192, 192)],
    "ppliteseg": [(1, 3, 128, 256), (2, 3, 160, 288)],
    "ppocrv4_det": [(1, 3, 64, 96), (2, 3, 128, 160)],
    "ppocrv4_rec": [(1, 3, 48, 96), (2, 3, 48, 160)],
    "ppocrv5_mobile_det": [(1, 3, 64, 96), (2, 3, 128, 160)],
    "ppocrv5_mobile_rec": [(1, 3, 48, 96), (2, 3, 48, 160)],
    "ppyolo_tiny": [(1, 3, 320, 320), (2, 3, 320, 320)],
    "resnet50": [(1, 3, 224, 224), (2, 3, 224, 224)],
}
DETECTORS = ["picodet_s_pedestrian", "ppyolo_tiny"]
FP32_ERROR, FP16_ERROR = 1e-4, 3e-2


pytestmark = pytest.mark.slow


@dataclass
class Seeded:
    name: str
    graph_file: Path
    graph: trtx.Graph
    inner: list
    """What NMS or arg_max chooses from."""
    feeds: list
    """Inputs of each shape, and last other values of the first shape."""
    expected: list

    def gpu_bound(self, index):
        """The bound of `trtx verify` in fp32 on TensorRT-RTX, for one of the feeds."""
        graph = self.graph.with_outputs(self.inner or self.graph.outputs)
        right = trtx.reference(graph, self.feeds[index])
        return max(FP32_ERROR, explained_error(graph, self.feeds[index], right, installed()))

    def bound(self, index, device):
        return self.gpu_bound(index) if is_rtx() and device == "cuda" else FP32_ERROR


@pytest.fixture(scope="module", params=SHAPES)
def seeded(request, paddle, shared, tmp_path_factory):
    name = request.param
    source = shared / "models" / name
    if any(source.glob("*.json")) == paddle.__version__.startswith("2."):
        pytest.skip("protobuf models are held to Paddle 2, and JSON ones to Paddle 3")
    folder = Path(os.environ.get("TRTX_SAVE_CASES") or tmp_path_factory.mktemp("seeded"))
    shape = next(workload.shape for workload in WORKLOADS if workload.model == name)  # the benchmark's weights
    graph_file = write_seeded(source, folder / "models" / name, (1, *shape[1:]))
    graph = trtx.load(graph_file)
    inner = [name for op in graph.ops if "nms" in op.type or op.type == "arg_max" for name in op.reads]
    feeds = [sample_inputs(graph, shape, seed) for seed, shape in enumerate([*SHAPES[name], SHAPES[name][0]], 1)]
    expected = [
        dict(zip([*graph.outputs, *inner], run, strict=True)) for run in run_in_paddle(paddle, graph_file, feeds, inner)
    ]
    seeded = Seeded(name, graph_file, graph, inner, feeds, expected)
    if os.environ.get("TRTX_SAVE_CASES"):
        save_cases(seeded, folder)
    return seeded


def run_in_paddle(paddle, graph_file, feeds, inner):
    paddle.enable_static()
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            executor = paddle.static.Executor(paddle.CPUPlace())
            program, _, fetches = paddle.static.load_inference_model(str(graph_file.with_suffix("")), executor)
            if inner:
                program = program._prune([*fetches, *inner])  # its fetch ops would admit no others
            return [executor.run(program, feed, [*fetches, *inner]) for feed in feeds]
    finally:
        paddle.disable_static()


def save_cases(seeded, folder):
    cases, (small, large, _) = [], seeded.feeds
    ranges = {name: {"min": x.shape, "opt": x.shape, "max": large[name].shape} for name, x in small.items()}
    for index, shapes in enumerate(["static", "dynamic"]):
        stem = f"{seeded.name}-{shapes}"
        np.savez(folder / f"{stem}-inputs.npz", **seeded.feeds[index])
        np.savez(folder / f"{stem}-expected.npz", **seeded.expected[index])
        case = {"name": seeded.name, "data": f"{stem}-inputs.npz", "golden": f"{stem}-expected.npz", "shapes": [shapes]}
        case["inputs"] = ranges
        # Near scores change places: in fp16 among boxes, and even in fp32 at one pixel of a hundred thousand.
        exact = seeded.inner if seeded.name not in DETECTORS and seeded.inner else list(seeded.expected[index])
        tolerance = {"fp32": {"rel_l2": seeded.gpu_bound(index)}}
        cases.append({**case, "precisions": ["fp32"], "outputs": exact, "tolerance": tolerance})
        cases.append({**case, "precisions": ["fp16"], "outputs": seeded.inner or list(seeded.graph.outputs)})
    defaults = {
        "model": f"models/{seeded.name}",
        "tolerance": {"fp16": {"rel_l2": FP16_ERROR}},
        "expect": {"fallback_ops": 0},
    }
    (folder / f"{seeded.name}.toml").write_text(tomlkit.dumps({"defaults": defaults, "case": cases}))


def relative_error(got, right):
    return np.linalg.norm(got.astype(np.float64) - right) / np.linalg.norm(right)


def assert_same(outputs, expected, inner, bound):
    for name, got in outputs.items():
        right = expected[name]
        assert (got.dtype, got.shape) == (right.dtype, right.shape), name
        if right.dtype.kind != "f" and len(inner) == 1:  # another class may win only where Paddle's scores tie
            scores = expected[inner[0]]
            chosen = np.take_along_axis(scores, got[:, None], axis=1)[:, 0]
            np.testing.assert_allclose(chosen, scores.max(axis=1), rtol=0, atol=bound * scores.std())
        elif right.dtype.kind != "f":
            np.testing.assert_array_equal(got, right, name)
        elif inner and name not in inner:  # rows of class, score and corners
            np.testing.assert_array_equal(got[:, 0], right[:, 0], name)
            assert relative_error(got[:, 1], right[:, 1]) <= bound, name
            np.testing.assert_allclose(got[:, 2:], right[:, 2:], rtol=bound, atol=0.05, err_msg=name)
        else:
            assert relative_error(got, right) <= bound, name


def test_paddles_outputs_depend_on_the_input(seeded):
    first, _, other = seeded.expected
    for name in seeded.inner or seeded.graph.outputs:
        assert relative_error(other[name], first[name]) > FP16_ERROR, name


@pytest.mark.parametrize("seeded", DETECTORS, indirect=True)
def test_a_detector_returns_boxes_for_every_image(seeded):
    for expected in seeded.expected:
        boxes, counts = (expected[name] for name in seeded.graph.outputs)
        assert counts.min() > 1
        assert boxes.shape == (counts.sum(), 6)
        assert np.mean((boxes[:, 4:] > boxes[:, 2:4]).all(axis=1)) > 0.9


def test_static_shapes_give_paddles_outputs(seeded, device):
    feed = seeded.feeds[0]
    shapes = {name: array.shape for name, array in feed.items()}
    with trtx.compile(seeded.graph, shapes=shapes, device=device, fallback="error", cache=False) as model:
        assert_same(model.run(feed), seeded.expected[0], seeded.inner, seeded.bound(0, device))


def test_dynamic_shapes_give_paddles_outputs(seeded, device):
    small, large, _ = seeded.feeds
    shapes = {name: (small[name].shape, small[name].shape, large[name].shape) for name in small}
    graph = seeded.graph.with_outputs(seeded.expected[0])
    with trtx.compile(graph, shapes=shapes, device=device, fallback="error", cache=False) as model:
        for index in (1, 2):
            outputs = model.run(seeded.feeds[index])
            assert_same(outputs, seeded.expected[index], seeded.inner, seeded.bound(index, device))
