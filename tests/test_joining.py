"""Which models may have their requests joined into a batch. The reference shows whether the samples stay apart."""

import random

import numpy as np
import pytest
from seeded import write_seeded

import trtx
from trtx import Graph, Op, Region, TensorType, TrtxError
from trtx.ext import Apart, Computes, Pointwise, Registry, Settings, installed
from trtx.tooling import read_outline, why_not_joined
from trtx_scan._draw import Drawer, Size
from trtx_scan._program import draw_program
from trtx_scan._values import Discard

X = np.random.default_rng(0).normal(size=(4, 4, 4)).astype(np.float32)


def stays_apart(graph, batch, registry=None):
    """Whether each sample gets alone what it gets in the batch."""
    count = len(next(iter(batch.values())))
    joined = trtx.reference(graph, batch, registry=registry)
    for index in range(count):
        sample = {name: array[index : index + 1] for name, array in batch.items()}
        for name, alone in trtx.reference(graph, sample, registry=registry).items():
            if joined[name].shape != (count, *alone.shape[1:]) or alone.shape[:1] != (1,):
                return False
            if not np.allclose(alone, joined[name][index : index + 1], rtol=1e-3, atol=1e-4, equal_nan=True):
                return False
    return True


def reason(graph, batch, registry=None, *, vary=()):
    """For batches from 1 on. The axes in `vary` may also be twice as long."""

    def range_(shape):
        longer = [size * (1 + (axis in vary)) for axis, size in enumerate(shape)]
        return (1, *shape[1:]), shape, (2 * shape[0], *longer[1:])

    settings = Settings.of(graph, shapes={name: range_(array.shape) for name, array in batch.items()})
    return why_not_joined(graph, settings, registry)


def op(type_, x, out, **attrs):
    return Op(type_, x if isinstance(x, dict) else {"X": x}, out if isinstance(out, dict) else {"Out": out}, attrs)


def size(axis, out):
    shape = op("shape", {"Input": "x"}, f"{out}s")
    return [shape, op("slice", {"Input": f"{out}s"}, out, axes=[0], starts=[axis], ends=[axis + 1])]


def scaled_by_size(axis):
    to_float = op("cast", "n", "f", in_dtype=2, out_dtype=5)
    return [*size(axis, "n"), to_float, op("elementwise_mul", {"X": "x", "Y": "f"}, "y")]


def branch_on(*ops):
    sides = {
        name: Region.of([], [op(type_, "x", name)], [name]) for name, type_ in [("then", "tanh"), ("otherwise", "exp")]
    }
    test = op("greater_than", {"X": "n", "Y": "limit"}, "test")
    return [*ops, test, Op("if", {"Cond": "test"}, {"Out": ["y"]}, regions=sides)]


def doubled_until(*ops):
    turn = [
        op("scale", "i", "next", bias=1.0),
        op("less_than", {"X": "next", "Y": "n"}, "again"),
        op("scale", "state", "doubled", scale=2.0),
    ]
    body = Region.of(["i", "state"], turn, ["again", "next", "doubled"])
    first = op("less_than", {"X": "zero", "Y": "n"}, "first")
    return [
        *ops,
        first,
        Op("while", {"Condition": "first", "X": ["zero", "x"]}, {"Out": ["end", "y"]}, {}, {"body": body}),
    ]


APART = {
    "rows and back": [
        op("reshape2", "x", "r", shape=[-1, 2]),
        op("softmax", "r", "s"),
        op("reshape2", {"X": "s", "Shape": "xs"}, "y"),
        op("shape", {"Input": "x"}, "xs"),
    ],
    "time first and back": [
        op("transpose2", "x", "t", axis=[1, 0, 2]),
        op("cumsum", "t", "c", axis=0),
        op("transpose2", "c", "y", axis=[1, 0, 2]),
    ],
    "another size as a value": scaled_by_size(1),
    "a state of the batch's size": [
        *size(0, "n"),
        op("fill_constant", {"ShapeTensorList": ["n", "one", "one"]}, "z", value=2.0),
        op("elementwise_add", {"X": "x", "Y": "z"}, "y"),
    ],
    "a token for each sample": [
        *size(0, "n"),
        op("expand_v2", {"X": "token", "expand_shapes_tensor": ["n", "one", "four"]}, "t"),
        op("concat", {"X": ["t", "x"]}, "y", axis=1),
    ],
    "the first step": [op("slice", {"Input": "x"}, "y", axes=[0, 1], starts=[0, 0], ends=[1000, 1], decrease_axis=[1])],
    "attention": [op("matmul_v2", {"X": "x", "Y": "x"}, "y", trans_y=True)],
    "a branch on another size": branch_on(*size(1, "n")),
    "a loop over another size": doubled_until(*size(1, "n")),
}
MIXED = {
    "a softmax": [op("softmax", "x", "y", axis=0)],
    "a mean": [op("reduce_mean", "x", "m", dim=[0], keep_dim=True), op("elementwise_sub", {"X": "x", "Y": "m"}, "y")],
    "a sort": [op("argsort", "x", {"Out": "y", "Indices": "i"}, axis=0)],
    "a reshape": [
        op("reshape2", "x", "r", shape=[4, -1]),
        op("transpose2", "r", "t", axis=[1, 0]),
        op("reshape2", "t", "y", shape=[-1, 4, 4]),
    ],
    "a transpose": [op("transpose2", "x", "y", axis=[1, 0, 2])],
    "a transpose that a reshape hides": [
        op("transpose2", "x", "t", axis=[1, 0, 2]),
        op("reshape2", "t", "y", shape=[-1, 4, 4]),
    ],
    "a reversal": [
        op("strided_slice", {"Input": "x"}, "y", axes=[0], starts=[-1], ends=[-1000], strides=[-1], python_bounds=True)
    ],
    "a shift": [op("pad", "x", "y", paddings=[1, -1, 0, 0, 0, 0])],
    "the batch twice": [op("tile", "x", "t", repeat_times=[2, 1, 1]), op("reshape2", "t", "y", shape=[-1, 8, 4])],
    "pairs of samples": [
        op("reduce_sum", "x", "r", dim=[1]),
        op("matmul_v2", {"X": "r", "Y": "r"}, "p", trans_y=True),
        op("reduce_sum", "p", "y", dim=[1]),
    ],
    "the batch's size as a value": scaled_by_size(0),
    "the sample's number": [*size(0, "n"), op("range", {"Start": "zero", "End": "n", "Step": "one"}, "y")],
    "an output with no batch": [op("scale", "token", "y", scale=2.0)],
    "the shape as an output": [op("shape", {"Input": "x"}, "y")],
    "rows that the data selects": [
        op("greater_than", {"X": "x", "Y": "token"}, "m"),
        op("masked_select", {"X": "x", "Mask": "m"}, {"Y": "y"}),
    ],
    "random numbers": [op("sigmoid", "x", "p"), op("bernoulli", "p", "y")],
    "a branch on the batch's size": branch_on(*size(0, "n")),
    "a branch on the data": branch_on(
        op("reduce_max", "x", "m", reduce_all=True),
        op("scale", "m", "s", scale=1.5),
        op("cast", "s", "n", in_dtype=5, out_dtype=2),
    ),
    "a loop over the batch's size": doubled_until(*size(0, "n")),
}


def graph_of(ops):
    numbers = {"zero": 0, "one": 1, "limit": 1, "four": 4}
    weights = {name: np.array([value], np.int32) for name, value in numbers.items()}
    return Graph({"x": TensorType("float32", [-1, -1, 4])}, ops, ["y"], {**weights, "token": X[:1, :1]})


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_requests_are_joined_only_if_that_changes_no_answer(name):
    graph = graph_of({**APART, **MIXED}[name])
    assert stays_apart(graph, {"x": X}) == (name in APART)
    for vary in [(), (1,)]:
        assert (reason(graph, {"x": X}, vary=vary) == "") == (name in APART)


@pytest.mark.parametrize(("axis", "is_apart"), [(0, True), (-1, False)])
@pytest.mark.parametrize("shapes", [[(1, 2), (4, 4), (8, 8)], [(1, 2), (2, 2), (2, 2)]], ids=["a range", "pairs"])
def test_a_batch_that_is_broadcast_along_another_axis_is_not_joined(shapes, axis, is_apart):
    ops = [op("reduce_max", "x", "m", dim=[1]), op("elementwise_sub", {"X": "x", "Y": "m"}, "y", axis=axis)]
    graph = Graph({"x": TensorType("float32", [-1, -1])}, ops, ["y"], {})
    assert stays_apart(graph, {"x": X[0, :2, :2]}) == is_apart
    assert (why_not_joined(graph, Settings.of(graph, shapes={"x": shapes})) == "") == is_apart


def test_the_reason_names_the_op_the_input_or_the_output():
    assert reason(graph_of(MIXED["a softmax"]), {"x": X}).startswith("softmax (y) is not proven")
    assert "size of the batch" in reason(graph_of(scaled_by_size(0)), {"x": X})
    assert "its output 'y'" in reason(graph_of(MIXED["a transpose"]), {"x": X})
    graph = graph_of(APART["attention"])
    assert "its input 'x' has a fixed" in why_not_joined(graph, Settings.of(graph, shapes={"x": X.shape}))


@pytest.mark.parametrize("traits", [[], [Pointwise()], [Apart.first_axis("X")]])
def test_the_op_of_another_package_must_say_that_it_keeps_samples_apart(traits):
    twice = trtx.converter("twice", reference=lambda x: 2 * x, traits=traits)(lambda net, x: x + x)

    class Package:
        @trtx.hookimpl
        def trtx_converters(self):
            return [twice]

    found = reason(graph_of([op("twice", "x", "y")]), {"x": X}, Registry({"package": Package()}))
    assert bool(found) == (not traits)


def drawn_batches(converter, count):
    """The op's own examples, with each size that its tensors share moved to the front as the batch."""
    for seed in range(count):
        try:
            program = draw_program(converter, Drawer(random.Random(seed).randrange, ["fp32"], seed))
            outputs = program.output_slots()
        except Discard:
            continue
        sizes = [
            one for tensor in program.tensors.values() for one in tensor.sizes if isinstance(one, Size) and one > 1
        ]
        if not sizes:
            continue
        chosen, ops, batch, weights = random.Random(seed).choice(sizes), [], {}, {}
        for name, tensor in program.tensors.items():
            axis = next((axis for axis, one in enumerate(tensor.sizes) if one is chosen), None)
            if axis is None:
                weights[name] = tensor.values
                continue
            batch[f"{name}~"] = np.moveaxis(tensor.values, axis, 0)
            order = [*range(1, axis + 1), 0, *range(axis + 1, tensor.values.ndim)]
            ops.append(op("transpose2", f"{name}~", name, axis=order))
        ops.append(Op(converter.op, program.slots, outputs, program.attrs))
        inputs = {name: TensorType(array.dtype, [-1, *array.shape[1:]]) for name, array in batch.items()}
        for result, array in program.reference(outputs, program.values).items():
            for axis in [axis for axis, one in enumerate(array.shape) if one == chosen][:2]:
                back = op("transpose2", result, "~", axis=[axis, *(one for one in range(array.ndim) if one != axis)])
                yield Graph(inputs, [*ops, back], ["~"], weights), batch


def check_examples(converter, count):
    accepted = 0
    for graph, batch in drawn_batches(converter, count):
        try:
            is_joined = not reason(graph, batch)
        except TrtxError:  # the example is not valid at other sizes
            continue
        with np.errstate(all="ignore"):
            assert not is_joined or stays_apart(graph, batch), f"{graph.ops}, {graph}"
        accepted += is_joined
    return accepted


def having(*traits):
    return [name for name, converter in installed().converters.items() if any(map(converter.trait, traits))]


def test_a_few_examples_of_each_op_that_says_so_keep_their_samples_apart():
    assert sum(check_examples(installed().converters[name], 4) for name in having(Apart)) > 50


@pytest.mark.slow
@pytest.mark.parametrize("name", having(Apart, Computes, Pointwise))
def test_many_examples_of_each_op_keep_their_samples_apart_where_that_is_proven(name):
    converter = installed().converters[name]
    accepted = check_examples(converter, 30) or check_examples(converter, 200)
    # These have no result with the batch, or no example in which the batch can vary.
    assert accepted or name in ("anchor_generator", "prior_box", "fill_constant", "mean")


def real(shared, name, folder):
    """Some come without their weights, and get seeded ones."""
    try:
        return trtx.load(shared / "models" / name)
    except TrtxError:
        outline = read_outline(shared / "models" / name, installed()).graph
        shape = next(type_.shape for type_ in outline.inputs.values() if type_.ndim == 4)
        return trtx.load(
            write_seeded(shared / "models" / name, folder, (1, *(64 if size < 0 else size for size in shape[1:])))
        )


OTHERS = """pplcnet_textline_ori ppliteseg ppocr_cls ppocrv3_det ppocrv3_det_slim ppocrv4_det ppocrv4_rec
ppocrv5_mobile_det ppocrv5_mobile_rec resnet50"""


@pytest.mark.parametrize(
    "name", ["crnn_en", "ppocrv6_small_rec", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS.split())]
)
def test_real_models_are_joined(shared, name, tmp_path):
    graph = real(shared, name, tmp_path)
    ((input_, type_),) = graph.inputs.items()
    shape = [2, *(64 if size < 0 else size for size in type_.shape[1:])]
    batch = {input_: np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    assert reason(graph, batch, vary=[axis for axis, size in enumerate(type_.shape) if size < 0]) == ""
    assert stays_apart(graph, batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppyolo_tiny", "picodet_s_pedestrian"])
def test_a_detector_is_joined_only_without_its_nms(shared, name, tmp_path):
    graph = real(shared, name, tmp_path)
    random = np.random.default_rng(0)
    batch = {key: random.uniform(1, 2, [2, *one.shape[1:]]).astype(np.float32) for key, one in graph.inputs.items()}
    assert reason(graph, batch).startswith("multiclass_nms3")
    nms = next(one for one in graph.ops if "nms" in one.type)
    cut = graph.with_outputs([*nms.inputs["BBoxes"], *nms.inputs["Scores"]])
    assert reason(cut, batch) == ""
    assert stays_apart(cut, batch)
