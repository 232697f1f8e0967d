"""The bodies of the Open Inference Protocol, with its extension for binary tensors. A bad one raises `TrtxError`."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trtx import Array, TensorType, TrtxError
from trtx.ext import BFLOAT16, is_float
from trtx.tooling import check_names, show_shape

T = TypeVar("T")
HEADER_LENGTH = "inference-header-content-length"
DATATYPES: dict[np.dtype[Any], str] = {
    np.dtype(bool): "BOOL",
    BFLOAT16: "BF16",
    **{np.dtype(f"float{bits}"): f"FP{bits}" for bits in (16, 32, 64)},
    **{np.dtype(f"{kind}{bits}"): f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}
_UNSUPPORTED = ("classification", "shared_memory_region")
_EXACT_FLOATS = 1 << 53


class Inference(NamedTuple):
    """`outputs` are those that are asked for, each with whether it is to be binary."""

    inputs: dict[str, Array]
    outputs: dict[str, bool]
    id: str | None


def describe(name: str, tensor: Array | TensorType) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[tensor.dtype], "shape": list(tensor.shape)}


def read_request(
    body: bytes, header_length: str | None, inputs: Mapping[str, TensorType], outputs: Mapping[str, TensorType]
) -> Inference:
    start = len(body) if header_length is None else read_length(header_length, "Inference-Header-Content-Length")
    if start > len(body):
        raise TrtxError(f"Inference-Header-Content-Length is {start}, but the body has only {len(body)} bytes.")
    try:
        request = json.loads(body[:start])
    except (ValueError, RecursionError) as error:
        hint = " Binary tensors need the header Inference-Header-Content-Length." * (header_length is None)
        raise TrtxError(f"The request is not valid JSON: {error}.{hint}") from None
    entries = _by_name(_field(request, "inputs", list, "The request"), "input")
    check_names(entries, inputs)
    arrays, rest = {}, memoryview(body)[start:]
    for name, entry in entries.items():
        arrays[name], rest = _read_tensor(f"Input {name!r}", entry, inputs[name], rest)
    if rest:
        raise TrtxError(f"The body has {len(rest)} bytes more than its inputs' binary_data_size add up to.")
    binary = _field(_parameters(request, "The request"), "binary_data_output", bool, "The request", False)
    asked = {}
    for name, entry in _by_name(_field(request, "outputs", list, "The request", []), "output").items():
        if name not in outputs:
            raise TrtxError(f"The model has no output {name!r}. Its outputs: {', '.join(outputs)}.")
        asked[name] = _field(_parameters(entry, f"Output {name!r}"), "binary_data", bool, f"Output {name!r}", binary)
    id_ = _field(request, "id", str, "The request", "")
    return Inference(arrays, asked or dict.fromkeys(outputs, binary), id_ if "id" in request else None)


def write_response(model: str, asked: Inference, outputs: Mapping[str, Array]) -> tuple[bytes, int | None]:
    """The body and, if binary tensors follow it, the length of its JSON."""
    entries, binary = [], []
    for name, is_binary in asked.outputs.items():
        array = outputs[name]
        if is_binary:
            binary.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            entries.append({**describe(name, array), "parameters": {"binary_data_size": array.nbytes}})
        else:
            plain = array.astype(np.float32) if array.dtype == BFLOAT16 else array
            entries.append({**describe(name, array), "data": plain.ravel().tolist()})
    response = {"model_name": model, "model_version": "1", "outputs": entries}
    text = encode(response if asked.id is None else {"id": asked.id, **response})
    return b"".join([text, *binary]), len(text) if binary else None


def encode(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def read_length(text: str, header: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise TrtxError(f"{header} must be a number of bytes, not {text!r:.60}.")
    return int(text)


def _field(table: object, key: str, kind: type[T], owner: str, default: T | None = None) -> T:
    if not isinstance(table, dict):
        raise TrtxError(f"{owner} must be a JSON object, not {table!r:.60}.")
    if (value := table.get(key)) is None:
        if default is None:
            raise TrtxError(f"{owner} lacks {key!r}.")
        return default
    if type(value) is not kind:
        raise TrtxError(f"{owner} has {value!r:.60} for {key!r}, which must be {_KINDS[kind]}.")
    return value


def _by_name(entries: list[Any], what: str) -> dict[str, Any]:
    named = {}
    for entry in entries:
        if (name := _field(entry, "name", str, f"An {what}")) in named:
            raise TrtxError(f"The request names the {what} {name!r} twice.")
        named[name] = entry
    return named


def _parameters(table: object, owner: str) -> dict[str, Any]:
    parameters = _field(table, "parameters", dict, owner, {})
    if unsupported := [key for key in _UNSUPPORTED if parameters.get(key)]:
        raise TrtxError(f"{owner} asks for {unsupported[0]!r}, which this server does not offer.")
    return parameters


def _read_tensor(owner: str, entry: dict[str, Any], type_: TensorType, rest: memoryview) -> tuple[Array, memoryview]:
    """Also returns the bytes that are left for later inputs."""
    dtype, shape = type_.dtype, _field(entry, "shape", list, owner)
    if (datatype := _field(entry, "datatype", str, owner)) != DATATYPES[dtype]:
        raise TrtxError(f"{owner} has the datatype {datatype!r:.60}, but the model takes {DATATYPES[dtype]}.")
    if not all(type(size) is int and 0 <= size < 1 << 31 for size in shape):
        raise TrtxError(f"{owner} has the shape {shape!r:.60}. Each size must be a whole number from 0 to 2^31 - 1.")
    if len(shape) != type_.ndim:
        raise TrtxError(f"{owner} has the shape {shape!r:.60}, but the model takes {type_}. Give it {type_.ndim} axes.")
    parameters = _parameters(entry, owner)
    if ("binary_data_size" in parameters) == (entry.get("data") is not None):
        raise TrtxError(f"{owner} must have either 'data' or the parameter 'binary_data_size'.")
    if "binary_data_size" not in parameters:
        flat = _read_numbers(owner, entry["data"], dtype, tuple(shape))
    else:
        size, needed = _field(parameters, "binary_data_size", int, owner), math.prod(shape) * dtype.itemsize
        if size != needed:
            raise TrtxError(f"{owner} has a binary_data_size of {size}, but its shape and datatype take {needed}.")
        if size > len(rest):
            raise TrtxError(f"{owner} has a binary_data_size of {size}, but only {len(rest)} bytes are left for it.")
        raw, rest = np.frombuffer(rest[:size], np.uint8), rest[size:]
        flat = raw != 0 if dtype == np.bool_ else raw.view(dtype)
    try:
        return flat.reshape(shape), rest
    except ValueError:  # NumPy limits the sizes even of an empty array
        raise TrtxError(f"{owner} has the shape {show_shape(shape)}, which is too large.") from None


def _read_numbers(owner: str, data: object, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    items = _flattened(owner, data, shape)
    kinds = set(map(type, items))
    allowed = {bool, int} if dtype == np.bool_ else {int, float}
    if not kinds <= allowed:
        stray = next(item for item in items if type(item) not in allowed)
        raise TrtxError(f"{owner} holds {json.dumps(stray):.60}, which is no value of {DATATYPES[dtype]}.")
    if is_float(dtype):
        try:
            wide = np.array(items, np.float64)
        except OverflowError:
            raise TrtxError(f"{owner} holds a whole number that does not fit {DATATYPES[dtype]}.") from None
        with np.errstate(over="ignore"):
            array = wide.astype(dtype)
        unfit = wide[np.isinf(array) & np.isfinite(wide)][:1].tolist()
    else:
        low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        inexact = (one for one in items if type(one) is float and not (one.is_integer() and abs(one) < _EXACT_FLOATS))
        unfit = list(inexact) if float in kinds else []
        unfit = unfit or [end for end in (min(items, default=0), max(items, default=0)) if not low <= end <= high]
        array = np.array([] if unfit else list(map(int, items)), dtype)
    if unfit:
        raise TrtxError(f"{owner} holds {unfit[0]!r:.60}, which does not fit {DATATYPES[dtype]}.")
    return array


def _flattened(owner: str, data: object, shape: tuple[int, ...]) -> list[Any]:
    """The data is one list of all elements, or is nested just as the shape says."""
    items: list[Any] = data if isinstance(data, list) else [data]
    if items and isinstance(items[0], list):
        items = [data]
        for size in shape:
            if not all(isinstance(row, list) and len(row) == size for row in items):
                raise TrtxError(f"{owner} has nested data that does not have its shape, {show_shape(shape)}.")
            items = [item for row in items for item in row]
    if len(items) != math.prod(shape):
        raise TrtxError(
            f"{owner} has {len(items)} elements, but its shape {show_shape(shape)} takes {math.prod(shape)}."
        )
    return items
