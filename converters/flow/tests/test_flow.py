"""What becomes of loops and branches in a program, and what a call of one promises."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, Region, TensorType, TrtxError
from trtx.ext import BranchStep, Expands, Flow, Registry, Settings, graph_after, plan
from trtx_flow._counting import count_writes

WEIGHTS = {"always": np.array([True]), "zero": np.int64([0]), "three": np.int64([3]), "w": np.eye(2, dtype="f4") * 300}
X = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])


def op(type_, result, x, y=(), **attrs):
    return Op(type_, {"X": x, "Y": y}, {"Out": result}, attrs)


def graph_of(*ops, shape=(4, 2), **inputs):
    return Graph({"x": TensorType("float32", shape), **inputs}, ops, ["y"], WEIGHTS)


def counted(*ops, until="three"):
    """A loop in which the ops make `next` of `now`, in the turn `turn`."""
    counting = [op("scale", "next_turn", "turn", bias=1.0), op("less_than", "goes_on", "next_turn", until)]
    body = Region.of(["now", "turn"], [*counting, *ops], ["goes_on", "next", "next_turn"])
    return Op("while", {"Condition": "always", "X": ["x", "zero"]}, {"Out": ["y", "turns"]}, {}, {"body": body})


def either(condition, then, otherwise):
    sides = {"then": Region.of((), [then], then.writes), "otherwise": Region.of((), [otherwise], otherwise.writes)}
    return Op("if", {"Cond": condition}, {"Out": "y"}, {}, sides)


def planned(graph, **settings):
    return plan(graph, Settings.of(graph, **settings))


def assert_right(model, graph, **inputs):
    np.testing.assert_allclose(model.run(inputs)["y"], trtx.reference(graph, inputs)["y"], rtol=2e-3, strict=True)


BY_ROWS = graph_of(
    Op("shape", {"Input": "x"}, {"Out": "sizes"}, {"dtype": 3}),
    Op("slice", {"Input": "sizes"}, {"Out": "rows"}, {"axes": [0], "starts": [0], "ends": [1]}),
    op("less_than", "few", "rows", "three"),
    either("few", op("exp", "a", "x"), op("sqrt", "b", "x")),
    shape=(-1, 2),
)
PRODUCTS = graph_of(counted(op("matmul_v2", "next", "now", "w")))


@pytest.mark.parametrize(("rows", "branches"), [((1, 2, 2), 0), ((3, 4, 9), 0), ((2, 3, 4), 1)])
def test_a_branch_stays_only_where_the_range_of_shapes_leaves_it_open(rows, branches):
    with trtx.compile(BY_ROWS, shapes={"x": tuple((count, 2) for count in rows)}, device="simulator") as model:
        assert sum(isinstance(step, BranchStep) for step in model.program.steps) == branches
        for count in rows[:2]:
            assert_right(model, BY_ROWS, x=X[:count])


def test_a_squeeze_whose_rank_varies_stays_on_the_device():
    graph = graph_of(op("squeeze2", "less", "x", axes=[0]), op("softmax", "y", "less", axis=0), shape=(-1, 2))
    with trtx.compile(graph, shapes={"x": ((1, 2), (2, 2), (4, 2))}, device="simulator", fallback="error") as model:
        for count in (1, 3):
            assert_right(model, graph, x=X[:count])


def test_what_no_turn_changes_runs_before_the_loop():
    graph = graph_of(counted(op("sqrt", "root", "x"), op("elementwise_add", "next", "now", "root")))
    program = planned(graph)
    assert "root" in program.steps[0].outputs
    assert "root" in program.loops[0].inputs


def writing_rows(**attrs):
    slots = {"Input": "now", "ValueTensor": "row", "StartsTensorList": "turn", "EndsTensorList": "next_turn"}
    write = Op("set_value", slots, {"Out": "next"}, {"axes": [0], "steps": [1], "decrease_axes": [0], **attrs})
    return counted(op("reduce_sum", "row", "now", dim=[0]), write)


def test_the_row_minus_one_is_an_error_in_a_file_from_paddle_2(tmp_path):
    loop = replace(writing_rows(from_end=False), inputs={"Condition": "always", "X": ["x", "first"]})
    graph = graph_of(loop, first=TensorType("int64", [1]))
    trtx.compile(graph, device="simulator").save(tmp_path / "rows.trtx")
    with trtx.open(tmp_path / "rows.trtx", device="simulator") as model:
        assert model.program.loops[0].rows
        assert_right(model, graph, x=X, first=np.int64([9]))
        with pytest.raises(TrtxError, match=r"set_value \(next\).*index of -1"):
            model.run({"x": X, "first": np.int64([-2])})


def test_a_written_tensor_that_leaves_the_loop_under_another_name_is_not_copied_in_each_turn():
    ops = writing_rows().regions["body"].graph.ops
    body = Region.of(["now", "turn", "unread"], ops, ["goes_on", "next", "next_turn", "next"])
    state = {"Condition": "always", "X": ["x", "zero", "x"]}
    graph = graph_of(Op("while", state, {"Out": ["last", "turns", "y"]}, {}, {"body": body}))
    assert not any("set_value (next)" in step.ops for step in planned(graph).engines)
    assert_right(trtx.compile(graph, device="simulator"), graph, x=X)


@pytest.mark.parametrize("rows", [(4, 4, 4), (3, 3, 4)])
def test_the_limit_of_a_loop_that_runs_no_turn_cannot_fail(rows):
    limit = [
        op("reshape2", "threes", "x", shape=[-1, 3]),
        Op("shape", {"Input": "threes"}, {"Out": "sizes"}, {"dtype": 3}),
        Op("slice", {"Input": "sizes"}, {"Out": "rows"}, {"axes": [0], "starts": [0], "ends": [1]}),
    ]
    append = [
        op("lod_array_length", "end", "now"),
        Op("write_to_array", {"X": "x", "I": "end", "Array": "now"}, {"Out": "next"}),
    ]
    counting = [op("scale", "next_turn", "turn", bias=1.0), op("less_than", "goes_on", "next_turn", "rows")]
    body = Region.of(["now", "turn"], [*limit, *append, *counting], ["goes_on", "next", "next_turn"])
    graph = graph_of(
        Op("create_array", {}, {"Out": "empty"}),
        Op("write_to_array", {"X": "x", "I": "zero", "Array": "empty"}, {"Out": "first"}),
        Op("while", {"Condition": "flag", "X": ["first", "zero"]}, {"Out": ["last", "turns"]}, {}, {"body": body}),
        op("tensor_array_to_tensor", "y", "last", axis=0),
        shape=(-1, 2),
        flag=TensorType("bool", [1]),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", trtx.FallbackWarning)  # for a reshape that fits no shape
        model = trtx.compile(graph, shapes={"x": tuple((count, 2) for count in rows)}, device="simulator")
    assert_right(model, graph, x=X, flag=np.array([False]))


def test_a_row_is_written_in_place_and_the_input_is_kept():
    graph, x = graph_of(writing_rows()), X.copy()
    with trtx.compile(graph, device="simulator") as model:
        assert [row.axis for row in model.program.loops[0].rows] == [0]
        assert_right(model, graph, x=x)
    np.testing.assert_array_equal(x, X)


def test_a_buffer_that_is_cut_at_the_last_turn_is_no_larger_than_before():
    loop = counted(op("sqrt", "next", "now"), until="count")
    cut = Op(
        "slice", {"Input": "y", "EndsTensorList": "turns"}, {"Out": "z"}, {"axes": [0], "starts": [0], "ends": [-1]}
    )
    graph = Graph({"x": TensorType("float32", X.shape), "count": TensorType("int64", [1])}, [loop, cut], ["z"], WEIGHTS)
    assert graph_after("infer", graph, Settings.of(graph)).values["z"].range(0)[2] == X.shape


def test_an_endless_loop_meets_the_limit(monkeypatch):
    monkeypatch.setenv("TRTX_MAX_TURNS", "5")
    graph = graph_of(counted(op("sqrt", "next", "now"), until="count"), count=TensorType("int64", [1]))
    with trtx.compile(graph, device="simulator") as model:
        for run in (model.run, lambda inputs: trtx.reference(graph, inputs)):
            with pytest.raises(TrtxError, match=r"6 against 5 .*TRTX_MAX_TURNS"):
                run({"x": X, "count": np.int64([6])})
        assert_right(model, graph, x=X, count=np.int64([5]))


def test_an_overflow_in_a_late_turn_is_answered_in_fp32():
    with trtx.compile(PRODUCTS, precision="fp16", device="simulator") as model, pytest.warns(trtx.OverflowWarning):
        assert_right(model, PRODUCTS, x=X)


def test_an_overflow_in_the_side_that_is_not_taken_is_none():
    graph = graph_of(either("flag", op("matmul_v2", "a", "x", "w"), op("sqrt", "b", "x")), flag=TensorType("bool", [1]))
    with trtx.compile(graph, precision="fp16", device="simulator") as model:
        assert_right(model, graph, x=X * 1000, flag=np.array([False]))
        with pytest.warns(trtx.OverflowWarning):
            assert_right(model, graph, x=X * 1000, flag=np.array([True]))


def test_the_cache_tells_bodies_apart():
    for scale in (2.0, 3.0, 2.0):
        with trtx.compile(graph_of(counted(op("scale", "next", "now", scale=scale))), device="simulator") as model:
            np.testing.assert_array_equal(model.run({"x": X})["y"], X * scale**3)


@pytest.mark.parametrize("type_", ["matmul_v2", "while"])
def test_a_loop_or_an_op_in_it_can_be_sent_to_the_host(type_):
    with pytest.warns(trtx.FallbackWarning, match=type_):
        model = trtx.compile(PRODUCTS, device="simulator", disable_ops=[type_])
    with model:
        assert_right(model, PRODUCTS, x=X)


def test_each_turn_draws_other_numbers():
    noise = Op("uniform_random", {}, {"Out": "noise"}, {"shape": [1, 2]})
    graph = graph_of(counted(noise, op("concat", "next", ["now", "noise"], axis=0)))
    with trtx.compile(graph, device="simulator") as model:
        drawn = model.run({"x": X}, seed=3)["y"]
    assert len(np.unique(drawn[4:])) == 6
    np.testing.assert_allclose(drawn, trtx.reference(graph, {"x": X}, seed=3)["y"], atol=1e-6)


def appended(array, result):
    return [
        Op("lod_array_length", {"X": array}, {"Out": f"{result}_at"}),
        Op("write_to_array", {"Array": array, "X": "x", "I": f"{result}_at"}, {"Out": result}),
    ]


def test_a_list_that_a_turn_starts_anew_loses_no_later_element():
    sides = {
        "then": Region.of((), [Op("create_array", {}, {"Out": "emptied"})], ["emptied"]),
        "otherwise": Region.of((), [], ["longer"]),
    }
    turn = [
        op("scale", "next_turn", "turn", bias=1.0),
        op("less_than", "goes_on", "next_turn", "five"),
        *appended("now", "longer"),
        op("equal", "is_first", "turn", "zero"),
        Op("if", {"Cond": "is_first"}, {"Out": "next"}, {}, sides),
    ]
    body = Region.of(["now", "turn"], turn, ["goes_on", "next", "next_turn"])
    ops = [
        Op("create_array", {}, {"Out": "empty"}),
        Op("while", {"Condition": "always", "X": ["empty", "zero"]}, {"Out": ["all", "turns"]}, {}, {"body": body}),
        Op("tensor_array_to_tensor", {"X": "all"}, {"Out": "y"}, {"use_stack": True}),
    ]
    graph = Graph({"x": TensorType("float32", X.shape)}, ops, ["y"], {**WEIGHTS, "five": np.int64([5])})
    with trtx.compile(graph, device="simulator", fallback="error") as model:
        np.testing.assert_array_equal(model.run({"x": X})["y"], np.stack([X] * 4), strict=True)


def test_a_list_that_only_some_turns_lengthen_gets_its_room_beforehand():
    sides = {"then": Region.of((), appended("now", "longer"), ["longer"]), "otherwise": Region.of((), [], ["now"])}
    body = Region.of(["now"], [Op("if", {"Cond": "flag"}, {"Out": "next"}, {}, sides)], ["flag", "next"])
    assert count_writes(body, 0).most == 1
    inner = Op("while", {"Condition": "flag", "X": ["outer"]}, {"Out": ["last"]}, {}, {"body": body})
    assert count_writes(Region.of(["outer"], [inner], ["flag", "last"]), 0).most == 1


def test_an_op_that_is_written_with_a_random_one_draws_anew_on_the_host():
    def reference(x: trtx.Array) -> trtx.Array:
        return x + np.random.default_rng().random(x.shape, np.float32)

    @trtx.converter("jitter", reference=reference, traits=[Expands()])
    def jitter(flow: Flow, x: str) -> str:
        return flow.op("elementwise_add", x, flow.op("uniform_random", shape=[4, 2]))

    registry = Registry({"jitter": SimpleNamespace(trtx_converters=trtx.hookimpl(lambda: [jitter]))})
    with pytest.warns(trtx.FallbackWarning, match="random op 'uniform_random'"):
        model = trtx.compile(graph_of(op("jitter", "y", "x")), device="simulator", registry=registry)
    with model:
        assert not np.array_equal(model.run({"x": X})["y"], model.run({"x": X})["y"])
