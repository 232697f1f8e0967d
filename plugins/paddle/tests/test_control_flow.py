"""Blocks and regions of both formats become ops with regions. tests/paddle holds real exports to Paddle."""

import numpy as np
import pytest

import trtx
import trtx_paddle

BOUND = {"ten": np.float32([10]), "first": np.int64([0])}


def outputs(model, x):
    graph = trtx_paddle.load(model.graph, getattr(model, "params", None))
    return [one.tolist() for one in trtx.reference(graph, {"x": np.float32(x)}).values()]


def comparing(classic):
    model = classic({"x": [1]}, BOUND).variable("small", [1], "bool").variable("large", [1], "bool")
    return model.op("less_than", {"X": "x", "Y": "ten"}, {"Out": "small"})


def test_a_loop_takes_the_variables_that_it_assigns_as_its_state(classic):
    model = comparing(classic).array("items").variable("seen", [1]).variable("same", [1])
    model.op("assign", {"X": "x"}, {"Out": "same"}).op("reshape2", {"X": "x"}, {"Out": "view"}, shape=[1, 1])
    with model.holding("while", {"Condition": "small", "X": "x same ten"}, {"Out": "x same seen small items"}):
        model.op("lod_array_length", {"X": "items"}, {"Out": "length"})
        model.op("write_to_array", {"X": "x", "I": "length"}, {"Out": "items"})
        model.op("elementwise_add", {"X": "x", "Y": "same"}, {"Out": "sum"})
        for source, variable in (("x", "seen"), ("sum", "x"), ("same", "same")):
            model.op("assign", {"X": source}, {"Out": variable})
        model.op("less_than", {"X": "x", "Y": "ten"}, {"Out": "small"})
    model.op("tensor_array_to_tensor", {"X": "items"}, {"Out": "all"}).fetch("x", "seen", "all", "view")
    assert outputs(model, [4]) == [[12], [8], [4, 8], [[4]]]
    (loop,) = (op for op in trtx_paddle.load(model.graph, model.params).ops if op.regions)
    assert len(loop.regions["body"].parameters) == 4, "what each turn passes on as it is, is captured"


def test_two_conditional_blocks_and_their_selections_are_one_branch(classic):
    model = comparing(classic).variable("kept", [1]).op("assign", {"X": "ten"}, {"Out": "kept"})
    with model.holding(
        "conditional_block", {"Cond": "small", "Input": "x"}, {"Out": "a kept"}, is_scalar_condition=True
    ):
        model.op("scale", {"X": "x"}, {"Out": "a"}, scale=2.0).op("assign", {"X": "x"}, {"Out": "kept"})
    model.op("logical_not", {"X": "small"}, {"Out": "large"})
    with model.holding("conditional_block", {"Cond": "large", "Input": "x"}, {"Out": "b"}, is_scalar_condition=True):
        model.op("scale", {"X": "x"}, {"Out": "b"}, scale=-1.0)
    model.op("cast", {"X": "small"}, {"Out": "mask"}, out_dtype=2).op("scale", {"X": "x"}, {"Out": "late"}, bias=1.0)
    model.op("select_input", {"X": "b a", "Mask": "mask"}, {"Out": "y"})
    model.op("select_input", {"X": "late a", "Mask": "mask"}, {"Out": "z"}).fetch("y", "z", "kept")
    assert (outputs(model, [3]), outputs(model, [30])) == ([[6], [6], [3]], [[-30], [31], [10]])
    assert [op.type for op in trtx_paddle.load(model.graph, model.params).ops if op.regions] == ["if"]


@pytest.mark.parametrize("type_", ["recurrent", "conditional_block"])
def test_control_flow_over_sequences_is_refused_by_name(classic, type_):
    model = comparing(classic)
    with model.holding(type_, {"Cond": "small"}, {"Out": "y"}):
        model.op("relu", {"X": "x"}, {"Out": "y"})
    with pytest.raises(trtx.TrtxError, match=f"{type_}.*LoD"):
        outputs(model.fetch("y"), [1])


def test_a_block_that_holds_itself_is_damage(classic):
    model = comparing(classic)
    with model.holding("while", {"Condition": "small"}, {"Out": "x"}):
        model.op("while", {"Condition": "small"}, {"Out": "x"}).block.ops[-1].attrs.add(
            name=b"sub_block", type=8, block_idx=1
        )
    with pytest.raises(trtx.TrtxError, match=r"damaged.*no block of its own"):
        outputs(model.fetch("x"), [1])


def test_an_array_is_no_output(classic):
    model = comparing(classic).array("items").op("write_to_array", {"X": "x", "I": "first"}, {"Out": "items"})
    with pytest.raises(trtx.TrtxError, match=r"output 'items'.*tensor array"):
        outputs(model.fetch("items"), [1])


def json_start(json_model):
    model = json_model()
    x, ten = model.op("data", name="x", shape=[1]), model.full(10.0)
    return model, x, ten, model.op("less_than", x, ten, shape=[1], element="bool")


def test_what_a_json_loop_writes_into_an_outer_tensor_is_state(json_model):
    model, x, ten, small = json_start(json_model)
    total = model.op("multiply", x, x, shape=[1])
    last = model.op("while", small, x, shape=[1])
    with model.region([1]) as (now,):
        doubled = model.op("add", now, now, shape=[1])
        model.op("add_", total, doubled, shape=[1])
        model.op("2.yield", model.op("less_than", doubled, ten, shape=[1], element="bool"), doubled, results=0)
    model.fetch(last, total)
    assert (outputs(model, [3]), outputs(model, [11])) == ([[12], [27]], [[11], [121]])


@pytest.mark.parametrize("through_detach", [False, True])
def test_a_write_in_one_side_of_a_json_branch_is_not_seen_by_the_other(json_model, through_detach):
    model, x, ten, small = json_start(json_model)
    y = model.op("multiply", x, x, shape=[1])
    chosen = model.op("if", small, shape=[1])
    with model.region():
        model.op("add_", model.op("share_data_", y, shape=[1]) if through_detach else y, ten, shape=[1])
        model.op("2.yield", x, results=0)
    with model.region():
        model.op("2.yield", y, results=0)
    model.fetch(chosen, y)
    if through_detach:
        with pytest.raises(trtx.TrtxError, match=r"detach\(\).*inside a loop or a branch"):
            outputs(model, [3])
    else:
        assert (outputs(model, [3]), outputs(model, [11])) == ([[3], [19]], [[121], [121]])
