"""Dynamic layers at one size after another, once TensorRT-RTX has specialised its kernels for each."""

from itertools import product

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

pytestmark = pytest.mark.usefixtures("gpu")
SIZES = [(1, 32, 32), (5, 32, 32), (2, 64, 72), (16, 64, 61), (1, 8, 5), (3, 32, 32)]
LIMIT = {"fp32": 1e-4, "fp16": 5e-2}
# The groups, the inputs and the outputs of each, the filter's size and the stride.
QUICK = [(2, 8, 16, 3, 1), (1, 16, 16, 3, 1)]
GROUPED = [(4, 8, 8, 3, 2), (32, 4, 4, 3, 1), (8, 1, 16, 3, 1), (2, 16, 2, 3, 1), (2, 16, 16, 5, 1), (3, 12, 24, 1, 1)]
DEPTHWISE = [
    (channels, 1, 1, *window) for channels, window in product((3, 8, 16, 24, 72, 240), ((3, 1), (3, 2), (5, 1), (7, 2)))
]


@pytest.mark.parametrize("precision", LIMIT)
@pytest.mark.parametrize(
    "layer", [*QUICK, *(pytest.param(one, marks=pytest.mark.slow) for one in GROUPED + DEPTHWISE)], ids=str
)
def test_a_convolution_stays_right_when_its_size_changes_its_tiling(layer, precision):
    (groups, inputs, outputs, taps, stride), rng = layer, np.random.default_rng(0)
    filter = rng.normal(0, inputs**-0.5 / taps, (groups * outputs, inputs, taps, taps)).astype("float32")
    attrs = {"groups": groups, "strides": [stride] * 2, "paddings": [taps // 2] * 2}
    op = Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "y"}, attrs)
    graph = Graph({"x": TensorType("float32", [-1, groups * inputs, -1, -1])}, [op], ["y"], {"w": filter})
    shapes = [(batch, groups * inputs, *image) for batch, *image in SIZES]
    range_ = (np.min(shapes, 0).tolist(), shapes[0], np.max(shapes, 0).tolist())
    with trtx.compile(graph, shapes={"x": range_}, precision=precision, kernels="never") as model:
        for shape in shapes:
            x = rng.standard_normal(shape, np.float32)
            model.run({"x": np.zeros_like(x)})
            model.executable.specialise()
            found, right = model.run({"x": x})["y"], trtx.reference(graph, {"x": x[[0, -1]]})["y"]
            assert np.abs(found[[0, -1]] - right).max() < LIMIT[precision], shape
