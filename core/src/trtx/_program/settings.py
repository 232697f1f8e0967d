"""What a user decides about a build."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from trtx._errors import TrtxError, did_you_mean
from trtx._ir.graph import Graph, all_ops
from trtx._ir.types import BFLOAT16, FLOAT16, FLOAT32, DType, Shape, show_shape

PRECISIONS: dict[str, DType] = {"fp32": FLOAT32, "tf32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16}
KERNEL_MODES = ("auto", "never", "always")
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}


class Range(NamedTuple):
    """The shapes that a tensor may take, and the one to tune for."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        return show_shape(self.opt) if self.min == self.max else ":".join(map(show_shape, self))


Profile = Mapping[str, Range]


@dataclass(frozen=True)
class Settings:
    """The checked options of `trtx.compile` that decide what is built."""

    precision: str
    profiles: tuple[Profile, ...]
    kernels: str = "auto"
    min_subgraph_size: int = 1
    disable_ops: tuple[str, ...] = ()
    keep_fp32: tuple[str, ...] = ()
    workspace: int | None = None

    @classmethod
    def of(
        cls,
        graph: Graph,
        *,
        precision: str = "fp32",
        shapes: Any = None,
        kernels: str = "auto",
        min_subgraph_size: int = 1,
        disable_ops: Iterable[str] = (),
        keep_fp32: Iterable[str] = (),
        workspace: int | str | None = None,
    ) -> "Settings":
        """Check options as a user gives them to `trtx.compile`."""
        kept = _names(keep_fp32)
        known = {name for op in all_ops(graph.ops) for name in (op.type, *op.writes)}
        if unknown := [name for name in kept if name not in known]:
            raise TrtxError(
                f"Cannot keep {unknown[0]!r} in fp32: it is neither an op type nor an op's output in this graph."
                + did_you_mean(unknown[0], known)
            )
        if not isinstance(min_subgraph_size, Integral):
            raise TrtxError(f"min_subgraph_size must be a whole number, not {min_subgraph_size!r}.")
        return cls(
            one_of("precision", precision, PRECISIONS),
            tuple(_completed(graph, profile) for profile in given_profiles(graph, shapes)),
            one_of("kernels", kernels, KERNEL_MODES),
            int(min_subgraph_size),
            _names(disable_ops),
            kept,
            None if workspace is None else parse_bytes(workspace, "workspace"),
        )

    @property
    def dtype(self) -> DType:
        """The type that float32 tensors are computed in."""
        return PRECISIONS[self.precision]


def check_disabled(settings: Settings, graph: Graph, offered: Collection[str]) -> None:
    """Apart from `Settings.of`, since a stored file may name an op of a package that it does not need."""
    for name in settings.disable_ops:
        if name not in offered and all(op.type != name for op in all_ops(graph.ops)):
            raise TrtxError(f"Cannot disable {name!r}: there is no such op type.{did_you_mean(name, offered)}")


def one_of(what: str, text: str, options: Iterable[str]) -> str:
    """The option that a user means, whatever the case of the letters."""
    if (word := str(text).strip().lower()) not in options:
        raise TrtxError(f"Unknown {what} {text!r}. Choose from: {', '.join(options)}.")
    return word


def parse_bytes(size: int | str, setting: str) -> int:
    """A size given in bytes, or as text such as "32MiB"."""
    match = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*([a-z]*)\s*", str(size).lower())
    if not match or match[2] not in _UNITS:
        raise TrtxError(f'Cannot read the size {size!r} of {setting}. Give bytes, or text such as "32MiB" or "1GiB".')
    return min(int(float(match[1]) * _UNITS[match[2]]), 1 << 62)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(sorted(set(names or ())))


def given_profiles(graph: Graph, shapes: Any) -> list[Profile]:
    """`shapes` maps some inputs to a shape, a range or a list of ranges, or is a list of such mappings."""
    tables = shapes if isinstance(shapes, np.ndarray) else shapes or [{}]
    if isinstance(tables, Mapping):
        lists = {name: _ranges(name, given) for name, given in tables.items()}
        count = max(map(len, lists.values()))
        if any(len(ranges) not in (1, count) for ranges in lists.values()):
            raise TrtxError(
                "Inputs that have several shape ranges must have equally many: the first ranges of all inputs form "
                "the first profile, and so on."
            )
        tables = [{name: ranges[index % len(ranges)] for name, ranges in lists.items()} for index in range(count)]
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        raise TrtxError(f"shapes must map input names to shapes or (min, opt, max) ranges, not be {shapes!r}.")
    return [_profile(graph, table) for table in tables]


def _ranges(name: str, given: Any) -> list[Range]:
    def shape(sizes: Any) -> Shape:
        return tuple(map(operator.index, sizes))

    def depth(value: Any) -> int:
        if isinstance(value, np.ndarray):
            return value.ndim
        return 1 + max(map(depth, value), default=0) if isinstance(value, list | tuple) else 0

    try:
        if depth(given) <= 1:
            return [Range(*[shape(given)] * 3)]
        return [Range(*map(shape, one)) for one in ([given] if depth(given) == 2 else given)]
    except TypeError:
        raise TrtxError(f"Input {name!r} needs a shape or three (min, opt, max), not {given!r}.") from None


def _profile(graph: Graph, table: Mapping[str, Any]) -> Profile:
    profile = {}
    for name, given in table.items():
        if name not in graph.inputs:
            raise TrtxError(f"The model has no input {name!r}. Its inputs: {', '.join(graph.inputs) or 'none'}.")
        range_, *more = _ranges(name, given)
        if more:
            raise TrtxError(f"In a list of profiles, each gives input {name!r} one range, not {len(more) + 1}.")
        profile[name], type_ = range_, graph.inputs[name]
        # Only the rank is held to the model: the sizes that models declare are often narrower than those they take.
        if any(len(shape) != type_.ndim for shape in range_):
            raise TrtxError(f"Input {name!r} is {type_}, so its shapes need {type_.ndim} sizes. Got {range_}.")
        if not all(0 <= low <= best <= high < 1 << 31 for low, best, high in zip(*range_, strict=True)):
            shown = ":".join(map(show_shape, range_))
            raise TrtxError(f"The sizes of input {name!r} must satisfy 0 <= min <= opt <= max < 2^31. Got {shown}.")
    return profile


def _completed(graph: Graph, given: Profile) -> Profile:
    if unsized := unsized_inputs(graph, given):
        raise TrtxError(no_range(graph, unsized))
    return _profile(graph, {name: given.get(name, type_.shape) for name, type_ in graph.inputs.items()})


def unsized_inputs(graph: Graph, sized: Collection[str]) -> list[str]:
    return [name for name, type_ in graph.inputs.items() if name not in sized and -1 in type_.shape]


def no_range(graph: Graph, names: Collection[str]) -> str:
    """The message that these dynamic inputs need sizes."""
    described = ", ".join(f"{name} is {graph.inputs[name]}" for name in names)
    examples = {name: _example(graph.inputs[name].shape) for name in names}
    flags = " ".join(f"--shape {name}={show_shape(shape)}" for name, shape in examples.items())
    return (
        f"A dynamic input has no shape range: {described}. Add sizes such as {flags} (or NAME=MIN:OPT:MAX for a "
        f"range) or --data inputs.npz; in Python, shapes={examples}."
    )


def _example(shape: Shape) -> Shape:
    return tuple(size if size >= 0 else 640 if axis else 1 for axis, size in enumerate(shape))
