"""Files that version 0.1.0 wrote open whole, and give the answers that it gave.

That version's simulator compiled each model below, saved it, and ran it on the inputs in the `.npz` file beside it.
The files are compressed with xz, and are never to be written again.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType

FOLDER = Path(__file__).with_name("data") / "0.1.0"
pytestmark = [pytest.mark.filterwarnings(f"ignore::trtx.{kind}Warning") for kind in ("Rebuild", "Fallback")]


def wave(*shape, phase=0):
    return (((np.arange(np.prod(shape)) * 37 + phase) % 101 - 50) / 71).reshape(shape).astype(np.float32)


def classifier():
    statistics = {slot: slot.lower() for slot in ("Scale", "Bias", "Mean", "Variance")}
    ops = [
        Op("conv2d", {"Input": "image", "Filter": "filter"}, {"Output": "a"}, {"paddings": [1, 1], "strides": [2, 1]}),
        Op("batch_norm", {"X": "a", **statistics}, {"Y": "b"}, {"epsilon": 1e-3, "is_test": True}),
        Op("hard_swish", {"X": "b"}, {"Out": "c"}),
        Op("reduce_mean", {"X": "c"}, {"Out": "features"}, {"dim": [2, 3]}),
        Op("matmul_v2", {"X": "features", "Y": "head"}, {"Out": "logits"}, {"trans_y": True}),
        Op("softmax", {"X": "logits"}, {"Out": "y"}),
    ]
    weights = {name: wave(4, phase=9 * index) + 1 for index, name in enumerate(statistics.values())}
    weights |= {"filter": wave(4, 3, 3, 3), "head": wave(5, 4, phase=3)}
    shapes = [((1, 3, 4, 4), (1, 3, 4, 6), (2, 3, 4, 8)), ((1, 3, 8, 4), (2, 3, 8, 8), (3, 3, 9, 9))]
    graph = Graph({"image": TensorType("float32", [-1, 3, -1, -1])}, ops, ["y", "features"], weights)
    return graph, {"precision": "fp16", "shapes": {"image": shapes}, "keep_fp32": ["softmax"], "workspace": "64MiB"}


def mixed():
    """An engine, then `split` as a kernel, then `tanh` on the host."""
    ops = [
        Op("lookup_table_v2", {"Ids": "ids", "W": "table"}, {"Out": "rows"}),
        Op("split", {"X": "rows"}, {"Out": ["left", "right"]}, {"axis": -1, "sections": [2, -1]}),
        Op("tanh", {"X": "left"}, {"Out": "y"}),
    ]
    weights = {"table": wave(10, 6), "labels": np.array([3, -(2**40)]), "flag": np.array(True)}
    graph = Graph({"ids": TensorType("int64", [-1, 3])}, ops, ["y", "right", "labels", "flag"], weights)
    return graph, {"shapes": {"ids": ((1, 3), (2, 3), (4, 3))}, "kernels": "always", "disable_ops": ["tanh"]}


def fixed():
    ops = [
        Op("elementwise_add", {"X": "x", "Y": "偏置"}, {"Out": "sum"}, {"axis": 0}),
        Op("clip", {"X": "sum"}, {"Out": "y"}, {"min": -0.25, "max": float("inf")}),
        Op("arg_max", {"X": "y"}, {"Out": "best"}, {"axis": 1}),
    ]
    graph = Graph({"x": TensorType("float32", [2, 5])}, ops, ["y", "best"], {"偏置": wave(2)})
    return graph, {"kernels": "never", "min_subgraph_size": 2}


MODELS = {"classifier": classifier, "mixed": mixed, "fixed": fixed}


def described(graph):
    inputs = [(name, type_.dtype, type_.shape) for name, type_ in graph.inputs.items()]
    weights = {name: (value.dtype, value.shape, value.tolist()) for name, value in graph.weights.items()}
    return inputs, [(op.type, op.inputs, op.outputs, op.attrs) for op in graph.ops], graph.outputs, weights


@pytest.fixture(params=MODELS)
def path(request, tmp_path):
    path = tmp_path / f"{request.param}.trtx"
    path.write_bytes(lzma.decompress((FOLDER / f"{path.name}.xz").read_bytes()))
    return path


def test_it_opens_whole(path):
    graph, options = MODELS[path.stem]()
    opened, fresh = trtx.open(path, device="simulator"), trtx.compile(graph, device="simulator", **options)
    assert described(opened.graph) == described(trtx.load(path)) == described(graph)
    assert opened.settings == fresh.settings
    assert list(map(type, opened.program.steps)) == list(map(type, fresh.program.steps))


@pytest.mark.parametrize("device", ["simulator", "cuda"])
def test_it_gives_the_same_answers(path, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    model = trtx.open(path, device=device)
    tolerance = {"fp32": 1e-6, "fp16": 1e-3}[model.settings.precision]  # a few roundings of values below 1
    with np.load(FOLDER / f"{path.stem}.npz") as recorded:
        for call in ("first", "second"):
            outputs = model.run({key: recorded[f"{call} {key}"] for key in model.graph.inputs})
            assert tuple(outputs) == model.graph.outputs
            for key, value in outputs.items():
                old = recorded[f"{call} {key}"]
                assert (value.dtype, value.shape) == (old.dtype, old.shape)
                np.testing.assert_allclose(value.astype(float), old.astype(float), rtol=0, atol=tolerance)
