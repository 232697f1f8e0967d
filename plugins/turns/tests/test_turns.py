"""The kernel of a turn: what goes into it, its source on the CPU, and whole loops on a GPU."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trtx
import trtx_cuda
import trtx_turns
from trtx import Graph, Op, Region, TensorType, Unsupported
from trtx.ext import Address, Planner, Settings, installed
from trtx.tooling import compile_with, evaluate_graph
from trtx_turns import plans

WORDS, WIDTH, TURNS = 21, 44, 6
SHAPES = {"x": ((1, 3, WIDTH), (2, 120, WIDTH), (3, 150, WIDTH))}


def op(type_, result, x, y=(), **attrs):
    return Op(type_, {"X": x, "Y": y}, {"Out": result}, attrs)


ATTENDING = [
    op("matmul_v2", "keys", "x", "square"),
    op("matmul_v2", "query", "state", "square", trans_y=True),
    op("unsqueeze2", "spread", "query", axes=[1]),
    op("elementwise_add", "energy", "keys", "spread"),
    op("tanh", "bounded", "energy"),
    op("matmul_v2", "scores", "bounded", "column"),
    op("softmax", "shares", "scores", axis=1),
    op("transpose2", "row", "shares", axis=[0, 2, 1]),
    op("matmul_v2", "mixed", "row", "x"),
    op("reshape2", "context", "mixed", shape=[0, WIDTH]),
    op("one_hot_v2", "hot", "token", depth=WORDS),
    op("concat", "joined", ["context", "hot"], axis=1),
    op("matmul_v2", "gates", "joined", "wide"),
    op("split", ["keep", "new"], "gates", num=2, axis=1),
    op("sigmoid", "share", "keep"),
    op("elementwise_mul", "kept", "share", "state"),
    op("elementwise_add", "next", "kept", "new"),
]
FRAME = {"Input": "x", "StartsTensorList": "back", "EndsTensorList": "end"}
LOOKING_UP = [
    Op("lookup_table_v2", {"W": "table", "Ids": "token"}, {"Out": "word"}),
    op("elementwise_sub", "back", "zero", "turn"),
    op("scale", "end", "back", bias=1.0),
    Op("slice", FRAME, {"Out": "frame"}, {"axes": [1], "decrease_axis": [1]}),
    op("sum", "total", ["word", "frame", "state"]),
    Op("layer_norm", {"X": "total", "Scale": "vector", "Bias": "vector"}, {"Y": "normal"}, {"begin_norm_axis": 1}),
    op("elementwise_mul", "scaled", "normal", "state"),
    op("reduce_mean", "mean", "scaled", dim=[1], keep_dim=True),
    op("greater_than", "above", "normal", "vector"),
    op("logical_not", "below", "above"),
    Op("where", {"Condition": "below", "X": "normal", "Y": "mean"}, {"Out": "next"}),
]
BODIES = {"attending": ATTENDING, "looking up": LOOKING_UP}


def decoder(ops):
    rng = np.random.default_rng(0)
    shapes = {"square": (WIDTH, WIDTH), "column": (WIDTH, 1), "wide": (WIDTH + WORDS, 2 * WIDTH), "out": (WIDTH, WORDS)}
    weights = {name: np.float32(np.float16(rng.normal(0, 0.2, shape))) for name, shape in shapes.items()}
    weights |= {"table": np.float32(rng.normal(size=(WORDS, WIDTH))), "vector": np.float32(rng.normal(size=WIDTH))}
    weights |= {"zero": np.int64([0]), "two": np.int64([2]), "limit": np.int64([TURNS]), "always": np.array([True])}
    ending = [
        op("matmul_v2", "logits", "next", "out"),
        op("arg_max", "best", "logits", axis=1),
        op("scale", "next_turn", "turn", bias=1.0),
        op("less_than", "goes_on", "next_turn", "limit"),
    ]
    body = Region.of(["state", "token", "turn"], [*ops, *ending], ["goes_on", "next", "best", "next_turn"])
    start = [op("reduce_max", "first", "x", dim=[1]), op("arg_min", "any", "first", axis=1)]
    start.append(op("elementwise_mul", "none", "any", "zero"))
    inputs = {"Condition": "always", "X": ["first", "none", "two"]}
    loop = Op("while", inputs, {"Out": ["y", "last", "turns"]}, {}, {"body": body})
    return Graph({"x": TensorType(np.float32, [-1, -1, WIDTH])}, [*start, loop], ["y", "last"], weights)


def planner_of(graph, shapes=SHAPES):
    return Planner(graph, Settings.of(graph, precision="fp16", shapes=shapes))


def body_of(graph, shapes=SHAPES):
    planner = planner_of(graph, shapes)
    (inner,) = planner.inside(next(op for op in planner.graph.ops if op.regions).writes[0])
    return inner


def fusions_of(planner):
    return [op.notes.fusion for op in planner.fuse().ops if op.attrs.get("fuser") == "trtx-turns"]


class OnCpu:
    def __init__(self, fusion, folder):
        self.fusion, plan = fusion, fusion.plan
        library = (Path(trtx_turns.__file__).parent / "stages.cu").read_text()
        count = 3 + len(plan["inputs"]) + len(plan["outputs"]) + len(plan["sizes"])
        call = f"void call() {{ kernel({', '.join(f'arguments[{at}]' for at in range(count))}); }}"
        flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-pthread", "-fno-gnu-unique", f"-I{Path(__file__).parent}"]
        flags.append(f"-I{Path(trtx_cuda.__file__).parent}")
        source = f'#include "machine.h"\n{library}{plan["code"]}{call}'
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", folder / "kernel.so"], input=source, text=True, check=True)
        self._library = ctypes.CDLL(str(folder / "kernel.so"))

    def run(self, inputs, values, loop=None, most_turns=99):
        """With `loop`, which names a body's parameters and results, it may take many turns, and says how many."""
        bound = plans.bind(self.fusion.plan, {name: one.shape for name, one in inputs.items()})
        outputs = {name: np.full(shape, 77, values[name].dtype) for name, shape in bound.outputs.items()}
        memory = {**inputs, **outputs, "status": np.int32([9]), "weights": self.fusion.weights, "turns": np.int64([0])}
        memory = {name: one.copy() for name, one in memory.items()}
        at, words = {name: one.ctypes.data for name, one in memory.items()}, [0] * 9
        if loop:  # a Plan of trtx_plan.cuh
            words = [0, at[loop.results[0]], at["turns"], most_turns, 0, 0, 0, 0, len(loop.parameters)]
            for old, new in zip(loop.parameters, loop.results[1:], strict=True):
                words += [at[old], at[new], 4, memory[old].nbytes // 4, *[0] * 9]
        (launch,), plan = bound.launches, np.int64(words + [0] * 24 * 13)
        arguments = np.int64(
            [*(at[one.name] if isinstance(one, Address) else one for one in launch.args), plan.ctypes.data]
        )
        assert self._library.launch(arguments.ctypes, launch.shared)
        return {name: memory[name] for name in outputs}, memory["status"].item(), memory["turns"].item() + 1


@pytest.fixture(scope="module", params=["attending", pytest.param("looking up", marks=pytest.mark.slow)])
def turn(request, tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    inner = body_of(decoder(BODIES[request.param]))
    assert [op.type for op in inner.fuse().ops] == ["trtx.fused"]
    return request.param, inner, OnCpu(*fusions_of(inner), tmp_path_factory.mktemp("kernel"))


def inputs_at(point, graph):
    rng, ranges = np.random.default_rng(1), {"f": (-2, 2), "i": (2, 4)}
    types = {name: graph.values[name].at(point) for name in graph.inputs}
    return {name: np.asarray(rng.uniform(*ranges[t.dtype.kind], t.shape), t.dtype) for name, t in types.items()}


def test_a_whole_turn_is_one_kernel_that_gives_the_references_results(turn):
    name, inner, kernel = turn
    fusion, values = kernel.fusion, inner.graph.values
    for point in (0, 2):
        given = inputs_at(point, inner.graph)
        outputs, status, turns = kernel.run(given, values)
        assert (status, turns) == (0, 1)
        for output, right in evaluate_graph(inner.graph, given, installed().converters).items():
            np.testing.assert_allclose(outputs[output], right, rtol=1e-4, atol=1e-4, err_msg=output)
    state, token = (next(name for name in given if name.startswith(stem)) for stem in ("first", "none"))
    assert kernel.run({**given, state: given[state] * np.nan}, values)[1] == 1
    failed = kernel.run({**given, token: given[token] + WORDS}, values)[1]
    assert fusion.checks[failed - 2].startswith("one_hot_v2 (hot)" if name == "attending" else "lookup_table_v2 (word)")


def test_a_launch_takes_turns_until_the_condition_a_fault_or_the_limit_ends_them(turn):
    name, inner, kernel = turn
    planner = planner_of(decoder(BODIES[name]))
    body, values = next(op for op in planner.graph.ops if op.regions).regions["body"], inner.graph.values
    state, counter = (next(one for one in body.parameters if one.startswith(stem)) for stem in ("first", "two"))
    given = {**inputs_at(1, inner.graph), counter: np.int64([TURNS - 3])}
    now = dict(given)
    for _ in range(3):
        right = evaluate_graph(inner.graph, now, installed().converters)
        now.update(zip(body.parameters, map(right.get, body.results[1:]), strict=True))
    outputs, status, turns = kernel.run(given, values, body)
    assert (status, turns) == (0, 3)
    for output, array in right.items():
        np.testing.assert_allclose(outputs[output], array, rtol=1e-3, atol=1e-3, err_msg=output)
    assert kernel.run(given, values, body, most_turns=2)[1:] == (0, 2)
    assert kernel.run({**given, state: given[state] * np.nan}, values, body)[1:] == (1, 1)


def test_an_op_with_no_form_stays_a_layer():
    ops = [op("cumsum", "sums", "state", axis=1), op("elementwise_add", "next", "sums", "vector")]
    assert [one.type for one in body_of(decoder(ops)).fuse().ops if one.type != "trtx.cast"] == ["cumsum", "trtx.fused"]


def test_a_large_turn_is_left_to_the_whole_gpu():
    assert not fusions_of(body_of(decoder(ATTENDING), {"x": (64, 4000, WIDTH)}))


def test_sizes_that_were_proven_equal_are_checked():
    (fusion,) = fusions_of(inner := body_of(decoder(ATTENDING)))
    shapes = {name: inner.graph.values[name].at(1).shape for name in fusion.inputs}
    with pytest.raises(Unsupported, match="differ"):
        plans.bind(fusion.plan, {**shapes, "x": (3, 120, WIDTH)})


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_source_compiles(capability):
    nvrtc = pytest.importorskip("trtx_cuda.nvrtc")
    (fusion,) = fusions_of(body_of(decoder(ATTENDING)))
    assert nvrtc.compile_generated(plans.sources(fusion.plan)[0], capability)


@pytest.mark.parametrize("name", BODIES)
def test_a_fused_loop_gives_the_references_results_on_a_gpu(gpu, name, tmp_path):
    graph = decoder(BODIES[name])
    with compile_with("guessed", graph, precision="fp16", shapes=SHAPES, device="cuda") as built:
        assert "trtx-turns" in [step.fuser for step in built.program.fused]
        built.save(tmp_path / "decoder.trtx")
    with trtx.open(tmp_path / "decoder.trtx") as model:
        for shape in ((1, 7, WIDTH), (3, 150, WIDTH)):
            x = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
            (y, last), right = model.run(x).values(), trtx.reference(graph, x)
            np.testing.assert_array_equal(last, right["last"])
            assert np.linalg.norm(y - right["y"]) < 0.01 * np.linalg.norm(right["y"])
