"""Moves the preparation of images into the graph."""

import itertools
from collections.abc import Sequence

import numpy as np

from trtx import Array, Graph, Op, TensorType, TrtxError
from trtx.tooling import renamed

_PADDLE_TYPES = {"uint8": 20, "float16": 4, "float32": 5}


def image_input(graph: Graph, name: str, *, mean: float | Sequence[float], scale: float | Sequence[float]) -> Graph:
    """The graph with its NCHW float input `name` taken as uint8 NHWC, which is a quarter of the bytes to copy.

    The model sees `(image - mean) * scale`. Each of the two is a number, or one for each channel.
    """
    if name not in graph.inputs:
        raise TrtxError(f"The model has no input {name!r}. Its inputs: {', '.join(graph.inputs) or 'none'}.")
    declared = graph.inputs[name]
    if declared.dtype == np.uint8:
        raise TrtxError(f"Input {name!r} already takes uint8. A built file holds its mean and scale, so omit them.")
    if declared.ndim != 4 or declared.dtype.name not in ("float32", "float16"):
        raise TrtxError(f"Input {name!r} is {declared}. Only a float32 or float16 NCHW input can take uint8 images.")
    if name in graph.outputs:
        raise TrtxError(f"Input {name!r} is also an output, so its type cannot change.")
    batch, channels, height, width = declared.shape
    factors = {}
    for what, given in (("mean", mean), ("scale", scale)):
        factors[what] = _per_channel(what, given, declared.dtype.name)
        if (count := factors[what].size) > 1:
            if channels not in (-1, count):
                raise TrtxError(f"{what} has {count} values for {channels} channels. Give one, or one per channel.")
            channels = count

    taken = {*graph.inputs, *graph.weights, *(tensor for op in graph.ops for tensor in op.writes)}
    stems = (f"{name}.image{number}." for number in itertools.count())
    stem = next(stem for stem in stems if not any(tensor.startswith(stem) for tensor in taken))
    types = {"in_dtype": _PADDLE_TYPES["uint8"], "out_dtype": _PADDLE_TYPES[declared.dtype.name]}
    preparation = [
        Op("cast", {"X": name}, {"Out": stem + "float"}, types),  # first: TensorRT can do nothing else with uint8
        Op("transpose2", {"X": stem + "float"}, {"Out": stem + "nchw"}, {"axis": [0, 3, 1, 2]}),
        Op("elementwise_sub", {"X": stem + "nchw", "Y": stem + "mean"}, {"Out": stem + "centred"}),
        Op("elementwise_mul", {"X": stem + "centred", "Y": stem + "scale"}, {"Out": stem + "ready"}),
    ]

    return Graph(
        {**graph.inputs, name: TensorType(np.uint8, (batch, height, width, channels))},
        [*preparation, *(renamed(op, {name: stem + "ready"}) for op in graph.ops)],
        graph.outputs,
        {**graph.weights, **{stem + what: values for what, values in factors.items()}},
    )


def _per_channel(what: str, given: float | Sequence[float], dtype: str) -> Array:
    refusal = TrtxError(f"{what} must be a finite number, or a list of one for each channel, not {given!r}.")
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, dtype).squeeze()
    except (TypeError, ValueError) as error:
        raise refusal from error
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise refusal
    return values.reshape(1, -1, 1, 1)
