"""The race against a real fused kernel, and padded batches, on a GPU."""

import math
import warnings

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import Address, BoundFusion, FusedLaunch, Fuser, Fusion, FusionWarning, Registry

pytestmark = pytest.mark.usefixtures("gpu")

SOURCE = """
extern "C" __global__ void kernel(const short* x, short* y, int* status, int size, float factor) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i == 0) *status = 0;
    if (i >= size) return;
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x[i]));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y[i]) : "f"(tanhf(value) * factor));
}
"""
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((8, 16, 12, 12), np.float32)
GRAPH = Graph(
    {"x": TensorType("float32", [-1, 16, 12, 12])},
    [
        Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "a"}),
        Op("tanh", {"X": "a"}, {"Out": "b"}),
        Op("tanh", {"X": "b"}, {"Out": "c"}),
        Op("conv2d", {"Input": "c", "Filter": "w"}, {"Output": "y"}),
    ],
    ["y"],
    {"w": np.float32(RANDOM.normal(0, 0.25, (16, 16, 1, 1)))},
)
RANGE = {"x": [(size, 16, 12, 12) for size in (1, 4, 8)]}


class Tanh:
    def __init__(self, factor):
        self.factor, self.seconds = factor, []

    @trtx.hookimpl
    def trtx_fusers(self):
        return [Fuser("tanh", lambda *_: True, self.fuse, self.bind, lambda plan: [SOURCE])]

    def launch(self, x, y, size, threads=256, shared=0):
        args = [Address(x), Address(y), Address("status", own=True), np.int32(size), np.float32(self.factor)]
        return FusedLaunch(SOURCE, (-(-size // 256), 1, 1), threads, shared, args, "tanh", (f"tanh ({y})",))

    def fuse(self, graph, catalog, stopwatch, spared):
        if stopwatch:
            tried = [
                (256, 256, 0),
                (1 << 24, 256, 0),
                (256, 256, stopwatch.chip.shared_bytes),
                (256, 2048, 0),
                (256, 256, 1 << 20),
            ]
            self.seconds = stopwatch.seconds([self.launch("x", "y", *one) for one in tried], 1 << 25)
        ops = [op for op in graph.ops if op.type == "tanh"]
        return [Fusion([op], op.reads, op.writes, [*op.reads, *op.writes], np.zeros(0), [op]) for op in ops]

    def bind(self, plan, shapes):
        return BoundFusion({plan[1]: shapes[plan[0]]}, 0, [self.launch(*plan, math.prod(shapes[plan[0]]))])

    def compile(self, **options):
        registry = Registry({"tanh": self})
        registry.fusers = {"tanh": registry.fusers["tanh"]}
        return trtx.compile(GRAPH, precision="fp16", registry=registry, progress=print, **options)


def check(model, size):
    right = trtx.reference(GRAPH, {"x": X[:size]})["y"]
    np.testing.assert_allclose(model.run({"x": X[:size]})["y"], right, atol=0.01)


@pytest.mark.parametrize("kernels", ["always", "auto"])
def test_the_winner_of_a_race_is_right_at_each_batch_size_padded_or_not(kernels):
    fuser = Tanh(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FusionWarning)
        model = fuser.compile(shapes=RANGE, kernels=kernels)
    with model:
        assert model.program.fused or kernels == "auto"
        assert [one < math.inf for one in fuser.seconds] == [True, True, True, False, False]
        for size in (4, 3, 8, 1, 3):
            check(model, size)
        model.executable.prepare_batch()
        for _ in range(3):
            check(model, 3)
        rows = [ops for name, ops, _ in model.executable.attribute(3) if name == "fused tanh"]
        assert rows == [step.ops for step in model.program.fused]
        check(model, 3)


def test_a_wrong_kernel_is_refused():
    with pytest.warns(FusionWarning, match="from the reference"):
        model = Tanh(1.1).compile(shapes={"x": (4, 16, 12, 12)}, kernels="always", cache=False)
    with model:
        check(model, 4)
