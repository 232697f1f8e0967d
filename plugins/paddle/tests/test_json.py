"""What becomes of a JSON model's ops."""

import numpy as np
import pytest

import trtx
import trtx_paddle
from trtx.ext import Registry, installed
from trtx_paddle._complex import COMPLEX_OPS
from trtx_paddle._expansions import EXPANSIONS
from trtx_paddle._spellings import BUILT_IN, parse
from trtx_paddle._spellings.releases import older_spellings

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


@pytest.fixture
def model(json_model):
    """Its input x is tensor 1."""
    model = json_model()
    model.op("data", name="x")
    return model


def run(model, registry=None):
    graph = trtx_paddle.load(model.graph, registry=registry)
    return [value.tolist() for value in trtx.reference(graph, {"x": X}, registry=registry).values()]


@pytest.mark.parametrize(
    "text", [text for name, text in (*BUILT_IN.items(), *older_spellings(1).items()) if name not in COMPLEX_OPS]
)
def test_each_spelling_fits_a_schema(text):
    spelling = parse(text)
    converter = installed().converters.get(spelling.type) or EXPANSIONS[spelling.type]
    slots = [role for role in spelling.operands if role[0] not in "@_"]
    attrs = [role.strip("@[]") for role in spelling.operands if role[0] == "@"]
    attrs += [*spelling.renames.values(), *spelling.literals]
    assert [slot for slot in slots if not converter.schema.slot(slot)] == []
    assert [
        slot.name
        for slot in converter.schema.slots
        if not slot.optional and slot.name.lower() not in map(str.lower, slots)
    ] == []
    assert {name for name in attrs if name not in converter.schema.attrs} <= {"is_sparse", "lambda"}
    assert set(converter.outputs) <= set(spelling.results)


def test_sum_is_a_reduction_and_add_n_is_sum(model):
    total = model.op("add_n", model.op("0.combine", 1, 1))
    axes = model.op("full_int_array", value=[-1], dtype="int64")
    model.fetch(model.op("sum", total, axes, dtype="Undefined", keepdim=True, struct_name="/Net/"))
    assert [(op.type, op.attrs) for op in trtx_paddle.load(model.graph).ops] == [
        ("sum", {}),
        ("reduce_sum", {"out_dtype": -1, "keep_dim": True, "dim": [-1]}),
    ]
    assert run(model) == [[[4], [-10]]]


def constant(model, values, dtype="float32"):
    number = model.op("assign_value", values=np.ravel(values).tolist(), dtype=dtype)
    model.ops[-1]["A"].append({"N": "shape", "AT": {"#": "1.a_intarray", "D": list(np.shape(values))}})
    return number


ROW = [[[[1.0, 2.0, 3.0, 4.0, 5.0]]]]
CENTRED = {"interp_method": "linear", "out_w": 1, "align_corners": False, "align_mode": 0}


# The values are those of Paddle 3.0.0, 3.1.1, 3.2.2 and 3.3.1, which write the versions 1 to 4.
@pytest.mark.parametrize("version", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "operands", "attrs", "since", "before", "after"),
    [
        ("round", [[0.5, 1.5, 2.5]], {}, 2, [1, 2, 3], [0, 2, 2]),
        ("equal", [[1e-9], [0.0]], {}, 2, [True], [False]),
        ("not_equal", [[1e-9], [0.0]], {}, 2, [False], [True]),
        ("hardshrink", [[0.5]], {"threshold": 0.5}, 2, [0], [0.5]),
        ("grid_sample", [ROW, [[[[-0.75, 0.0], [0.25, 0.0]]]]], {"mode": "nearest"}, 3, [2, 4], [1, 3]),
        ("linear_interp", [ROW[0]], CENTRED, 4, [1], [3]),
        ("put_along_axis", [[-2, 0], [0], [-1]], {"axis": 0, "reduce": "mean"}, 4, [-1, 0], [-2, 0]),
    ],
)
def test_an_op_means_what_it_did_in_the_release_that_wrote_it(
    model, version, kind, operands, attrs, since, before, after
):
    model.version = version
    numbers = [
        constant(model, values, "float32" if np.asarray(values).dtype.kind == "f" else "int64") for values in operands
    ]
    assert np.ravel(run(model.fetch(model.op(kind, *numbers, **attrs)))).tolist() == (
        before if version < since else after
    )


@pytest.mark.parametrize(("version", "message"), [(5, "has version 5 .* up to 4.*Upgrade trtx"), ("4", "damaged")])
def test_an_unknown_version_is_refused(model, version, message):
    model.version = version
    with pytest.raises(trtx.TrtxError, match=message):
        run(model.fetch(1))


def batch_norm(model, **flags):
    vectors = [constant(model, [value] * 3) for value in (1.0, 4.0, 1.0, 0.0)]
    return model.op("batch_norm_", 1, *vectors, epsilon=0.0, **flags), vectors[0]


@pytest.mark.parametrize(
    ("is_test", "use_global_stats", "trainable_statistics", "by_batch"),
    [(True, False, False, False), (True, False, True, True), (False, False, False, True), (False, True, True, False)],
)
def test_the_flags_of_a_batch_norm(model, is_test, use_global_stats, trainable_statistics, by_batch):
    y, _ = batch_norm(
        model, is_test=is_test, use_global_stats=use_global_stats, trainable_statistics=trainable_statistics
    )
    assert run(model.fetch(y)) == [(np.sign(X) if by_batch else (X - 1) / 2).tolist()]


def test_a_running_mean_that_changes_cannot_be_read(model):
    with pytest.raises(trtx.TrtxError, match=r"reads '.*', which batch_norm .* changes in every run"):
        run(model.fetch(model.op("add", *batch_norm(model, is_test=True, trainable_statistics=True))))


@pytest.mark.parametrize(
    ("kind", "attrs"), [("dropout", {"p": 0.5}), ("rrelu", {}), ("rnn", {"dropout_prob": 0.1, "num_layers": 2})]
)
def test_an_op_that_is_random_in_training_is_refused(model, kind, attrs):
    with pytest.raises(trtx.TrtxError, match=f"has {kind} .* with is_test false.*random"):
        run(model.fetch(model.op(kind, 1, is_test=False, **attrs)))


def test_a_dropout_of_nothing_is_not_random(model):
    assert run(model.fetch(model.op("dropout", 1, 0, model.full(0.0), is_test=False))) == [X.tolist()]


def test_infinities(model):
    assert run(model.fetch(model.op("clip", 1, model.full(-np.inf), model.full(2.0)))) == [np.minimum(X, 2).tolist()]


def test_an_op_in_place_is_seen_through_the_earlier_value(model):
    doubled = model.op("add", 1, 1)
    before = model.op("abs", doubled)
    model.op("scale_", model.op("relu_", doubled), model.full(10.0))
    assert run(model.fetch(before, doubled)) == [np.abs(2 * X).tolist(), np.maximum(20 * X, 0).tolist()]


def test_each_fetch_is_an_output_of_its_own(model):
    positive = model.op("relu", 1)
    graph = trtx_paddle.load(model.fetch(positive, 1, positive).graph)
    assert graph.outputs == ("fetch_name_0", "fetch_name_1", "fetch_name_2")
    assert run(model) == [np.maximum(X, 0).tolist(), X.tolist(), np.maximum(X, 0).tolist()]


def test_vectors_are_taken_apart(model):
    vector = model.op("0.combine", 1, model.op("abs", 1))
    _, second = model.op("0.split", vector, results=2)
    assert run(model.fetch(second, model.op("0.slice", vector, index=0))) == [np.abs(X).tolist(), X.tolist()]


def test_a_parameter_that_is_not_persistable_has_no_record(model):
    model.weight("dropout_state", [], saved=False)
    model.fetch(model.op("add", 1, model.weight("w", [3])))
    assert list(trtx_paddle.weight_types(model.graph)) == ["w"]


def test_an_undefined_tensor_is_named(model):
    with pytest.raises(trtx.TrtxError, match="'relu' reads the undefined tensor %9"):
        trtx_paddle.load(model.fetch(model.op("relu", 9)).graph)


def test_unknown_ops_load_and_are_listed_at_once(model):
    with pytest.raises(trtx.TrtxError, match="'first', 'second'"):
        run(model.fetch(model.op("second_", model.op("first", 1, 1))))


def blend_reference(left: trtx.Array, right: trtx.Array, *, gain: float = 1.0, flip: bool = False):
    return (right - left if flip else left - right) * gain


def plugin(*spellings):
    class Plugin:
        @trtx.hookimpl
        def trtx_converters(self):
            return [trtx.converter("blend", reference=blend_reference)(lambda net, left, right: left - right)]

        @trtx.hookimpl(optionalhook=True)
        def trtx_paddle_spellings(self):
            return dict(spellings)

    return Registry({"blend": Plugin()})


def test_a_converter_of_the_same_name_takes_operands_in_its_order(model):
    model.fetch(model.op("blend", 1, model.op("abs", 1), gain=2.0))
    assert run(model, plugin()) == [(2 * (X - np.abs(X))).tolist()]


def test_a_package_spells_its_own_op(model):
    positive = model.op("abs", 1)
    model.fetch(model.op("mix", positive, 1, model.full(3.0)), model.op("mix_", positive, 1, factor=0.5))
    registry = plugin(("mix", "blend(Right, Left, @gain) -> Out; gain=factor, flip=True"))
    assert run(model, registry) == [(gain * (np.abs(X) - X)).tolist() for gain in (3, 0.5)]
    with pytest.raises(trtx.TrtxError, match="The spelling 'blend X' from trtx_paddle_spellings should read"):
        run(model, plugin(("mix", "blend X")))


def test_ops_that_only_a_translated_program_has(json_model):
    model, x = json_model(), np.float32([[1, 2, 3]])
    both = model.op("0.combine", *[model.op("data", name="x")] * 2)
    model.fetch(*(model.op(kind, both, start_index=1, length=-1) for kind in ("partial_concat", "partial_sum")))
    outputs = trtx.reference(trtx_paddle.load(model.graph), {"x": x})
    assert [out.tolist() for out in outputs.values()] == [[[2, 3, 2, 3]], [[4, 6]]]
