"""quantize_linear and dequantize_linear. As in Paddle, the levels are floats and the zero point is ignored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Op, Tensor, converter
from trtx.ext import Apart, Editor, Peak, is_float, rewrite
from trtx_quant._grid import ROUNDS, Grid, channel_shape, grid_examples

_SCALES = "Scale must have one value for each index along quant_axis, or just one if that is -1"
_TRAINING = "is_test is false, so it learns its scale as it runs: export the model after model.eval()"
_FLOAT8 = {448: "float8_e4m3fn", 57344: "float8_e5m2"}  # Paddle marks them by their largest values


def _examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape()
    axis, count = draw.integer(-1, min(len(shape), 2) - 1), 1
    if axis >= 0:
        count = shape[axis] = draw.integer(1, 5)
    scale = np.array([draw.choice(2.0, 0.5, 8.0) for _ in range(count)], np.float32)  # so that ties are exact
    return {
        "x": draw.tensor(shape, low=-9, high=9, step=0.125),
        "scale": scale,
        "zero_point": np.zeros(count, np.int32),
        "quant_axis": axis,
        "only_observer": draw.choice(False, False, True),
        **grid_examples(draw),
    }


def _linear(
    op: str, compute: Callable[[Grid, Array, Array], Array], layers: Callable[[Grid, Tensor, Tensor], Tensor]
) -> Converter:
    def grid_of(attrs: dict[str, Any]) -> Grid:
        if op == "quantize_linear" and not attrs["is_test"]:
            raise ValueError(_TRAINING)
        if op == "quantize_linear" and attrs["qmax"] in _FLOAT8:
            raise ValueError(f"qmax is {attrs['qmax']}, so it rounds to {_FLOAT8[attrs['qmax']]}, which trtx lacks")
        return Grid.of(attrs["bit_length"], attrs["round_type"], attrs["qmax"])

    def reference(
        x: Array,
        scale: Array,
        zero_point: Array | None = None,
        in_accum: Array | None = None,
        in_state: Array | None = None,
        *,
        quant_axis: int = 0,
        bit_length: int = 8,
        round_type: int = 0,
        is_test: bool = True,
        only_observer: bool = False,
        moving_rate: float = 0.9,
        qmin: int | None = None,
        qmax: int | None = None,
    ) -> Array:
        """`qmin` and `qmax` came with Paddle 3, which reads only `qmax`."""
        if only_observer:
            return x
        shape = channel_shape(x.ndim, quant_axis)
        if scale.size != (x.shape[quant_axis] if quant_axis >= 0 else 1):
            raise ValueError(_SCALES)
        grid = grid_of({"is_test": is_test, "bit_length": bit_length, "round_type": round_type, "qmax": qmax})
        return compute(grid, x, scale.reshape(shape)).astype(x.dtype if is_float(x.dtype) else scale.dtype)

    def peak(x: float, scale: float, *unused: object, only_observer: bool, **attrs: Any) -> float:
        if only_observer:
            return x
        top = grid_of(attrs).top
        return top + 1 if op == "quantize_linear" else x * scale / max(top, 1)

    @converter(
        op,
        reference=reference,
        outputs=("Y",),
        ignores=("OutState", "OutAccum", "OutScale"),
        examples=_examples,
        wide=("Scale",),
        numerics="bounded",
        traits=[
            Peak(peak),
            Apart.but(lambda *inputs, quant_axis: [quant_axis] * (quant_axis >= 0)),
            *[ROUNDS] * (op == "quantize_linear"),
        ],
    )
    def convert(
        net: Net, x: Tensor, scale: Tensor, *unused: object, quant_axis: int, only_observer: bool, **attrs: Any
    ) -> Tensor:
        if only_observer:
            return x
        shape = channel_shape(x.ndim, quant_axis)
        net.require(net.equal(scale.reshape([-1]).size(0), x.size(quant_axis) if quant_axis >= 0 else 1), _SCALES)
        return layers(grid_of(attrs), x, scale.reshape(shape)).to(x.dtype if x.is_float else scale.dtype)

    return convert


@rewrite("dequantize_linear")
def join_pair(editor: Editor, dequantize: Op) -> str | None:
    """A pair with one scale is one op, which TensorRT's Q/DQ layers can stand for."""
    if not (quantize := editor.feeder(dequantize.inputs["X"][0], "quantize_linear")):
        return None
    pair = [quantize, dequantize]
    first, second = (editor.constant(op.inputs["Scale"][0]) for op in pair)
    if first is None or second is None or first.size != 1 or not np.array_equal(first, second):
        return "It and the op before it need one and the same constant scale."
    attrs = [editor.attrs(op) for op in pair]
    grids = [Grid.of(given["bit_length"], given["round_type"], given["qmax"]) for given in attrs]
    if any(given["only_observer"] for given in attrs) or any(grid.top != 127 for grid in grids):
        return "It and the op before it must both quantise, and to 8 bits."
    inputs = {"X": quantize.inputs["X"], "InScale": quantize.inputs["Scale"]}
    joined = editor.call(
        "fake_quantize_dequantize_moving_average_abs_max", inputs, is_test=True, round_type=grids[0].round_type
    )
    return editor.build(pair, {dequantize.outputs["Y"][0]: joined["Out"]})


CONVERTERS = [
    _linear("quantize_linear", Grid.levels_of, Grid.quantize),
    _linear("dequantize_linear", Grid.values_of, Grid.dequantize),
]
