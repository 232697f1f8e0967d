"""The `fuse` pass, and fused steps in stored programs."""

from dataclasses import replace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx._store.built import write_built
from trtx.ext import Fuser, Fusion, Planner, Registry, Settings, graph_after, plan
from trtx.tooling import BuiltFile, build, read_built, show_graph


def op(type_, out, attrs=None, **inputs):
    return Op(type_, inputs, {"Out": out}, attrs)


def taking(*types):
    """A fuser of one region, which has all ops of these types."""

    def fuse(graph, catalog, stopwatch, spared):
        ops = [op for op in graph.ops if op.type in types]
        written = [name for op in ops for name in op.writes]
        data = (name for op in ops for name in op.reads if graph.values[name].elements is None)
        others = [op for op in graph.ops if op not in ops and op.type != "shape"]
        read = {*graph.outputs, *(name for op in others for name in op.reads)}
        inputs, outputs = [name for name in data if name not in written], [name for name in written if name in read]
        return [Fusion(ops, inputs, outputs, {"tile": (1, 2)}, np.float16([1, 2]), ops)] if ops else []

    return Fuser("toy", lambda *_: True, fuse, lambda plan, shapes: None, lambda plan: [])


@pytest.fixture
def planner(plugin):
    def planner(graph, *types, checked=True, **options):
        registry = Registry({"toy": plugin(fusers=[taking(*types)])})
        registry.fusers = {"toy": registry.fusers["toy"]}
        return Planner(graph, Settings.of(graph, **{"precision": "fp16", **options}), registry, checked=checked)

    return planner


def product(out, x):
    return op("matmul_v2", out, X=x, Y="w")


def graph_of(*ops, shape=(4, 16)):
    weights = {"w": np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)}
    return Graph({"x": TensorType("float32", shape)}, ops, ["y"], weights)


SANDWICH = graph_of(product("a", "x"), op("tanh", "b", X="a"), product("y", "b"))


def fused_program(planner):
    return planner.program(planner.fuse())


def test_a_region_becomes_a_step_between_engines(planner):
    program = fused_program(planner(SANDWICH, "tanh"))
    assert [type(step).__name__ for step in program.steps] == ["EngineStep", "FusedStep", "EngineStep"]
    (step,) = program.fused
    assert (step.fuser, step.inputs, step.outputs, step.ops) == ("toy", ("a",), ("b",), ("tanh (b)",))
    assert (step.plan, step.weights.view(np.float16).tolist()) == ({"tile": [1, 2]}, [1, 2])
    assert [(check.overflow, "before tanh (b)" in check.message) for check in step.status.checks] == [(True, True)]
    assert (program.dtypes["a"], program.unfused) == (np.float16, (1, 0))


def test_an_engine_leaves_its_check_to_the_region_only_if_nothing_else_hides_the_tensor(planner):
    assert fused_program(planner(SANDWICH, "tanh")).engines[0].status is None
    hiding = op("reduce_max", "c", {"dim": [1], "keep_dim": True}, X="a")
    graph = graph_of(*SANDWICH.ops[:2], hiding, op("elementwise_add", "y", X="b", Y="c"))
    assert fused_program(planner(graph, "tanh")).engines[0].status is not None


def test_what_follows_a_region_is_still_checked(planner):
    graph = graph_of(op("square", "a", X="x"), op("leaky_relu", "b", X="a"), product("y", "b"))
    assert fused_program(planner(graph, "leaky_relu")).engines[-1].status is not None


def test_an_op_that_only_gave_a_region_sizes_is_dropped(planner):
    ops = [op("tanh", "a", X="x"), op("shape", "s", Input="a"), op("sigmoid", "b", X="a")]
    graph = graph_of(
        *ops, op("transpose2", "c", {"axis": [1, 0]}, X="b"), op("reshape2", "y", X="c", Shape="s"), shape=(-1, 16)
    )
    types = ("trtx.cast", "tanh", "sigmoid", "transpose2", "reshape2")
    made = planner(graph, *types, shapes={"x": [(1, 16), (2, 16), (4, 16)]})
    assert "shape" in [one.type for one in made.graph.ops]
    assert [one.type for one in made.fuse().ops] == ["trtx.fused"]
    assert [(step.inputs, step.outputs) for step in fused_program(made).steps] == [(("x",), ("y",))]
    assert "y = trtx.fused(x)\n    " in show_graph(made.fuse())


@pytest.mark.parametrize(
    "options", [{"precision": "fp32"}, {"precision": "bf16"}, {"kernels": "never"}, {"checked": False}]
)
def test_nothing_is_fused_outside_fp16_or_in_pure_tensorrt(planner, options):
    made = planner(SANDWICH, "tanh", **options)
    assert made.fuse() is made.graph


def test_nothing_is_fused_unless_it_is_asked_for(plugin):
    registry, settings = Registry({"toy": plugin(fusers=[taking("tanh")])}), Settings.of(SANDWICH, precision="fp16")
    registry.fusers = {"toy": registry.fusers["toy"]}
    assert not plan(SANDWICH, settings, registry).fused
    for fused in (False, True):
        types = [one.type for one in graph_after("fuse", SANDWICH, settings, registry, fused=fused).ops]
        assert ("trtx.fused" in types) == fused


def test_a_file_keeps_its_regions_and_is_rebuilt_without_their_fuser(planner, tmp_path):
    settings, path = Settings.of(SANDWICH, precision="fp16"), tmp_path / "model.trtx"
    trtx.compile(SANDWICH, precision="fp16", device="simulator", cache=False).save(path)
    program = build(fused_program(planner(SANDWICH, "tanh")), settings)
    write_built(path, BuiltFile(SANDWICH, settings, read_built(path).environment, program))
    stored = read_built(path).program
    assert vars(replace(stored.fused[0], weights=None)) == vars(replace(program.fused[0], weights=None))
    assert (stored.fused[0].weights.tobytes(), stored.unfused) == (program.fused[0].weights.tobytes(), (1, 0))
    with pytest.warns(trtx.RebuildWarning, match="its fuser 'toy' is not installed"):
        assert not trtx.open(path, device="simulator", cache=False).program.fused
