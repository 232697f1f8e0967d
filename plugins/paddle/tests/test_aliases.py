"""Writes to tensors that share memory. The programs have the ops that Paddle 2.6.2 and 3.3.1 export for them."""

import itertools

import numpy as np
import pytest

import trtx
import trtx_paddle
from trtx_paddle._parts import Part

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
WRITTEN = [[100, -4, 6], [100, 10, -12]]  # 2 * X with 100 in the first column
END = 2**31 - 1


class Program:
    """`y = x * 2`, and then what a test adds, in JSON."""

    def __init__(self, model, shape=(-1, 3)):
        self.model, self.shape = model, shape
        x = self.op("data", name="x")
        self.y = self.op("add", x, x)

    def op(self, kind, *operands, **attrs):
        return self.model.op(kind, *operands, **{"shape": self.shape, **attrs})

    def ints(self, *values):
        return self.model.op("full_int_array", value=list(values), dtype="int64")

    def columns(self, tensor, start, end):
        return self.op("slice", tensor, self.ints(start), self.ints(end), axes=[1])

    def write(self, tensor, start=0, end=1, value=None):
        bounds = self.ints(start), self.ints(end), self.ints(1)
        if value:
            return self.op("set_value_with_tensor_", tensor, value, *bounds, axes=[1])
        number = self.op("set_value_", tensor, *bounds, axes=[1], values=[100.0])
        self.model.ops[-1]["A"].append({"N": "shape", "AT": {"#": "1.a_intarray", "D": [1]}})
        return number

    def run(self, *outputs):
        return run(trtx_paddle.load(self.model.fetch(*outputs).graph))


def run(graph):
    return [value.tolist() for value in trtx.reference(graph, {"x": X}).values()]


@pytest.fixture
def program(json_model):
    return Program(json_model())


@pytest.mark.parametrize("through_view", [True, False])
def test_a_write_is_seen_through_detach(program, through_view):
    view = program.op("share_data_", program.op("share_data_", program.y))
    before = program.op("sign", program.y)
    program.write(view if through_view else program.y)
    outputs = program.run(before, program.op("sign", program.y), program.y, view)
    assert outputs == [np.sign(X).tolist(), np.sign(WRITTEN).tolist(), WRITTEN, WRITTEN]


def test_a_copy_is_not_written(program):
    assert program.run(program.y, program.write(program.op("assign", program.y))) == [(2 * X).tolist(), WRITTEN]


def test_a_write_into_a_detached_weight_is_warned_of(program):
    written = program.write(program.op("share_data_", program.model.weight("w", [2, 3])))
    with pytest.warns(UserWarning, match="changes its weight 'w'"):
        trtx_paddle.load(program.model.fetch(written).graph, weights={"w": X})


VIEWS = {
    "reshape2": lambda p: p.op("reshape", p.y, p.ints(-1, 3)),
    "squeeze2": lambda p: p.op("squeeze", p.y, p.ints(1)),
    "flatten_contiguous_range": lambda p: p.op("flatten", p.y, start_axis=1, stop_axis=1),
    "transpose2": lambda p: p.op("transpose", p.y, perm=[1, 0]),
    "slice": lambda p: p.columns(p.y, 0, 2),
    "assign": lambda p: p.op("memcpy", p.y, dst_place_type=0),
}


@pytest.mark.parametrize("through_view", [True, False])
@pytest.mark.parametrize("name", VIEWS)
def test_a_write_that_only_eager_mode_passes_on_is_refused(program, name, through_view):
    view = VIEWS[name](program)
    program.write(view if through_view else program.y)
    with pytest.raises(
        trtx.TrtxError, match=rf"set_value .* shares through {name} .*predictor and eager mode disagree"
    ):
        program.run(program.y, view)


def test_a_view_that_is_not_read_again_or_only_measured(program):
    view = VIEWS["reshape2"](program)
    before = program.op("sign", view)
    outputs = program.run(before, program.write(program.y), program.op("shape", view))
    assert outputs == [np.sign(X).tolist(), WRITTEN, [2, 3]]


def test_a_view_of_other_elements(program):
    last = program.columns(program.y, -1, END)
    assert program.run(program.write(program.y), last) == [WRITTEN, [[6], [-12]]]


def test_a_view_of_other_elements_at_only_some_sizes_is_refused(json_model):
    program = Program(json_model(), (-1, -1))
    last = program.columns(program.y, -1, END)
    with pytest.raises(trtx.TrtxError, match="disagree"):
        program.run(program.write(program.y), last)


def test_a_view_that_is_written_back(program):
    view = program.write(program.columns(program.y, 0, 2))
    assert program.run(program.write(program.y, 0, 2, view), view) == [WRITTEN, [row[:2] for row in WRITTEN]]


def test_memory_that_the_predictor_would_use_again_is_refused(json_model):
    """Paddle 3.3.1's predictor adds in place, and so to both tensors. It does not where an inner size is dynamic."""

    def outputs(shape):
        program = Program(json_model(), shape)
        view = program.write(program.op("share_data_", program.y))
        return program.run(program.op("add", program.y, 1), view)

    assert outputs((-1, -1)) == [(WRITTEN + X).tolist(), WRITTEN]
    with pytest.raises(trtx.TrtxError, match=r"elementwise_add .* detach\(\).*Only the predictor overwrites"):
        outputs((-1, 3))


def classic_write(classic, view, result):
    model = classic({"x": [2, 3]}).op("sum", {"X": "x x"}, {"Out": "y"}).variable("y", [2, 3]).variable("v", [2, 3])
    if view == "slice":
        model.op(view, {"Input": "y"}, {"Out": "v"}, axes=[1], starts=[0], ends=[3])
    else:
        model.op(view, {"X": "y"}, {"Out": "v"})
    window = {"axes": [1], "starts": [0], "ends": [1], "steps": [1]}
    model.op("set_value", {"Input": "v"}, {"Out": result}, values=[100], shape=[1], **window)
    return trtx_paddle.load(model.fetch("y", result).graph)


def test_protobuf_in_place_through_detach(classic):
    graph = classic_write(classic, "share_data", "v")
    assert (graph.outputs, run(graph)) == (("y", "v"), [WRITTEN, WRITTEN])


def test_protobuf_assign_through_detach(classic):
    model = classic({"x": [2, 3]}).op("relu", {"X": "x"}, {"Out": "y"}).op("share_data", {"X": "y"}, {"Out": "v"})
    model.op("assign", {"X": "x"}, {"Out": "v"}).op("abs", {"X": "y"}, {"Out": "z"})
    assert run(trtx_paddle.load(model.fetch("z").graph)) == [np.abs(X).tolist()]


@pytest.mark.parametrize(
    ("view", "result"), [("share_data", "set_value_0"), ("slice", "set_value_0"), ("flatten2", "v")]
)
def test_protobuf_writes_that_the_predictor_does_not_pass_on(classic, view, result):
    with pytest.raises(trtx.TrtxError, match=f"returns 'y' after set_value .*{view}.*disagree"):
        classic_write(classic, view, result)


@pytest.mark.parametrize(("view", "result"), [("slice", "v"), ("share_data", "slice_scatter_0.tmp_0")])
def test_protobuf_writes_that_neither_passes_on(classic, view, result):
    """A slice was a copy in the releases that wrote in place, and `slice_scatter` leaves its operand alone."""
    assert run(classic_write(classic, view, result)) == [(2 * X).tolist(), WRITTEN]


def test_parts_overlap_and_cover_as_their_indices_do():
    slices = [slice(*bounds) for bounds in itertools.product((0, 1, 3, -1, -2), (1, 4, -1, END), (1, 2))]
    for one, other in itertools.product(slices, repeat=2):
        for declared, sizes in ((5, [5]), (-1, range(1, 20))):
            first, second = (Part.whole("x", (declared,)).cut({0: piece}) for piece in (one, other))
            picked = [(set(range(size)[one]), set(range(size)[other])) for size in sizes]
            assert first.may_overlap(second) == any(a & b for a, b in picked)
            assert first.covers(second) == all(a >= b for a, b in picked)
