"""Made-up weights and inputs for models of which only the graph is at hand.

The graph is run once through the references, and each layer's weights are scaled to what arrives there. So
activations stay near unit size, and the outputs depend on the input.
"""

import math
import shutil
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import trtx_paddle
from trtx import Array, Graph, Op
from trtx.ext import evaluate, installed

_MATRICES = ("Filter", "Y", "W")
_LEVELS = np.array([-3, -1, 1, 3], np.float32)  # few values, so that the files compress well
_LARGE_MODEL, _PERIOD = 2**26, 32749
"""The matrices of a model with more weights than that repeat with this prime period, so that it compresses too."""
_STATE = 0.5
"""The size of the state of a loop, which a tanh keeps within 1."""
_TOKEN_GAIN = 40
"""For the weights that a one-hot token meets. Without it a decoder repeats one token, whatever it is fed back."""
_FLOAT32 = 5  # in Paddle's numbering


def sample_inputs(graph: Graph, shape: Sequence[int], seed: int = 0) -> dict[str, Array]:
    """Images of smooth patches and noise, and the sizes and scales that detectors take beside them, or tokens."""
    rng = np.random.default_rng(seed)
    if all(type_.dtype.kind == "i" for type_ in graph.inputs.values()):
        return _tokens(graph, shape, rng)
    batch, channels, height, width = shape
    patches = rng.normal(size=(batch, channels, -(-height // 16), -(-width // 16))).repeat(16, 2).repeat(16, 3)
    image = 0.8 * patches[:, :, :height, :width] + 0.6 * rng.normal(size=shape)
    beside = {"im_shape": np.tile([height, width], (batch, 1)), "scale_factor": np.tile([0.5, 0.25], (batch, 1))}
    return {name: beside.get(name, image).astype(np.float32) for name in graph.inputs}


def _tokens(graph: Graph, shape: Sequence[int], rng: np.random.Generator) -> dict[str, Array]:
    """Rows of the tables that the inputs index. Each text fills half its length or more, and is padded with 0.

    An input that indexes no table gets the texts' lengths.
    """
    batch, length = shape
    is_text = np.arange(length) < rng.integers(length // 2, length + 1, (batch, 1))
    tables = {op.inputs["Ids"][0]: op.inputs["W"][0] for op in graph.ops if op.type.startswith("lookup_table")}
    return {
        name: np.asarray(
            rng.integers(0, len(graph.weights[tables[name]]), shape) * is_text if name in tables else is_text.sum(1),
            type_.dtype,
        )
        for name, type_ in graph.inputs.items()
    }


def seeded_weights(folder: Path, shape: Sequence[int], seed: int = 0) -> dict[str, Array]:
    """By name, in the order of a combined weights file."""
    rng = np.random.default_rng(seed)
    types = trtx_paddle.weight_types(folder)
    weights = {name: rng.normal(0, 0.1, type_.shape).astype(type_.dtype) for name, type_ in types.items()}
    graph = trtx_paddle.load(folder, weights=weights)
    values = {**graph.weights, **sample_inputs(graph, shape, seed)}
    period = _PERIOD if sum(array.size for array in weights.values()) > _LARGE_MODEL else _LARGE_MODEL
    _fit_all(graph.ops, set(weights), values, rng, period)
    return {name: np.asarray(values.get(name, weights[name]), types[name].dtype) for name in types}


def _fit_all(
    ops: Sequence[Op], unfitted: set[str], values: dict[str, Array], rng: np.random.Generator, period: int
) -> None:
    for op in ops:
        free = {slot: names[0] for slot, names in op.inputs.items() if names[0] in unfitted}
        unfitted.difference_update(free.values())
        _fit(op, free, values, rng, period)
        if op.type == "while":  # its first state is zeros, to which no weight can be scaled
            body = op.regions["body"]
            for parameter, first in zip(body.parameters, map(values.__getitem__, op.inputs["X"]), strict=True):
                values[parameter] = (
                    rng.normal(0, _STATE, first.shape).astype(first.dtype) if first.dtype.kind == "f" else first
                )
            _fit_all(body.graph.ops, unfitted, values, rng, period)
        values.update(_run(op, values))


def _run(op: Op, values: Mapping[str, Array]) -> dict[str, Array]:
    converters = installed().converters
    return evaluate(converters[op.type], op, values.__getitem__, converters)


def _fit(op: Op, free: Mapping[str, str], values: dict[str, Array], rng: np.random.Generator, period: int) -> None:
    for slot, name in free.items():
        shape = values[name].shape
        if slot == "Y" and op.type.startswith("matmul") and len(shape) == 1:
            values[name] = np.arange(shape[0], dtype=np.float32)  # a detector's bins: distances are not negative
        elif slot in _MATRICES and ("conv" in op.type or op.type.startswith(("matmul", "mul", "lookup_table"))):
            values[name] = np.resize(rng.choice(_LEVELS, min(math.prod(shape), period)), shape)
            if op.type == "matmul_v2" and (x := values[op.inputs["X"][0]]).ndim == 2 and (x == 1).any():
                gains = np.where(np.isin(x, (0, 1)).all(0), _TOKEN_GAIN, 1).astype(np.float32)
                values[name] = values[name] * (gains if op.attrs.get("trans_y") else gains[:, None])
            values[name] = values[name] / np.float32(_rms(_run(op, values)[op.writes[0]]))
        elif slot == "Scale" or op.type in ("elementwise_mul", "elementwise_div"):
            values[name] = rng.uniform(0.8, 1.2, shape).astype(np.float32)
        elif slot == "Transition":
            values[name] = rng.normal(0, _rms(values[op.inputs["Input"][0]]), shape).astype(np.float32)
        elif slot == "Variance":
            values[name] = (rng.uniform(0.8, 1.2, shape) * _rms(values[op.inputs["X"][0]]) ** 2).astype(np.float32)


def _rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))


def write_seeded(folder: Path, target: Path, shape: Sequence[int], seed: int = 0) -> Path:
    """Copy a model's folder, and add a weights file if it has none. Returns the graph file."""
    target.mkdir(parents=True, exist_ok=True)
    for file in folder.iterdir():
        shutil.copyfile(file, target / file.name)
    graph_file = next(file for file in target.iterdir() if file.suffix in (".pdmodel", ".json"))
    if not any(folder.glob("*.pdiparams")):
        weights = seeded_weights(folder, shape, seed)
        graph_file.with_suffix(".pdiparams").write_bytes(b"".join(map(_record, weights.values())))
    return graph_file


def _record(array: Array) -> bytes:
    assert array.dtype == np.float32
    description = bytes([0x08, _FLOAT32]) + b"".join(b"\x10" + _varint(size) for size in array.shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
