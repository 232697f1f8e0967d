"""What a built program keeps of a kernel, and its launch at one set of shapes."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np

from trtx import Unsupported
from trtx.ext import Address, BoundFusion, FusedLaunch

BLOCKS, THREADS = 8, 512  # as in machine.cu
ALL_THREADS = BLOCKS * THREADS


class Plan(TypedDict):
    """A size is a number, or the name of one of `sizes`. That of an input is None if the kernel does not need it.

    Attributes:
        stored: For each tensor in shared memory, the bytes of an element and then its sizes.
    """

    code: str
    inputs: dict[str, list[int | str | None]]
    outputs: dict[str, list[int | str]]
    sizes: list[str]
    stored: list[list[int | str]]
    ops: list[str]


@functools.cache
def _library() -> str:
    return "".join(Path(__file__).with_name(name).read_text() for name in ("machine.cu", "stages.cu"))


def sources(plan: Plan) -> list[str]:
    return [_library() + plan["code"]]


def bind(plan: Plan, shapes: Mapping[str, tuple[int, ...]]) -> BoundFusion:
    sizes: dict[str, int] = {}
    for name, pattern in plan["inputs"].items():
        pairs = zip(pattern, shapes[name], strict=True)
        if any(size != (sizes.setdefault(own, size) if isinstance(own, str) else own or size) for own, size in pairs):
            raise Unsupported(f"the sizes of {name!r} differ from those that were proven")
    if 0 in sizes.values():
        raise Unsupported("a tensor is empty")

    def actual(shape: list[int | str]) -> tuple[int, ...]:
        return tuple(sizes[size] if isinstance(size, str) else size for size in shape)

    arguments = [
        *(Address(name, own=True) for name in ("status", "weights")),
        *map(Address, [*plan["inputs"], *plan["outputs"]]),
    ]
    numbers = [np.int32(sizes[name]) for name in plan["sizes"]]
    shared = sum(-(-math.prod(actual(one)) // 16) * 16 for one in plan["stored"])
    launch = FusedLaunch(
        sources(plan)[0], (BLOCKS, 1, 1), THREADS, shared, [*arguments, *numbers], "turn", tuple(plan["ops"])
    )
    return BoundFusion({name: actual(shape) for name, shape in plan["outputs"].items()}, 0, [launch])
