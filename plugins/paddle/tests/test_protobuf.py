"""What becomes of a protobuf model's ops."""

import numpy as np
import pytest

import trtx
import trtx_paddle

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


def load(model):
    return trtx_paddle.load(model.graph, model.params)


def run(model, x=X):
    return [value.tolist() for value in trtx.reference(load(model), {"x": x}).values()]


def test_inputs_and_outputs_go_by_col(classic):
    model = classic({"b": [-1, 3], "a": [2]}).op("relu", {"X": "a"}, {"Out": "z"}).op("relu", {"X": "b"}, {"Out": "y"})
    graph = load(model.fetch("z", "y"))
    assert graph.inputs == {"b": trtx.TensorType("float32", [-1, 3]), "a": trtx.TensorType("float32", [2])}
    assert (list(graph.inputs), graph.outputs) == (["b", "a"], ("z", "y"))


def test_a_variable_written_twice_keeps_its_name_for_the_last_write(classic):
    model = classic({"x": [2, 3]})
    model.op("scale", {"X": "x"}, {"Out": "y"}, scale=2.0).op("relu", {"X": "y"}, {"Out": "y@1"})
    model.op("scale", {"X": "y"}, {"Out": "y"}, bias=1.0).op("scale", {"X": "x"}, {"Out": "x"}, scale=10.0)
    model.op("sum", {"X": "y x"}, {"Out": "y"}).fetch("y", "y@1")
    assert load(model).outputs == ("y", "y@1")
    assert run(model) == [(12 * X + 1).tolist(), np.maximum(2 * X, 0).tolist()]


def test_a_weight_that_a_run_changes_is_warned_of(classic):
    model = classic({"x": [2, 3]}, {"total": np.ones((2, 3), np.float32)})
    with pytest.warns(UserWarning, match="changes its weight 'total'"):
        assert run(model.op("sum", {"X": "x total"}, {"Out": "total"}).fetch("total")) == [(X + 1).tolist()]


@pytest.mark.filterwarnings("error")
def test_a_batch_norm_for_training_that_is_used_twice(classic):
    values = {"mean": 1, "variance": 4, "scale": 1, "bias": 0}
    model = classic({"x": [2, 3]}, {name: np.full(3, value, np.float32) for name, value in values.items()})
    for x, y in ("xy", "yz"):
        outputs = {"MeanOut": "mean", "SavedMean": f"saved_{y}", "VarianceOut": "variance", "Y": y}
        inputs = {"X": x, **{name.title(): name for name in values}}
        model.op("batch_norm", inputs, outputs, is_test=False, epsilon=0.0, data_layout="AnyLayout")
    assert run(model.fetch("z")) == [(((X - 1) / 2 - 1) / 2).tolist()]
    assert [(op.writes, op.attrs["is_test"]) for op in load(model).ops] == [(("y",), True), (("z",), True)]


def conv(classic, **attrs):
    model = classic({"x": [1, 1, 2, 3]}, {"w": np.ones((1, 1, 1, 1), np.float32)})
    return model.op("conv2d", {"Bias": "", "Filter": "w", "Input": "x"}, {"Output": "y"}, **attrs).fetch("y")


def test_bookkeeping_and_neutral_attributes_are_dropped(classic):
    extras = {"op_role": 0, "use_cudnn": True, "Input0_threshold": 2.5, "fuse_activation": "", "Scale_in": 1.0}
    extras["@ENABLE_CACHE_RUNTIME_CONTEXT@"] = True
    assert load(conv(classic, groups=1, op_callstack="File x", **extras)).ops[0].attrs == {"groups": 1}


@pytest.mark.parametrize(
    "attrs",
    [{"fuse_relu_before_depthwise_conv": True}, {"Scale_in": 2.0}, {"axis": -1}, {"unheard_of": 0}],
    ids=str,
)
def test_any_other_attribute_is_an_error(classic, attrs):
    with pytest.raises(trtx.TrtxError, match=f"has the attribute {next(iter(attrs))}"):
        run(conv(classic, **attrs), X[None, None])


def test_attributes_that_are_constant_variables_become_values(classic):
    model = classic({"x": [2, 3]}, {"zero": np.zeros(1, np.int64)})
    model.op("fill_constant", {}, {"Out": "one"}, shape=[1], dtype=3, value=9.0, str_value="1")
    model.op("cast", {"X": "one"}, {"Out": "axis"}, out_dtype=2, in_dtype=3)
    model.op("reduce_sum", {"X": "x"}, {"Out": "y"}, dim=("axis", "zero")).fetch("y")
    assert [(op.type, op.attrs) for op in load(model).ops] == [("reduce_sum", {"dim": [1, 0]})]


def test_attributes_that_are_computed_go_into_slots(classic):
    model = classic({"x": [-1]}).op("shape", {"Input": "x"}, {"Out": "size"})
    model.op("tile", {"X": "x"}, {"Out": "y"}, repeat_times=("size",)).fetch("y")
    assert run(model, X[0]) == [[1, -2, 3] * 3]


def test_ops_of_unknown_types_load_with_their_main_output_first(classic):
    model = classic({"x": [2]}).op("first", {"X": "x"}, {"Mask": "m", "Out": "y"}, op_role=0, beta=2)
    graph = load(model.op("second", {"X": "y"}, {"Out": "z"}).fetch("z"))
    assert (str(graph.ops[0]), graph.ops[0].attrs) == ("first (y)", {"beta": 2})
    with pytest.raises(trtx.TrtxError, match="'first', 'second'"):
        trtx.reference(graph, {"x": X})


def test_an_ignored_output_that_is_read_is_reported(classic):
    model = classic({"x": [2, 3]}).op("transpose2", {"X": "x"}, {"XShape": "shape", "Out": "y"}, axis=[1, 0])
    with pytest.raises(trtx.TrtxError, match="does not compute its output slot XShape"):
        run(model.fetch("shape"))


def test_an_op_without_a_converter_is_written_as_others(classic):
    model = classic({"x": [2, 3]}).op("dot", {"X": "x", "Y": "x"}, {"Out": "y"}).fetch("y")
    assert run(model) == [[14, 77]]


def test_undefined_tensors_and_cycles_are_named(classic):
    with pytest.raises(trtx.TrtxError, match="undefined tensor 'z'"):
        load(classic({"x": [2]}).op("relu", {"X": "z"}, {"Out": "y"}).fetch("y"))
    with pytest.raises(trtx.TrtxError, match="cycle"):
        load(classic({}).op("relu", {"X": "z"}, {"Out": "y"}).op("relu", {"X": "y"}, {"Out": "z"}).fetch("z"))


@pytest.mark.parametrize("release", [2_006_002, 3_003_001, 0])
def test_a_negative_index_is_read_as_by_the_release_that_wrote_the_file(classic, release):
    model = classic({"x": [2, 3]}, {"at": np.array([-1])}).op("gather", {"X": "x", "Index": "at"}, {"Out": "y"})
    model.fetch("y").desc.version.version = release
    if release == 2_006_002:
        with pytest.raises(trtx.TrtxError, match=r"gather \(y\): an index is negative"):
            run(model)
    else:
        assert run(model) == [X[-1:].tolist()]
