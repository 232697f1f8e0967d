"""Symbolic sizes: their bounds hold, and a model gives the reference's outputs at every shape of its range."""

import itertools
import operator
import random
import warnings

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType, Unsupported, converter, trt
from trtx._ir import sizes
from trtx.ext import Range, Registry, Settings, graph_after, plan

pytestmark = pytest.mark.usefixtures("simulated")
ARITHMETIC = [
    (sizes.add, operator.add),
    (sizes.subtract, operator.sub),
    (sizes.multiply, operator.mul),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.less, operator.lt),
    (sizes.equal, operator.eq),
    (sizes.floor_divide, operator.floordiv),
    (sizes.divide, lambda a, b: int(a / b)),
    (lambda a, b: sizes.where(sizes.less(a, 3), a, b), lambda a, b: a if a < 3 else b),
    (
        lambda a, b: sizes.to_integer(sizes.divide(sizes.to_float(a), sizes.to_float(b))),
        lambda a, b: int(np.float32(a) / np.float32(b)),
    ),
]


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_at_every_value_and_are_exact_for_one_symbol(seed):
    rng, symbols = random.Random(seed), sizes.Symbols(1)
    ranges = [(low := rng.randint(0, 5), low + rng.randint(1, 9)) for _ in range(1 + seed % 2)]
    points = list(itertools.product(*(range(low, high + 1) for low, high in ranges)))
    known = [
        (symbols.of_input(f"s{axis}", [(low, low, high)]), [point[axis] for point in points])
        for axis, (low, high) in enumerate(ranges)
    ]
    for _ in range(12):
        constant = rng.randint(-3, 6)
        (a, left), (b, right) = rng.choice(known), rng.choice([*known, (constant, [constant] * len(points))])
        symbolic, plain = rng.choice(ARITHMETIC[: None if all(right) else 7])
        size, values = symbolic(a, b), [int(plain(x, y)) for x, y in zip(left, right, strict=True)]
        if max(map(abs, values)) < 1 << 20:
            low, high = sizes.bounds_of(size)
            assert low <= min(values)
            assert high >= max(values)
            assert len(ranges) > 1 or (low, high) == (min(values), max(values))
            if seed % 4 == 1:
                assert sizes.span(size, 0)[::2] == (max(min(values), 0), max(values)) or isinstance(size, int)
            assert (sizes.at(size, sizes.MIN), sizes.at(size, sizes.MAX)) == (values[0], values[-1])
            assert all(theirs == values for other, theirs in known if other == size)
            known.append((size, values))


def test_sizes_that_always_agree_are_one_object():
    symbols = sizes.Symbols(1)
    n, h, w = (symbols.of_input(name, [(1, 2, high)]) for name, high in (("n", 8), ("h", 100_000), ("w", 100_000)))
    assert (n * 2 + 1) // 2 is n
    assert (n + 7) // 8 == 1
    assert h + 2 - 3 + 1 is h
    assert (n * h * w * 6) // (w * n * 3) is h * 2


def size_chain(rng):
    """A graph that computes sizes from its input's, and slices, tiles, pads and squeezes by them."""
    ops, weights, numbers = [Op("shape", {"Input": "x"}, {"Out": "sizes"})], {}, ["n", "m"]
    ops.append(Op("split", {"X": "sizes"}, {"Out": ["n", "m"]}, {"num": 2}))

    def add(type_, inputs, **attrs):
        ops.append(Op(type_, inputs, {"Out": f"t{len(ops)}"}, attrs))
        return ops[-1].writes[0]

    def constant(low, high):
        weights[name := f"c{len(weights)}"] = np.int32([rng.randint(low, high)])
        return name

    def binary(type_, x, y):
        return add(f"elementwise_{type_}", {"X": x, "Y": y})

    for _ in range(rng.randint(1, 4)):
        type_ = rng.choice(["add", "sub", "mul", "min", "max", "mod", "floordiv"])
        other = rng.choice(numbers) if type_ not in ("mod", "floordiv") and rng.random() < 0.4 else constant(1, 5)
        numbers.append(binary(type_, rng.choice(numbers[-2:]), other))
    x = "x"
    for _ in range(rng.randint(1, 3)):
        count = binary("add", binary("mod", rng.choice(numbers[2:]), constant(2, 4)), constant(1, 1))
        x = rng.choice(
            [
                lambda x, count: add("slice", {"Input": x, "EndsTensor": count}, axes=[rng.randint(0, 1)], starts=[0]),
                lambda x, count: add("tile", {"X": x, "repeat_times_tensor": [count, constant(1, 2)]}),
                lambda x, count: add("reshape2", {"X": add("concat", {"X": [x, x]})}, shape=[-1, 2]),
            ]
        )(x, count)
        x = add(rng.choice(["tanh", "sigmoid"]), {"X": x})
    if rng.random() < 0.5:
        x = add("exp", {"X": add("squeeze2", {"X": x}, axes=[rng.randint(0, 1)])})
    return Graph({"x": TensorType(np.float32, [-1, -1])}, ops, [x], weights)


@pytest.mark.parametrize("seed", range(24))
def test_random_size_arithmetic_gives_the_references_outputs_inside_the_range(seed):
    rng = random.Random(seed)
    graph, low = size_chain(rng), (rng.randint(1, 5), rng.randint(1, 5))
    high = tuple(size + rng.randint(2, 7) for size in low)
    disabled = rng.choice([[], ["sigmoid"]])  # so that derived sizes cross from one engine into another
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", trtx.FallbackWarning)
        model = trtx.compile(graph, shapes={"x": (low, (low[0] + 1, high[1]), high)}, disable_ops=disabled, cache=False)
    assert {step.op.type for step in model.program.fallbacks} <= {"sigmoid", "squeeze2", "exp"}
    for _ in range(12):
        x = {"x": np.random.default_rng(seed).normal(size=list(map(rng.randint, low, high))).astype(np.float32)}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            (actual,), (right,) = model.run(x).values(), trtx.reference(graph, x).values()
        assert actual.shape == right.shape
        np.testing.assert_allclose(actual, right, atol=1e-5)


@pytest.mark.parametrize(("shapes", "branches"), [((5, 6, 11), 1), ((4, 8, 12), 1), ((5, 6, 7), 0), ((8, 8, 8), 0)])
def test_a_squeeze_follows_a_size_that_the_corners_do_not_show(shapes, branches):
    ops = [
        Op("shape", {"Input": "x"}, {"Out": "n"}),
        Op("elementwise_mod", {"X": "n", "Y": "four"}, {"Out": "rest"}),
        Op("scale", {"X": "rest"}, {"Out": "end"}, {"bias": 1.0}),
        Op("slice", {"Input": "x", "EndsTensor": "end"}, {"Out": "part"}, {"axes": [0], "starts": [0]}),
        Op("squeeze2", {"X": "part"}, {"Out": "squeezed"}, {"axes": [0]}),
        Op("tanh", {"X": "squeezed"}, {"Out": "y"}),
    ]
    graph = Graph({"x": TensorType(np.float32, [-1])}, ops, ["y"], {"four": np.int32([4])})
    model = trtx.compile(graph, shapes={"x": [[size] for size in shapes]})
    assert (len(model.program.branches), model.program.fallbacks) == (branches, [])
    for size in range(shapes[0], shapes[2] + 1):
        assert model.run({"x": np.zeros(size)})["y"].shape == ((size % 4 + 1,) if size % 4 else ())


def decline(net, x):
    raise Unsupported("it is a toy")


@pytest.mark.filterwarnings("ignore:Ops fall back")
def test_a_size_that_only_samples_suggest_is_guarded_and_never_built_for(chain, plugin, monkeypatch):
    toy = converter("toy", reference=lambda x: x[: 3 if len(x) == 20 else 2])(decline)
    registry = Registry({"toy": plugin(converters=[toy])})
    graph = chain("toy", "relu", shape=[-1])
    model = trtx.compile(graph, shapes={"x": ((4,), (8,), (40,))}, registry=registry)
    assert model.program.fallbacks[0].guards == ({"t1": Range((2,), (2,), (2,))},)
    monkeypatch.setattr("trtx._model.recipe.build", None)
    with pytest.warns(trtx.FallbackWarning, match="'t1' has the shape 3, not 2") as caught:
        assert [len(model.run({"x": np.ones(size)})["y"]) for size in (19, 20, 21, 20)] == [2, 3, 2, 3]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:Ops fall back")
def test_a_host_op_whose_sizes_come_from_data_promises_none(chain, plugin):
    toy = converter("toy", reference=lambda x: x[x > 0])(decline)
    model = trtx.compile(chain("toy", "tanh"), registry=Registry({"toy": plugin(converters=[toy])}))
    assert len(model.program.fallbacks) == 2
    assert model.run({"x": np.float32([-1, 50, 0])})["y"].tolist() == [1]


LAYERS = {
    "padding": (lambda net, x: net.raw.add_padding_nd(x.raw, [1, 0], [2, 3]), lambda h, w: (1, 2, h + 3, w + 3)),
    "lrn": (lambda net, x: net.raw.add_lrn(x.raw, 1, 1.0, 1.0, 1.0), lambda h, w: (1, 2, h, w)),
    "einsum": (lambda net, x: net.raw.add_einsum([x.raw, x.raw], "abcd,abed->ce"), lambda h, w: (h, h)),
    "unsqueeze": (lambda net, x: net.raw.add_unsqueeze(x.raw, net.vector([-1]).raw), lambda h, w: (1, 2, h, w, 1)),
    "squeeze": (lambda net, x: net.raw.add_squeeze(x.raw, net.vector([0]).raw), lambda h, w: (2, h, w)),
    "pooling": (
        lambda net, x: net.raw.add_pooling_nd(x.raw, trt.PoolingType.MAX, [2, 3]),
        lambda h, w: (1, 2, h - 1, w - 2),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_converter_needs_no_rule_for_the_layers_that_it_adds(chain, plugin, name):
    if name == "lrn" and not hasattr(trt.INetworkDefinition, "add_lrn"):
        pytest.skip("this TensorRT has no such layer")
    add, right = LAYERS[name]
    toy = converter("toy", reference=lambda x: x)(lambda net, x: net.layer(add(net, x)))
    graph = chain("toy", shape=[1, 2, -1, -1])
    settings = Settings.of(graph, shapes={"x": ((1, 2, 4, 4), (1, 2, 5, 6), (1, 2, 9, 12))})
    values = graph_after("infer", graph, settings, Registry({"toy": plugin(converters=[toy])})).values
    assert values["y"].shape == right(*values["x"].shape[2:])


def resized_and_convolved(*arithmetic, **weights):
    """Resizes `x` to the `height` and `width` that ops compute from its own, `h` and `w`."""
    ops = [
        Op("shape", {"Input": "x"}, {"Out": "sizes"}),
        Op("split", {"X": "sizes"}, {"Out": ["n", "c", "h", "w"]}, {"num": 4}),
        *arithmetic,
        Op("nearest_interp_v2", {"X": "x", "SizeTensor": ["height", "width"]}, {"Out": "resized"}),
        Op("tanh", {"X": "resized"}, {"Out": "bent"}),
        Op("conv2d", {"Input": "bent", "Filter": "filter"}, {"Output": "y"}),
    ]
    weights["filter"] = np.ones((1, 1, 2, 2), np.float32)
    return Graph({"x": TensorType(np.float32, [1, 1, -1, -1])}, ops, ["y"], weights)


def binary(type_, x, y, out):
    return Op(f"elementwise_{type_}", {"X": x, "Y": y}, {"Out": out})


def cast(x, out, *, to_float):
    return Op("cast", {"X": x}, {"Out": out}, {"in_dtype": 2 if to_float else 5, "out_dtype": 5 if to_float else 2})


HALF = [binary("floordiv", "w", "two", "half"), binary("sub", "w", "half", "width"), binary("add", "h", "h", "height")]
SIDE = [
    binary("mul", "h", "w", "area"),
    cast("area", "float", to_float=True),
    binary("pow", "float", "root", "side"),
    cast("side", "height", to_float=False),
    cast("side", "width", to_float=False),
]
SAME = [binary("add", "h", "w", "sum"), binary("sub", "sum", "w", "height"), binary("sub", "sum", "h", "width")]
FIXED = [*SAME[:2], binary("add", "w", "two", "more"), binary("sub", "more", "w", "width")]


@pytest.mark.parametrize(
    ("arithmetic", "largest", "right"),
    [
        (HALF, (4, 100_000), ((8, 2), (8, 50_000))),
        (SIDE, (4000, 4000), ((4, 4), (4000, 4000))),
        (SAME, (100, 300), ((4, 4), (100, 300))),
        (FIXED, (100, 300), ((4, 2), (100, 2))),
    ],
    ids=["many values", "a power", "two symbols", "a fixed size"],
)
def test_an_engine_is_built_for_no_wider_a_range_than_its_input_has(arithmetic, largest, right):
    graph = resized_and_convolved(*arithmetic, two=np.int32([2]), root=np.float32([0.5]))
    settings = Settings.of(graph, shapes={"x": ((1, 1, 4, 4), (1, 1, 4, 9), (1, 1, *largest))}, disable_ops=["tanh"])
    range_ = plan(graph, settings).engines[-1].profiles[0]["bent"]
    assert (range_.min[2:], range_.max[2:]) == right
    assert graph_after("infer", graph, settings).values["bent"].min_shape[2:] == right[0]


@pytest.mark.parametrize("disabled", ["shape", "split", "elementwise_floordiv", "abs"])
@pytest.mark.parametrize("largest", [(1, 1, 4, 6), (1, 1, 8, 9)], ids=["static", "dynamic"])
@pytest.mark.filterwarnings("ignore:Ops fall back")
def test_a_disabled_op_on_sizes_takes_no_other_to_the_host(disabled, largest):
    graph = resized_and_convolved(Op("abs", {"X": "negative"}, {"Out": "two"}), *HALF, negative=np.int32([-2]))
    model = trtx.compile(graph, shapes={"x": ((1, 1, 4, 6), largest, largest)}, disable_ops=[disabled])
    assert [step.op.type for step in model.program.fallbacks] == [disabled]
    x = {"x": np.random.default_rng(0).normal(size=(1, 1, 4, 6)).astype(np.float32)}
    np.testing.assert_allclose(model.run(x)["y"], trtx.reference(graph, x)["y"], atol=1e-5)


@pytest.mark.parametrize("largest", [(1, 1, 4, 6), (1, 1, 8, 9)], ids=["static", "dynamic"])
@pytest.mark.filterwarnings("ignore:Ops fall back")
def test_a_size_from_the_host_leaves_its_reader_on_the_device(plugin, largest):
    registry = Registry({"toy": plugin(converters=[converter("toy", reference=lambda x: x + 1)(decline)])})
    arithmetic = [Op("toy", {"X": "w"}, {"Out": "width"}), binary("add", "width", "h", "height")]
    graph = resized_and_convolved(*arithmetic)
    model = trtx.compile(graph, shapes={"x": ((1, 1, 4, 6), largest, largest)}, registry=registry)
    assert [step.op.type for step in model.program.fallbacks] == ["toy"]
    for shape in ((1, 1, 4, 6), (1, 1, 4, largest[3]), largest):
        x = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            np.testing.assert_allclose(model.run(x)["y"], trtx.reference(graph, x, registry=registry)["y"], atol=1e-5)


@pytest.mark.parametrize(("exclusive", "reverse"), [*itertools.product([False, True], repeat=2)])
def test_a_running_sum_of_sizes_is_a_size(exclusive, reverse):
    ops = [
        Op("shape", {"Input": "x"}, {"Out": "sizes"}),
        Op("cumsum", {"X": "sizes"}, {"Out": "sums"}, {"axis": 0, "exclusive": exclusive, "reverse": reverse}),
        Op("fill_constant", {"ShapeTensor": "sums"}, {"Out": "y"}, {"dtype": 5, "value": 1.0}),
    ]
    graph = Graph({"x": TensorType(np.float32, [-1, 2, -1])}, ops, ["y"])
    settings = Settings.of(graph, shapes={"x": ((1, 2, 3), (2, 2, 5), (4, 2, 9))})
    inferred = graph_after("infer", graph, settings)
    assert not any(op.notes.no_layers for op in inferred.ops)
    shapes = tuple(trtx.reference(graph, {"x": np.zeros(shape)})["y"].shape for shape in settings.profiles[0]["x"])
    assert inferred.values["y"].range(0) == shapes


def test_the_effort_of_tightening_does_not_grow_with_the_graph(monkeypatch):
    monkeypatch.setattr(sizes, "_EFFORT", 100_000)
    tried, evaluated = [], sizes._evaluated
    monkeypatch.setattr(sizes, "_evaluated", lambda parts, block: tried.append(len(parts)) or evaluated(parts, block))
    symbols = sizes.Symbols(1)
    size, other = (symbols.of_input(name, [(11, 12, 20)]) for name in "hw")
    for _ in range(200):
        size = size + other - other
        low, _, high = sizes.span(size, 0)
        assert low <= 11
        assert high >= 20
    assert 0 < sum(tried) * 10 * 10 <= 100_000


def test_a_rounded_size_stays_on_the_device():
    graph = resized_and_convolved(
        cast("w", "float", to_float=True),
        Op("scale", {"X": "float"}, {"Out": "half"}, {"scale": 0.5}),
        Op("round", {"X": "half"}, {"Out": "whole"}),
        cast("whole", "width", to_float=False),
        binary("add", "h", "h", "height"),
    )
    model = trtx.compile(graph, shapes={"x": ((1, 1, 4, 4), (1, 1, 4, 6), (1, 1, 8, 12))}, fallback="error")
    widths = [model.run({"x": np.zeros((1, 1, 4, width))})["y"].shape[3] + 1 for width in range(4, 10)]
    assert widths == [2, 3, 3, 4, 4, 5]
