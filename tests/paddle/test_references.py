"""The NumPy references, held to Paddle's CPU kernels, op by op, on the packaged cases and the scan's programs.

Paddle 3 still takes the classic ops, and translates them to its own.
"""

import collections
import contextlib
import functools
import itertools
import keyword
import os
from dataclasses import replace

import numpy as np
import pytest

import trtx_scan
from trtx import Op, TrtxError
from trtx.ext import Random, evaluate, installed, prepare
from trtx.tooling import shipped_cases
from trtx_paddle._spellings import parse
from trtx_paddle._spellings.releases import older_spellings
from trtx_paddle._tidy import tidy

paddle = pytest.importorskip("paddle", reason="needs Paddle: use the tox environments that have it")
pytestmark = pytest.mark.slow

PADDLE_3 = not paddle.__version__.startswith("2.")
EXAMPLES = int(os.environ.get("TRTX_TEST_EXAMPLES", "20"))
CONVERTERS = installed().converters
TOLERANCE = 2e-5

# Types that Paddle 2.6 no longer runs on the CPU, and those that it runs instead with the same slots and attributes.
SUCCESSORS = {
    "flatten": "flatten2",
    "one_hot": "one_hot_v2",  # which adds an axis where one_hot fills a last one of size 1
    "pad2d": "pad3d",  # on a volume of depth 1
    "squeeze": "squeeze2",
    "sync_batch_norm": "batch_norm",
    "unsqueeze": "unsqueeze2",
}
# These have no classic op that runs alone. test_exports.py holds whole programs of them to Paddle.
CONTROL_FLOW = {
    "if", "while", "checked_index", "pad_like", "array_pop", "create_array", "lod_array_length", "read_from_array",
    "slice_array", "tensor_array_to_tensor", "write_to_array",
}  # fmt: skip
UNKNOWN_TO_PADDLE = {op_type for op_type in CONVERTERS if op_type.startswith("trtx_")} | CONTROL_FLOW
RANDOM = {op_type for op_type, one in CONVERTERS.items() if one.trait(Random)}  # test_distributions.py has these
PADDLE_3_FLAGS = {"exact", "half_to_even", "inclusive", "paddle3", "python_bounds"}  # the JSON loader sets them
# Those that it leaves out for the files of this release. Paddle 3.0 writes version 1.
OLDER = {parse(text).type for text in older_spellings(int(paddle.__version__.split(".")[1]) + 1).values()}
NOT_FILLED_IN_INFERENCE = {"OutScale", "OutState", "OutAccum", "Norm"}
# The framework's notes; a flag that the predictor sets; and the choice of kernels other than the plain ones of the CPU.
NOT_THE_OPS_OWN = {
    "op_role", "op_role_var", "op_namescope", "op_device", "with_quant_attr", "is_test", "use_mkldnn", "use_onednn",
}  # fmt: skip
# Any order is right without `sorted`, and the other two must repeat what the inputs say.
LEFT_OPEN = {("top_k_v2", "sorted"), ("expand_as_v2", "target_shape"), ("repeat_interleave", "output_size")}
GONE_FROM_PADDLE_3 = {"data_norm", "fill_zeros_like", "multiclass_nms2"}
THROUGH_FLOAT32 = {"matmul_v2", "reduce_mean"} if PADDLE_3 else {"matmul_v2"}
NAN_BY_PLACE = {"p_norm", "pool2d"} | (
    set() if PADDLE_3 else {"elementwise_max", "elementwise_min", "reduce_max", "reduce_min"}
)
EMPTY_INPUTS_NEED_PADDLE_3 = {
    "arg_max", "bilinear_interp_v2", "conv2d", "elementwise_mul", "matmul_v2", "reduce_sum", "top_k_v2",
}  # fmt: skip
INDEX_SLOTS = ("Index", "Ids")
NEGATIVE_INDICES_NEED_PADDLE_3 = {"gather", "gather_nd", "index_select", "put_along_axis", "scatter", "take_along_axis"}


def why_paddle_cannot(op, inputs, outputs):
    """Why this Paddle cannot give this call's outputs on the CPU, or None."""
    slots = {slot: inputs[names[0]] for slot, names in op.inputs.items()}
    x, attrs = slots.get("X"), op.attrs
    if not PADDLE_3 and any(map(attrs.get, PADDLE_3_FLAGS)):
        return "an attribute asks for Paddle 3's behaviour"
    if op.type == "einsum" and (len(op.reads) > 2 or "->" not in attrs["equation"]):
        return "einsum's kernel takes at most two operands, and a result that is spelled out"
    if PADDLE_3 and op.type == "einsum" and "..." in attrs["equation"]:
        return "Paddle 3's einsum kernel takes no ellipsis"
    if (
        attrs.get("paddle3")
        and op.type.endswith("_v2")
        and any(float(np.float32(s)) != s for s in attrs.get("scale", ()))
    ):
        return "a classic op cannot hand Paddle 3 a scale in float64"
    if op.type == "one_hot" and attrs.get("allow_out_of_range"):
        return "one_hot's successor ignores allow_out_of_range"
    if "slice" in op.type and any(not array.size for array in outputs.values()):
        return "Paddle refuses an empty slice, or crashes"
    if "conv" in op.type and "Bias" in slots:
        return "a convolution's Bias is trtx's own, for folding"
    if op.type == "shape" and "dtype" in attrs:
        return "shape's dtype is trtx's own, for Paddle 3's shape64"
    if op.type == "eye" and slots:
        return "the classic op has no slots for eye's sizes"
    negative = any((slots[slot] < 0).any() for slot in INDEX_SLOTS if slot in slots)
    if not PADDLE_3 and op.type in NEGATIVE_INDICES_NEED_PADDLE_3 and negative:
        return "Paddle 2 refuses negative indices, or reads outside the tensor"
    if not PADDLE_3 and op.type in EMPTY_INPUTS_NEED_PADDLE_3 and not all(array.size for array in inputs.values()):
        return "Paddle 2 refuses an empty input"
    if op.type in ("argsort", "top_k_v2") and max(x.shape, default=0) > 1000 and np.unique(x).size < x.size:
        return "Paddle leaves the order of equal values open, and keeps it only in short rows"
    if op.type == "pad" and min(attrs.get("paddings") or [0]) < 0:
        return "Paddle refuses negative padding"
    if op.type == "pool2d" and -1 in attrs.get("ksize", ()):
        return "Paddle's kernel does not take -1 for an adaptive size that is kept"
    if op.type in THROUGH_FLOAT32 and x.dtype.kind == "i" and np.abs(x).max() > 2**24:
        return "Paddle takes these integers through float32, and rounds them"
    if op.type == "softplus" and attrs.get("threshold", 20) > 88 and (attrs.get("beta", 1) * x > 88).any():
        return "Paddle's exponential overflows below so high a threshold, though the result is finite"
    if op.type in NAN_BY_PLACE and any(array.dtype.kind == "f" and np.isnan(array).any() for array in inputs.values()):
        return "whether Paddle passes NaN on depends on its place"
    return None


@functools.cache
def packaged_cases():
    """By the op types that they use. Left out are the cases of models, and those of what must be refused."""
    by_type = collections.defaultdict(list)
    for case in shipped_cases():
        if case.model is None and case.expect.error is None and CONTROL_FLOW.isdisjoint(op.type for op in case.ops):
            for op_type in dict.fromkeys(op.type for op in case.ops):
                by_type[op_type].append(case)
    return by_type


def calls(op_type, cases):
    """Each run of an op of this type in the cases: a label, the op, its inputs, and the reference's outputs."""
    for case in cases:
        prepared = prepare(case)
        last = max((index for index, op in enumerate(prepared.graph.ops) if op.type == op_type), default=-1)
        for feed in prepared.feeds:
            values = {**prepared.graph.weights, **feed}
            for op in prepared.graph.ops[: last + 1]:
                if PADDLE_3:
                    flags = PADDLE_3_FLAGS & CONVERTERS[op.type].schema.attrs.keys()
                    op = replace(op, attrs={**op.attrs, **dict.fromkeys(flags, op.type not in OLDER)})
                outputs = evaluate(CONVERTERS[op.type], op, values.__getitem__)
                if op.type == op_type:
                    yield case.label, op, {name: values[name] for name in op.reads}, outputs
                values.update(outputs)


def in_paddles_words(op, values):
    """The op as Paddle's Python API would write it: in its spelling, with the slots and attributes it insists on."""
    converter, op_type = CONVERTERS[op.type], SUCCESSORS.get(op.type, op.type)
    schema, proto = converter.schema, paddle.base.framework.OpProtoHolder.instance().get_op_proto(op_type)
    spelled = {schema.slot(slot.name): slot.name for slot in proto.inputs}
    inputs = {spelled[schema.slot(slot)]: names for slot, names in op.inputs.items()}

    slots = [slot.name for slot in proto.outputs]
    outputs = {slot: names for slot, names in op.outputs.items() if slot not in converter.ignores}
    if not converter.outputs and "Out" not in slots:  # the scan calls an op's only result Out
        outputs = {next(slot for slot in slots if slot not in converter.ignores): next(iter(outputs.values()))}
    assert outputs.keys() <= set(slots)
    count = len(inputs["Operands"]) if op_type == "einsum" else 1
    outputs = {slot: outputs.get(slot, [f"unused_{slot}{n}" for n in range(count)]) for slot in slots}
    if op_type == "batch_norm":
        outputs |= {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}

    defaults = paddle.base.core.get_op_attrs_default_value(op_type.encode())
    known = {attr.name for attr in proto.attrs} | paddle.base.core.get_op_extra_attrs(op_type).keys()
    given = {name: value for name, value in op.attrs.items() if name not in PADDLE_3_FLAGS}
    ours = {name[:-1] if keyword.iskeyword(name[:-1]) else name: value for name, value in schema.attributes(op).items()}
    attrs = {name: value for name, value in ours.items() if name in known - defaults.keys() and value is not None}
    if "is_test" in known:
        attrs["is_test"] = ours.get("is_test", True)
    attrs |= given
    if op_type == "batch_norm":  # Paddle's predictor sets it
        attrs["is_test"] = True
    if op_type.startswith("unique") and "axis" in attrs:  # a negative one crashes Paddle 2
        attrs["axis"] = [axis % values[inputs["X"][0]].ndim for axis in attrs["axis"]]
    if op_type == "split" and "axis" in attrs:  # the kernel misreads a negative one
        attrs["axis"] %= values[inputs["X"][0]].ndim
    if op_type in ("slice", "strided_slice") and len(inputs) > 1:  # -1 stands for a value that a tensor gives
        unknown = [-1] * len(attrs["axes"])
        names = [
            name for name in ("starts", "ends", "strides") if any(slot.lower().startswith(name) for slot in inputs)
        ]
        attrs |= dict.fromkeys(["infer_flags", *names], unknown)
    if op_type in ("slice", "strided_slice"):
        attrs.setdefault("infer_flags", [-1] * len(attrs["axes"]))
    if PADDLE_3:
        attrs = with_paddle_3s_attributes(op_type, attrs, ours)
    if "SectionsTensorList" in inputs:
        attrs["sections"] = [-1] * len(inputs["SectionsTensorList"])
    if op_type.endswith("_along_axis"):
        attrs["Axis"] %= values[inputs["Input"][0]].ndim
    assert attrs.keys() <= known, f"Paddle would drop {attrs.keys() - known}"
    return Op(op_type, inputs, outputs, attrs)


def with_paddle_3s_attributes(op_type, attrs, ours):
    """Where it renamed an attribute or changed a default. Its own files always spell these out."""
    if op_type == "assign_value":
        return {"values" if name.endswith("_values") else name: value for name, value in attrs.items()}
    if op_type.endswith("quantize_linear"):
        top = 2 ** (ours["bit_length"] - 1) - 1
        return {"qmin": -top - 1, "qmax": top, **attrs}
    return {"axis": list(ours["axis"]), **attrs} if op_type == "logsumexp" else attrs


def run_in_paddle(op, inputs, wanted, more_attrs=None):
    if op.type == "one_hot":
        inputs = {**inputs, op.inputs["X"][0]: inputs[op.inputs["X"][0]][..., 0]}
    if op.type == "pad2d":
        return pad2d_in_paddle(op, inputs, wanted)
    if op.type.startswith("fft_") and "Real" in {*op.inputs, *op.outputs}:
        return fft_in_paddle(op, inputs, wanted, more_attrs)
    op, program = in_paddles_words(op, inputs), paddle.static.Program()
    block = program.global_block()
    for name, value in inputs.items():
        block.create_var(name=name, shape=value.shape, dtype=value.dtype)
    for name in set(op.writes) - inputs.keys():
        block.create_var(name=name)
    reads, writes = ({slot: list(map(block.var, side[slot])) for slot in side} for side in (op.inputs, op.outputs))
    block.append_op(type=op.type, inputs=reads, outputs=writes, attrs={**op.attrs, **(more_attrs or {})})
    feed = {name: value.copy(order="C") for name, value in inputs.items()}
    if op.type == "box_clip":  # it learns from the LoD that all boxes are of one image
        (boxes,) = op.inputs["Input"]
        feed[boxes] = paddle.base.create_lod_tensor(feed[boxes], [[len(feed[boxes])]], paddle.CPUPlace())
    executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope()
    found = dict(zip(wanted, executor.run(program, feed, list(wanted), scope=scope, return_numpy=False), strict=True))
    optional = {name for slot in NOT_FILLED_IN_INFERENCE for name in op.outputs.get(slot, ())}
    return {name: np.array(out) for name, out in found.items() if name not in optional or out._is_initialized()}


def pad2d_in_paddle(op, inputs, wanted):
    attrs, (x,) = CONVERTERS["pad2d"].schema.attributes(op), op.inputs["X"]
    top, bottom, left, right = (
        inputs[op.inputs["Paddings"][0]].tolist() if "Paddings" in op.inputs else attrs["paddings"]
    )
    depth, layout = attrs["data_format"].index("H"), attrs["data_format"].replace("H", "DH")
    mode = attrs["mode"].replace("edge", "replicate")
    volume = {
        "paddings": [left, right, top, bottom, 0, 0],
        "mode": mode,
        "value": attrs["pad_value"],
        "data_format": layout,
    }
    found = run_in_paddle(Op("pad3d", {"X": x}, op.outputs, volume), {x: np.expand_dims(inputs[x], depth)}, wanted)
    return {name: value.squeeze(depth) for name, value in found.items()}


def fft_in_paddle(op, inputs, wanted, more_attrs):
    """Paddle's op has one complex tensor for the slots Real and Imag."""
    given = {slot: inputs[name] for slot, (name,) in op.inputs.items()}
    x = given["X"] if "X" in given else (given["Real"] + 1j * given["Imag"]).astype(np.complex64)
    out = run_in_paddle(Op(op.type, {"X": "x"}, {"Out": "out"}, op.attrs), {"x": x}, ["out"], more_attrs)["out"]
    return {name: out.imag if slot == "Imag" else out.real for slot, (name,) in op.outputs.items() if name in wanted}


def difference(ours, right):
    if (ours.dtype, ours.shape) != (right.dtype, right.shape):
        return f"{ours.dtype}{ours.shape}, but Paddle gives {right.dtype}{right.shape}"
    wrong = ours != right
    if right.dtype.kind == "f":
        finite = right[np.isfinite(right)].astype(np.float64)
        scale = max(1, np.sqrt(np.mean(finite**2))) if finite.size else 1
        wrong = ~np.isclose(ours, right, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True)
    return f"{ours[wrong][:4]}, but Paddle gives {right[wrong][:4]}" if wrong.any() else None


@pytest.fixture(scope="module")
def _classic_programs():
    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard() if PADDLE_3 else contextlib.nullcontext():
        yield
    paddle.disable_static()


@pytest.mark.usefixtures("_classic_programs")
@pytest.mark.parametrize("op_type", sorted(CONVERTERS.keys() - UNKNOWN_TO_PADDLE - RANDOM))
def test_the_reference_gives_paddles_outputs(op_type, record_property):
    if PADDLE_3 and op_type in GONE_FROM_PADDLE_3:
        pytest.skip(f"Paddle 3 has no {op_type}")
    cases = [*packaged_cases()[op_type], *trtx_scan.programs(op_type, examples=EXAMPLES, precisions=["fp32"])]
    counts, found = collections.Counter(), []
    for label, op, inputs, outputs in calls(op_type, cases):
        if reason := why_paddle_cannot(op, inputs, outputs):
            counts[f"left out: {reason}"] += 1
            continue
        expected = run_in_paddle(op, inputs, outputs)
        counts["compared"] += bool(expected)
        for name, right in expected.items():
            if text := difference(outputs[name], right):
                found.append(f"{label}, {op.attrs}, {name}: {text}")
    record_property("calls", dict(counts))
    assert not found, "\n".join(found)
    assert counts["compared"] >= 5


def other_values(op_type):
    """Each attribute that Paddle's op has, with values that it does not have by default."""
    proto = paddle.base.framework.OpProtoHolder.instance().get_op_proto(op_type)
    kinds = {attr.name: paddle.base.core.AttrType(attr.type).name for attr in proto.attrs}
    for name, default in paddle.base.core.get_op_extra_attrs(op_type).items():
        kinds[name] = {bool: "BOOL", int: "INT", float: "FLOAT", str: "STRING"}.get(type(default), "FLOATS")
    values = {
        "BOOL": [True, False], "INT": [2, 1, 6], "LONG": [2, 1], "FLOAT": [0.3, 2.5], "FLOAT64": [0.3, 2.5],
        "STRING": ["NHWC", "relu"], "INTS": [[1], [-1, 1]], "FLOATS": [[2.5]],
    }  # fmt: skip
    return [(name, values[kind]) for name, kind in kinds.items() if kind in values and name not in NOT_THE_OPS_OWN]


def is_ignored(name, value, op, inputs, outputs):
    """Whether the loader drops the attribute, or the reference gives the same with it."""
    converter, changed = CONVERTERS[op.type], replace(op, attrs={**op.attrs, name: value})
    try:
        ours = evaluate(converter, tidy(changed, converter, outputs), inputs.__getitem__)
    except TrtxError:
        return False
    return not any(key not in ours or difference(ours[key], outputs[key]) for key in outputs)


@pytest.mark.usefixtures("_classic_programs")
@pytest.mark.parametrize("op_type", sorted(CONVERTERS.keys() - UNKNOWN_TO_PADDLE - RANDOM - SUCCESSORS.keys()))
def test_what_trtx_ignores_does_not_change_paddles_outputs(op_type):
    if PADDLE_3 and op_type in GONE_FROM_PADDLE_3:
        pytest.skip(f"Paddle 3 has no {op_type}")
    programs = trtx_scan.programs(op_type, examples=6, precisions=["fp32"])
    drawn = [call for call in calls(op_type, programs) if not why_paddle_cannot(*call[1:])]
    found = []
    for name, values in other_values(op_type):
        if (op_type, name) in LEFT_OPEN or not all(
            is_ignored(name, value, *call[1:]) for value in values for call in drawn
        ):
            continue
        for (label, op, inputs, outputs), value in zip(drawn, itertools.cycle(values)):
            with contextlib.suppress(ValueError, RuntimeError):  # where no model can hold this value
                expected = run_in_paddle(op, inputs, outputs, {name: value})
                texts = (difference(outputs[key], right) for key, right in expected.items())
                found += [f"{label}, {op.attrs} with {name} = {value}: {text}" for text in texts if text]
    assert not found, "\n".join(found)


def test_every_listed_op_is_among_those_compared(shared):
    lines = (shared / "ops.txt").read_text().splitlines()
    listed = {op for line in lines if not line.startswith("#") for op in line.split()}
    assert len(listed) == 179
    assert listed <= CONVERTERS.keys() - UNKNOWN_TO_PADDLE
