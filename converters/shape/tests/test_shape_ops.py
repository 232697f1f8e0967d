import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import Settings, plan

RANGE = ((1, 3, 4), (2, 3, 5), (4, 3, 8))
X = np.arange(30, dtype=np.float32).reshape(2, 3, 5)


def chain(*steps, shape=(-1, 3, -1), dtype=np.float32):
    names = ["x", *(f"t{index}" for index in range(1, len(steps))), "y"]
    ops = [Op(type_, {"X": names[i]}, {"Out": names[i + 1]}, attrs) for i, (type_, attrs) in enumerate(steps)]
    return Graph({"x": TensorType(dtype, shape)}, ops, ["y"])


def engine(graph, shapes=RANGE):
    (only,) = plan(graph, Settings.of(graph, shapes={"x": shapes})).engines
    return only


def ops_left(graph):
    """The types of the ops that add layers. They are held to the reference too."""
    result = trtx.compile(graph, shapes={"x": RANGE}, device="simulator", fallback="error").run({"x": X})
    np.testing.assert_array_equal(result["y"], trtx.reference(graph, {"x": X})["y"], strict=True)
    return {name.split("#")[0] for name in engine(graph).layers}


def shuffles(graph):
    network = engine(graph).network
    return sum(network.raw.get_layer(i).type == trtx.trt.LayerType.SHUFFLE for i in range(network.raw.num_layers))


TILE = ("tile", {"repeat_times": [2]})


@pytest.mark.parametrize(
    "idle",
    [
        [("assign", {})],
        [("share_data", {})],
        [("cast", {"out_dtype": 5})],
        [("dropout", {"dropout_implementation": "upscale_in_train"})],
        [("squeeze2", {"axes": [2]})],
        [("transpose2", {"axis": [1, 2, 0]}), ("transpose", {"axis": [-1, 0, 1]})],
    ],
    ids=lambda steps: steps[0][0],
)
def test_an_op_that_does_nothing_is_bypassed(idle):
    assert ops_left(chain(TILE, *idle)) == {"tile"}


def test_transposes_merge_in_order():
    graph = chain(("transpose2", {"axis": [1, 0, 2]}), ("transpose2", {"axis": [0, 2, 1]}))
    assert (ops_left(graph), shuffles(graph)) == ({"transpose2"}, 1)


def test_reshapes_merge_unless_a_size_is_copied():
    unsqueeze = ("unsqueeze2", {"axes": [0]})
    assert ops_left(chain(unsqueeze, ("reshape2", {"shape": [-1, 3]}))) == {"reshape2"}
    assert ops_left(chain(unsqueeze, ("reshape2", {"shape": [0, -1]}))) == {"unsqueeze2", "reshape2"}


def test_a_reshape_that_moves_dynamic_sizes_stays():
    assert ops_left(chain(TILE, ("reshape2", {"shape": [-1, 3, 2]}))) == {"tile", "reshape2"}


def test_a_downscaling_dropout_becomes_a_scale():
    pytest.importorskip("trtx_math", reason="no package offers the op scale")
    assert ops_left(chain(("dropout", {"dropout_prob": 0.25}))) == {"scale"}


def test_a_fixed_size_stays_known_through_a_dynamic_reshape():
    graph = chain(("unsqueeze2", {"axes": [1]}), ("reshape2", {"shape": [0, -1, 1, 0]}))
    network = engine(graph).network
    assert tuple(network.raw.get_output(0).shape) == (-1, 3, 1, -1)


def test_a_squeeze_whose_rank_varies_is_a_branch():
    model = trtx.compile(chain(("squeeze2", {"axes": [0]})), shapes={"x": RANGE}, device="simulator", fallback="error")
    assert (model.run({"x": X[:1]})["y"].shape, model.run({"x": X})["y"].shape) == ((3, 5), (2, 3, 5))


@pytest.mark.parametrize(("var_type", "name"), [(6, "float64"), (20, "uint8")])
def test_a_cast_to_a_type_that_tensorrt_lacks_falls_back(var_type, name):
    with pytest.warns(trtx.FallbackWarning, match=name):
        model = trtx.compile(chain(("cast", {"out_dtype": var_type}), shape=X.shape), device="simulator")
    np.testing.assert_array_equal(model.run({"x": X})["y"], X.astype(name), strict=True)


@pytest.mark.parametrize(
    ("type_", "attrs", "cause"),
    [
        ("reshape2", {"shape": [-1, -1]}, "one -1"),
        ("reshape2", {"shape": [1, 1, -1, 0]}, "an axis that the input has"),
        ("flatten_contiguous_range", {"start_axis": 2, "stop_axis": 1}, "lies after"),
        ("unsqueeze2", {"axes": [4]}, "out of range"),
        ("expand_v2", {"shape": [5]}, "cannot be expanded"),
        ("tile", {"repeat_times": [0]}, "must be positive"),
        ("cast", {"out_dtype": 99}, "the type 99"),
        ("cast", {"out_dtype": 23}, "no complex numbers"),
        ("dropout", {"dropout_implementation": "upscale"}, "'upscale' is neither"),
    ],
)
def test_reference_and_converter_name_the_same_fault(type_, attrs, cause):
    graph = chain((type_, attrs), shape=X.shape)
    with pytest.raises(trtx.TrtxError, match=cause):
        trtx.reference(graph, {"x": X})
    with pytest.raises(trtx.TrtxError, match=cause):
        trtx.compile(graph, device="simulator")
