"""Integers in a tensor that decide sizes. cases/sizes_from_data.toml has the ops' results."""

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError
from trtx.ext import Settings, graph_after

pytestmark = pytest.mark.usefixtures("simulated")
COUNT = TensorType(np.int64, [1])


def filled(size, name):
    return Op("fill_constant", {"ShapeTensor": size}, {"Out": name}, {"value": 2.0})


def test_a_count_is_read_back_once_however_it_reaches_its_ops():
    cast = Op("cast", {"X": "n"}, {"Out": "narrow"}, {"out_dtype": 2})
    pair = Op("concat", {"X": ["n", "n"]}, {"Out": "pair"})
    graph = Graph({"n": COUNT}, [cast, pair, filled("narrow", "line"), filled("pair", "square")], ["line", "square"])
    inferred = graph_after("infer", graph, Settings.of(graph))
    assert [op.type for op in inferred.ops].count("trtx_to_lengths") == 1
    assert inferred.values["square"].shape == inferred.values["line"].shape * 2


def test_a_saved_model_takes_sizes_that_it_has_never_met(tmp_path):
    with trtx.compile(Graph({"n": COUNT}, [filled("n", "y")], ["y"]), fallback="error") as model:
        model.save(tmp_path / "model.trtx")
    with trtx.open(tmp_path / "model.trtx") as model:
        for count in (3, 0, 300_000):
            assert model.run({"n": np.int64([count])})["y"].shape == (count,)
        with pytest.raises(TrtxError, match="fill_constant"):
            model.run({"n": np.int64([-3])})


def test_an_integer_that_no_length_can_hold_is_answered_on_the_host():
    steps = Op("range", {"Start": "start", "End": "end", "Step": "step"}, {"Out": "y"})
    model = trtx.compile(Graph({"start": COUNT, "end": COUNT}, [steps], ["y"], {"step": np.int64([1])}))
    with pytest.warns(trtx.FallbackWarning):
        y = model.run({"start": np.int64([2**40]), "end": np.int64([2**40 + 2])})["y"]
    assert y.tolist() == [2**40, 2**40 + 1]


@pytest.mark.parametrize(
    ("reader", "count"),
    [
        (Op("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [7, 11]}), 77),
        (Op("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [-1, 13]}), 26),
        (Op("top_k_v2", {"X": "x"}, {"Out": "y"}, {"k": 50}), 60),
        (Op("split", {"X": "x"}, {"Out": ["y", "rest"]}, {"sections": [5, 37]}), 42),
    ],
    ids=lambda one: str(getattr(one, "type", one)),
)
def test_an_op_that_takes_only_some_sizes_stays_on_the_device(reader, count):
    graph, inputs = Graph({"n": COUNT}, [filled("n", "x"), reader], ["y"]), {"n": np.int64([count])}
    np.testing.assert_array_equal(
        trtx.compile(graph, fallback="error").run(inputs)["y"], trtx.reference(graph, inputs)["y"]
    )


def test_a_whole_shape_may_come_from_data():
    ops = [Op("reshape2", {"X": "x", "Shape": "shape"}, {"Out": "y"})]
    graph = Graph({"x": TensorType(np.float32, [10, 21]), "shape": TensorType(np.int32, [3])}, ops, ["y"])
    y = trtx.compile(graph, fallback="error").run({"x": np.ones((10, 21), np.float32), "shape": np.int32([7, -1, 5])})[
        "y"
    ]
    assert y.shape == (7, 6, 5)


def test_tensors_that_would_be_too_large_at_their_bounds_are_built():
    ops = [
        Op("where_index", {"Condition": "mask"}, {"Out": "column"}),
        Op("unsqueeze2", {"X": "column"}, {"Out": "deep"}, {"axes": [2, 3]}),
        Op("transpose2", {"X": "deep"}, {"Out": "across"}, {"axis": [1, 0, 2, 3]}),
        Op("transpose2", {"X": "deep"}, {"Out": "down"}, {"axis": [1, 2, 0, 3]}),
        Op("elementwise_add", {"X": "deep", "Y": "across"}, {"Out": "pairs"}),
        Op("elementwise_add", {"X": "pairs", "Y": "down"}, {"Out": "y"}),
    ]
    model = trtx.compile(Graph({"mask": TensorType(bool, [100_000])}, ops, ["y"]), fallback="error")
    assert model.run({"mask": np.arange(100_000) % 40_000 == 5})["y"].shape == (3, 3, 3, 1)
