"""Makes random ops pure: each reads a key, which is a hidden input that every call fills from its seed."""

import hashlib
import secrets
import zlib
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.converter import Converter
from trtx._ir.graph import Graph, Op, Region
from trtx._ir.traits import Random
from trtx._ir.types import Array, TensorType

KEY, KEY_TYPE = "trtx.key", TensorType(np.int32, [8])


def key_of(seed: int | None) -> Array:
    """With no seed, a key that no other call gets, in any thread or process."""
    if seed is not None and not isinstance(seed, Integral):
        raise TrtxError(f"seed must be a whole number, not {seed!r}.")
    data = secrets.token_bytes(32) if seed is None else hashlib.sha256(hex(seed).encode()).digest()
    return np.asarray(np.frombuffer(data, "<i4") & np.int32(0x7FFFFFFF))


def lacks_key(op: Op, converter: Converter | None) -> bool:
    return converter is not None and converter.trait(Random) is not None and "Key" not in op.inputs


def with_key(op: Op) -> Op:
    """The name of its result tells the op from the others that read the key, in any part of the graph."""
    stream = zlib.crc32("".join(op.writes[:1]).encode(errors="replace"))
    return replace(op, inputs={**op.inputs, "Key": (KEY,)}, attrs={"stream": stream, **op.attrs})


def key_step(op: Op) -> Array:
    """What is added to the key before each run of one of the op's regions, so that each draws other numbers."""
    digest = hashlib.sha256("".join(op.writes[:1]).encode(errors="replace")).digest()
    return np.frombuffer(digest, np.uint8, KEY_TYPE.shape[0]).astype(np.int32)


def keyed(graph: Graph, converters: Mapping[str, Converter]) -> Graph:
    """The graph with the key as its last input, if any op needs it."""
    ops = [_keyed_op(op, converters) for op in graph.ops]
    return graph if ops == list(graph.ops) else replace(graph, inputs={**graph.inputs, KEY: KEY_TYPE}, ops=ops)


def _keyed_op(op: Op, converters: Mapping[str, Converter]) -> Op:
    for name, region in op.regions.items():
        if (graph := keyed(region.graph, converters)) is not region.graph:
            op = replace(op, regions={**op.regions, name: Region(graph, (*region.captures, KEY), region.results)})
    return with_key(op) if lacks_key(op, converters.get(op.type)) else op
