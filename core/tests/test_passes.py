"""The passes: each keeps the graph's meaning, and goes by the traits that packages declare."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, TrtxError, converter
from trtx._passes.pipeline import passes
from trtx.ext import Affine, Filter, Pointwise, Registry, ScaleAndShift, Settings, Weighted, graph_after, rewrite
from trtx.tooling import show_graph

pytestmark = [pytest.mark.usefixtures("simulated"), pytest.mark.filterwarnings("ignore::trtx.FallbackWarning")]
RNG = np.random.default_rng(0)
IMAGE = {"x": RNG.normal(size=(2, 3, 6, 6)).astype(np.float32)}


def network(*middle, channels=10):
    """A convolution, ops of these types, and another convolution."""
    names = [f"t{index}" for index in range(len(middle) + 1)]
    ops = [
        Op("conv2d", {"Input": "x", "Filter": "first"}, {"Output": names[0]}),
        *(Op(type_, {"X": names[index]}, {"Out": names[index + 1]}) for index, type_ in enumerate(middle)),
        Op("conv2d", {"Input": names[-1], "Filter": "second"}, {"Output": "y"}, {"strides": [2, 2]}),
    ]
    weights = {"first": RNG.normal(size=(channels, 3, 3, 3)), "second": RNG.normal(size=(4, channels, 2, 2))}
    return Graph(
        {"x": TensorType(np.float32, [-1, 3, 6, 6])}, ops, ["y"], {k: np.float32(w) for k, w in weights.items()}
    )


def after(last, graph, registry=None, declined=None, **options):
    settings = Settings.of(
        graph, **{"precision": "fp16", "shapes": {"x": [(1, 3, 6, 6), (2, 3, 6, 6), (4, 3, 6, 6)]}, **options}
    )
    return graph_after(last, graph, settings, registry, declined=declined)


@pytest.mark.parametrize("last", passes(()))
def test_the_graph_computes_the_same_after_each_pass(last):
    graph = network("scale", "square", "tanh", "assign", "sigmoid")
    changed = after(last, graph, disable_ops=["tanh"])
    np.testing.assert_allclose(trtx.reference(changed, IMAGE)["y"], trtx.reference(graph, IMAGE)["y"], atol=1e-4)


def test_the_last_graph_shows_regions_casts_and_bounds():
    text = show_graph(after("place", network("square", "tanh"), disable_ops=["tanh"]))
    kinds = [line.split(" = ")[1].partition("(")[0] for line in text.splitlines() if " = trtx." in line]
    assert kinds == ["trtx.engine", "trtx.cast", "trtx.host", "trtx.engine", "trtx.cast"]
    assert "because it is in disable_ops" in text
    assert "size x[0], from 1 to 4" in text


def test_a_graph_goes_through_the_passes_only_once():
    with pytest.raises(TrtxError, match="through the passes already"):
        after("infer", after("place", network()))


def test_a_third_partys_activation_joins_the_family_by_its_trait(plugin):
    def padded(*traits, formula=lambda x: x * x * 0.125):
        toy = converter("toy", reference=formula, traits=traits)(lambda net, x: formula(x))
        graph = after("rewrite", network("toy"), Registry({"toy": plugin(converters=[toy])}))
        return graph.values[graph.ops[0].writes[0]].shape[1]

    assert (padded(), padded(Pointwise()), padded(Pointwise(), formula=lambda x: 1 / x)) == (10, 16, 10)


def test_a_third_partys_scale_folds_into_a_third_partys_product(plugin):
    def filter_of(x, rows):
        return Filter("X", rows.value[None, :, :, None], None, -1, lambda weights, bias: {"Rows": weights[0, :, :, 0]})

    product = converter("product", reference=lambda x, rows: x @ rows.T, traits=[Weighted(filter_of)])(
        lambda net, x, rows: net.matmul(x, rows, transpose_b=True)
    )
    form = Affine(lambda x: ScaleAndShift("X", np.full([1] * x.ndim, 3.0), np.zeros([1] * x.ndim)))
    triple = converter("triple", reference=lambda x: x * 3, traits=[form])(lambda net, x: x * 3)
    registry = Registry({"mine": plugin(converters=[product, triple])})
    ops = [Op("product", {"X": "x", "Rows": "rows"}, {"Out": "t"}), Op("triple", {"X": "t"}, {"Out": "y"})]
    graph = Graph(network().inputs, ops, ["y"], {"rows": np.float32(RNG.normal(size=(5, 6)))})
    folded = after("rewrite", graph, registry)
    assert [op.type for op in folded.ops] == ["product"]
    right = trtx.reference(graph, IMAGE, registry=registry)["y"]
    np.testing.assert_allclose(trtx.reference(folded, IMAGE, registry=registry)["y"], right, atol=1e-5)


def test_a_rewrite_builds_with_operators_and_says_why_it_declines(plugin):
    @rewrite("square", "tanh")
    def spell_square(editor, op):
        if op.type == "tanh":
            return "It is no square."
        x = editor[op.reads[0]]
        return editor.build([op], {op.writes[0]: (x + np.ones(1)) * (x - np.ones(1)) + np.ones(1)})

    graph, declined = network("square", "tanh"), {}
    changed = after("rewrite", graph, Registry({"mine": plugin(passes=[spell_square])}), declined)
    assert "square" not in {op.type for op in changed.ops}
    assert declined["spell_square", "tanh (t2)"] == "It is no square."
    np.testing.assert_allclose(trtx.reference(changed, IMAGE)["y"], trtx.reference(graph, IMAGE)["y"], atol=1e-4)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_an_op_whose_converter_declines_the_precision_runs_in_fp32(plugin, precision):
    @converter("wide_only", reference=lambda x: x * 2)
    def wide_only(net, x):
        if net.dtype != np.float32:
            raise trtx.Unsupported("it takes only float32")
        return x * 2

    changed = after(
        "precision", network("wide_only"), Registry({"mine": plugin(converters=[wide_only])}), precision=precision
    )
    (op,) = (op for op in changed.ops if op.type == "wide_only")
    assert (op.notes.site, changed.values[op.reads[0]].dtype) == ("layers", np.float32)


def test_a_replacement_that_cannot_run_changes_nothing(plugin):
    @rewrite("tanh")
    def as_sigmoid(editor, op):
        return editor.build([op], {op.writes[0]: editor[op.reads[0]].op("sigmoid")})

    declined, registry = {}, Registry({"mine": plugin(passes=[as_sigmoid])})
    changed = after("rewrite", network("tanh", channels=8), registry, declined, disable_ops=["sigmoid"])
    assert [op.type for op in changed.ops] == ["conv2d", "tanh", "conv2d"]
    assert "disabled" in declined["as_sigmoid", "tanh (t1)"]


@pytest.mark.parametrize("between", [[], ["relu"] * 12, ["matmul_v2"]], ids=["next", "far", "after-a-product"])
@pytest.mark.parametrize("jump", ["floor", "floor on the host", "undeclared"])
def test_no_scale_is_folded_where_the_last_bit_decides(plugin, between, jump):
    undeclared = converter("undeclared", reference=lambda x: np.floor(x))(
        lambda net, x: net.unary(x, trtx.trt.UnaryOperation.FLOOR)
    )
    types = ["matmul_v2", "elementwise_div", *between, jump.split()[0]]
    others = {"matmul_v2": {"Y": "one"}, "elementwise_div": {"Y": "divisor"}}
    ops = [Op(type_, {"X": f"t{n}", **others.get(type_, {})}, {"Out": f"t{n + 1}"}) for n, type_ in enumerate(types)]
    weights = {"one": np.ones((1, 1), np.float32), "divisor": np.float32([41])}
    graph = Graph({"t0": TensorType(np.float32, [3, 1])}, ops, [f"t{len(ops)}"], weights)
    registry = Registry({"mine": plugin(converters=[undeclared])})
    model = trtx.compile(graph, disable_ops=["floor"] * ("host" in jump), registry=registry)
    assert model.run({"t0": np.float32([[41], [82], [164]])})[graph.outputs[0]].ravel().tolist() == [1, 2, 4]


def loud_product():
    ops = [Op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "t"}), Op("arg_max", {"X": "t"}, {"Out": "y"}, {"axis": 1})]
    return Graph({"x": TensorType(np.float32, [1, 1])}, ops, ["y"], {"w": np.float32([[300, 400, 1]])})


def test_a_hidden_overflow_is_answered_in_fp32_and_told_once(tmp_path):
    trtx.compile(loud_product(), precision="fp16").save(tmp_path / "m.trtx")
    model = trtx.open(tmp_path / "m.trtx")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert model.run({"x": [[-1.0]]})["y"].tolist() == [2]
        assert not caught
        assert [model.run({"x": [[x]]})["y"].item() for x in (255.0, 1e6, 1.0, -1e6)] == [1, 1, 1, 2]
    assert [warning.category for warning in caught] == [trtx.OverflowWarning]
    assert "matmul_v2 (t)" in str(caught[0].message)


def test_what_is_proven_to_fit_is_not_checked():
    graph = after("overflow", network("sigmoid"))
    watched = [name for op in graph.ops for name in op.notes.watches]
    assert len(watched) == 1
    tail = Graph(
        {"x": TensorType(np.uint8, [4])},
        [Op("cast", {"X": "x"}, {"Out": "f"}, {"out_dtype": 5}), Op("tanh", {"X": "f"}, {"Out": "y"})],
        ["y"],
    )
    assert trtx.compile(tail, precision="fp16").program.engines[0].status is None


@pytest.mark.parametrize("name", ["rms_norm_fp16", "loud_detector_fp16"])
@pytest.mark.filterwarnings("error::trtx.OverflowWarning")
def test_analysis_alone_keeps_these_in_range(shared, name):
    folder = Path(shared, "faults/paddle3", name)
    inputs, (right,) = dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npz").values()
    model = trtx.compile(folder, precision="fp16", shapes={key: x.shape for key, x in inputs.items()})
    (actual,) = model.run(inputs).values()
    assert np.linalg.norm(actual - right) < 0.03 * np.linalg.norm(right)
