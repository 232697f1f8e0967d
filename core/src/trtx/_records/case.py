"""The case format. The descriptions here also go into its JSON Schema."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, PrivateAttr, StrictInt, model_validator

from trtx._errors import TrtxError
from trtx._ir.graph import Op


def parse_shape(text: str) -> tuple[int, ...]:
    """A shape as people type it: `1x3x640x640`, `1X3X640X640`, `1,3,640,640`, `[1, 3]`, or `scalar`."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    if inner.lower() in ("", "scalar"):
        return ()
    sizes = re.split(r"\s*[x,*\u00d7]\s*|\s+", inner.lower())
    if not all(re.fullmatch(r"-1|\d{1,18}", size) for size in sizes):
        raise TrtxError(f"Cannot read the shape {text!r}. Write it like 1x3x640x640.")
    return tuple(map(int, sizes))


def _sizes(value: Any) -> Any:
    return parse_shape(value) if isinstance(value, str) else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Word, _Listed = BeforeValidator(_word), BeforeValidator(_listed)
Count = Annotated[StrictInt, Field(ge=0)]
Bound = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
Shape = Annotated[
    tuple[Annotated[StrictInt, Field(ge=0, lt=1 << 31)], ...], Field(max_length=32), BeforeValidator(_sizes)
]
Pattern = Annotated[
    tuple[Annotated[StrictInt, Field(ge=-1, lt=1 << 31)], ...], Field(max_length=32), BeforeValidator(_sizes)
]
Names = Annotated[tuple[str, ...], _Listed]
Precision = Annotated[Literal["fp32", "tf32", "fp16", "bf16"], _Word]
ShapeMode = Annotated[Literal["static", "dynamic"], _Word]
TypeName = Annotated[
    Literal[
        "float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64"
    ],
    _Word,
]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Weight(Table):
    """A constant tensor. Its values come from one of `range`, `value` and `file`."""

    shape: Pattern | None = None
    """Its sizes. In an input, -1 is dynamic."""
    dtype: TypeName | None = None
    """By default float32, or the type in the model or the file."""
    range: tuple[JsonValue, JsonValue] | None = None
    """Seeded uniform values, without the upper bound. By default [-4, 4]."""
    value: JsonValue = None
    """A scalar, or all elements in a flat or nested list."""
    file: str | None = None
    """A .npy file."""

    @property
    def sources(self) -> list[str]:
        return [key for key in ("range", "value", "file") if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _one_source(self) -> "Weight":
        if len(self.sources) > 1:
            raise ValueError(f"give only one of {' and '.join(self.sources)}")
        if self.range:
            low, high = self.range
            if not (isinstance(low, int | float) and isinstance(high, int | float) and -1e300 < low < high < 1e300):
                raise ValueError(f"range needs two finite numbers, the first below the second, not {list(self.range)}")
        return self


class Input(Weight):
    """An input tensor. Its values come from the case's `data`, or from one of `range`, `value` and `file`."""

    min: Shape | None = None
    """The smallest shape of the range."""
    opt: Shape | None = None
    """The shape to tune for. By default `max`."""
    max: Shape | None = None
    """The largest shape of the range."""
    run: Annotated[tuple[Shape, ...], Field(min_length=1)] | None = None
    """The shapes to run, in step with the other inputs'. By default min, opt and max."""

    @property
    def corners(self) -> tuple[tuple[int, ...], ...]:
        """min, opt and max, or nothing."""
        if self.min is None or self.max is None:
            return ()
        return self.min, self.max if self.opt is None else self.opt, self.max

    @model_validator(mode="after")
    def _shapes_agree(self) -> "Input":
        if not self.corners and (self.min, self.opt, self.max) != (None, None, None):
            raise ValueError("a shape range needs both min and max")
        shapes = [*self.corners, *(self.run or ())]
        for shape in shapes:
            pattern = (-1,) * len(shapes[0]) if self.shape is None else self.shape
            if not fits(shape, pattern):
                raise ValueError(f"the shape {list(shape)} does not fit {list(pattern)}")
        if not all(low <= best <= high for low, best, high in zip(*self.corners, strict=True)):
            raise ValueError(f"sizes must satisfy min <= opt <= max, but they are {[list(c) for c in self.corners]}")
        return self


def fits(shape: tuple[int, ...], pattern: tuple[int, ...]) -> bool:
    return len(shape) == len(pattern) and all(fixed in (-1, size) for size, fixed in zip(shape, pattern, strict=True))


class CaseOp(Table):
    """One op, with Paddle's classic names."""

    type: str
    """The op type."""
    inputs: dict[str, Names] = {}
    """Each slot's tensor, or list of tensors."""
    outputs: Annotated[dict[str, Names], Field(min_length=1)]
    """Each slot's tensor, or list of tensors."""
    attrs: dict[str, JsonValue] = {}
    """The attributes that differ from their defaults."""
    regions: dict[str, "CaseRegion"] = {}
    """By name, the regions of an op such as `while` or `if`."""


class CaseRegion(Table):
    """Ops inside an op. They may read outer tensors."""

    parameters: Names = ()
    """The tensors that the op gives it."""
    ops: tuple[CaseOp, ...] = ()
    """Its ops."""
    results: Annotated[Names, Field(min_length=1)]
    """The tensors that it gives the op."""


def op_table(op: Op) -> dict[str, Any]:
    """The op as a case file holds it."""
    regions = {
        name: {"parameters": one.parameters, "ops": list(map(op_table, one.graph.ops)), "results": one.results}
        for name, one in op.regions.items()
    }
    attrs = {name: _plain(value) for name, value in op.attrs.items() if value is not None}
    table = {"type": op.type, "inputs": op.inputs, "outputs": op.outputs, "attrs": attrs}
    return {**table, "regions": regions} if regions else table


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


class Tolerance(Table):
    """Either `atol` and `rtol`, or `rel_l2`."""

    atol: Bound | None = None
    """Each element may be off by atol + rtol * |right value|."""
    rtol: Bound | None = None
    """Each element may be off by atol + rtol * |right value|."""
    rel_l2: Bound | None = None
    """The norm of the error over the norm of the right values."""

    @model_validator(mode="after")
    def _one_kind(self) -> "Tolerance":
        if self.rel_l2 is not None and (self.atol, self.rtol) != (None, None):
            raise ValueError("give either atol and rtol, or rel_l2")
        return self


class Expect(Table):
    """What must hold besides agreement with the reference."""

    engines: Count | None = None
    """The number of TensorRT engines."""
    kernels: Count | None = None
    """The number of CUDA kernels."""
    fallback_ops: Count | None = None
    """The number of ops on the host. By default 0 in a case with `ops`."""
    outputs: dict[str, JsonValue] = {}
    """Right values by tensor name, flat."""
    error: Annotated[str, Field(min_length=1)] | None = None
    """Text in the message with which building or running must fail."""


@dataclass(frozen=True)
class Origin:
    """Where a case comes from. Its paths are relative to `folder`, and `variant` names its matrix combination."""

    file: Path | None = None
    folder: Path = Path()
    variant: str = ""
    shipped: bool = False

    def locate(self, text: str) -> Path:
        if "\0" in text:
            raise TrtxError(f"{text!r} is not a path.")
        return self.folder / os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on a name such as ~x.npz


class Case(Table):
    """A graph, its inputs, and what is expected of it. It takes the keys of a `[[case]]` table.

    This is one combination of a matrix: `trtx.ext.make_cases` expands a table that has one.
    """

    name: str = "case"
    """For reports and -k."""
    tags: Names = ()
    """For reports, -k and pytest's markers."""
    ops: tuple[CaseOp, ...] = ()
    """The graph."""
    model: str | None = None
    """Instead of `ops`: a model's folder or file. Paths are relative to the case file."""
    outputs: Annotated[Names, Field(min_length=1)] | None = None
    """The tensors to compare. By default those that no op reads, or the model's."""
    data: str | None = None
    """A .npz file of inputs by name. It gives the shapes to run."""
    golden: str | None = None
    """A .npz file of right outputs by name."""
    inputs: dict[str, Input] = {}
    """The inputs by name."""
    weights: dict[str, Weight] = {}
    """The constants by name."""
    shapes: Annotated[tuple[ShapeMode, ...], Field(min_length=1), _Listed] | None = None
    """static: an engine for each shape run. dynamic: one for the range. By default static, and both with a range."""
    precisions: Annotated[tuple[Precision, ...], Field(min_length=1), _Listed] | None = None
    """By default fp32 and fp16."""
    serialize: bool = False
    """Also save, reload and compare again."""
    kernels: Annotated[Literal["auto", "never", "always"], _Word] = "auto"
    """Whether an op that has both runs as its CUDA kernel or as layers."""
    min_subgraph_size: Count = 1
    """A group of fewer ops than this falls back to the host."""
    disable_ops: Names = ()
    """Op types that fall back to the host."""
    keep_fp32: Names = ()
    """Op types, or names of ops' outputs, that compute in fp32 whatever the precision."""
    workspace: Count | str | None = None
    """TensorRT's limit on scratch memory: bytes, or text such as "32MiB"."""
    tolerance: dict[Precision, Tolerance] = {}
    """By precision."""
    expect: Expect = Expect()
    """What must hold besides agreement with the reference."""

    _origin: Origin = PrivateAttr(Origin())

    @model_validator(mode="after")
    def _one_graph(self) -> "Case":
        if bool(self.ops) == (self.model is not None):
            raise ValueError("give either ops or model")
        return self

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def label(self) -> str:
        """The name, with the matrix combination."""
        return f"{self.name}[{self.origin.variant}]" if self.origin.variant else self.name

    def located(self, origin: Origin) -> "Case":
        copy = self.model_copy()
        copy._origin = origin
        return copy
