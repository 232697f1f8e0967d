"""Reads Paddle 3's JSON format."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx import Op, TensorType, TrtxError
from trtx.ext import Registry
from trtx.tooling import check_limit
from trtx_paddle._files import Damage
from trtx_paddle._program import (
    ARRAY,
    DTYPES,
    UNSUPPORTED_TYPES,
    VAR_TYPES,
    Block,
    Program,
    Write,
    declared,
    malformed,
    placeholder,
    rename,
    unsupported_type,
    warn_of_state,
)
from trtx_paddle._spellings import Operand, Spellings, made_up_positions
from trtx_paddle._spellings.releases import NEWEST, NEWEST_PADDLE

_ELEMENTS = {
    "t_bool": 0, "t_i16": 1, "t_i32": 2, "t_i64": 3, "t_f16": 4, "t_f32": 5, "t_f64": 6, "t_ui8": 20, "t_i8": 21,
    "t_bf16": 22, "t_c64": 23, "t_c128": 24,
}  # fmt: skip
_UNSUPPORTED_ELEMENTS = {"t_f8e4m3fn": UNSUPPORTED_TYPES[32], "t_f8e5m2": UNSUPPORTED_TYPES[33]}
_CONTAINERS = {
    "t_selected_rows": "selected rows", "t_dense_tensor_array": "tensor array",
    "t_sparse_coo_tensor": "sparse COO tensor", "t_sparse_csr_tensor": "sparse CSR tensor",
}  # fmt: skip
_BYTES_PER_READ = 64
# An op whose name ends in "_" overwrites its first operand. These overwrite another, or only state for training.
_OVERWRITES = {
    "assign_out_": 1,
    "where_": 1,
    "array_pop": 0,
    **dict.fromkeys(("batch_norm_", "sync_batch_norm_", "rnn_", "share_data_", "quantize_linear_")),
    **dict.fromkeys(("dequantize_linear_", "fake_quantize_dequantize_moving_average_abs_max_")),
    "moving_average_abs_max_scale_": None,
}


class _UnsupportedTypeError(Exception):
    """Holds the name of a type that Paddle has and trtx lacks."""


@dataclass(eq=False)
class _Value:
    """One tensor or a vector of them. An op in place gives its operand's object, so both see the result."""

    names: tuple[str, ...]
    is_vector: bool = False


def read_json(data: bytes, label: str, registry: Registry) -> Program:
    check_limit("nesting", _depth(data), label)
    with malformed(label):
        try:
            document = json.loads(data)
        except json.JSONDecodeError as error:
            where = f"at line {error.lineno}, column {error.colno}" if data.strip() else "since it is empty"
            raise Damage(f"it is cut short, or is not JSON, {where}") from error
        if not isinstance(document, dict) or "program" not in document:
            raise TrtxError(f"{label} is JSON, but not a Paddle model. Give the file that paddle.jit.save wrote.")
        version = _version(document, label)
        nodes = document["program"]["regions"][0]["blocks"][0]["ops"]
        check_limit("ops", len(nodes), label)
    reader = _Reader(Program(label, is_json=True), Spellings(registry, version))
    with malformed(label):
        reader.read_all(nodes)
        reader.name_outputs()
    reader.program.require_outputs()
    return reader.program


def _version(document: Mapping[str, Any], label: str) -> int:
    version = document.get("base_code", {}).get("version", 0)
    if type(version) is not int or version < 0:
        raise Damage(f"its base_code.version is {version!r}")
    if version > NEWEST:
        raise TrtxError(
            f"{label} has version {version} of Paddle's JSON format, and trtx knows those up to {NEWEST}, which "
            f"Paddle {NEWEST_PADDLE} writes. A newer one can change what ops mean. Upgrade trtx, or export the model "
            f"with Paddle {NEWEST_PADDLE}."
        )
    return version or NEWEST  # development builds write 0


def _depth(data: bytes) -> int:
    outside_strings = b"".join(re.sub(rb"\\.", b"", data).split(b'"')[::2])
    brackets = np.frombuffer(re.sub(rb"[^][{}]+", b"", outside_strings), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


class _Reader:
    def __init__(self, program: Program, spellings: Spellings) -> None:
        self.program, self.spellings = program, spellings
        self.values: dict[int, _Value] = {0: _Value(())}  # 0 is an optional operand left out
        self.reads = self.holders = 0
        self.fetches: list[tuple[int, str, _Value]] = []
        self.overwritten: dict[_Value, str] = {}
        """In the current block, with the name that each had before."""

    def read_all(self, nodes: Iterable[Any]) -> None:
        label = self.program.label
        for index, node in enumerate(nodes):
            with malformed(f"{label}, at op {index} ({node['#']!r}),"):
                try:
                    self.read(node)
                except _UnsupportedTypeError as error:
                    raise unsupported_type(label, f"a value, at op {index} ({node['#']!r}),", str(error)) from None

    def read(self, node: Any) -> None:
        kind = _plain(_text(node["#"]))
        if kind == "p":
            saved = node.get("OA", [True])[0]  # an rnn's dropout state is a parameter that is not
            self._declare(self.program.weights if saved else {}, node["A"][3], node["O"])
            return
        attrs, results = _attributes(node.get("A", ())), node.get("O", ())
        operands = [self._operand(operand["%"], kind) for operand in node.get("I", ())]
        if kind in ("parameter", "data", "feed"):
            saved = _attributes(node.get("OA", ())).get("persistable", [kind == "parameter"])[0]
            name, unsaved = (
                (attrs["parameter_name"], {}) if kind == "parameter" else (attrs["name"], self.program.inputs)
            )
            self._declare(self.program.weights if saved else unsaved, name, results[0])
        elif kind == "fetch":
            self.fetches.append((attrs.get("col", len(self.fetches)), _text(attrs["name"]), operands[0]))
            for result in results:
                self._define(result, operands[0])
        elif node["#"] == "0.combine":
            self._define(results[0], _Value(tuple(_single(operand) for operand in operands), is_vector=True))
        elif node["#"] == "0.split":
            for result, name in zip(results, operands[0].names, strict=True):
                self._define(result, _Value((name,)))
        elif node["#"] == "0.slice":
            self._define(results[0], _Value((operands[0].names[attrs["index"]],)))
        elif kind == "while":
            self._loop(node["regions"][0], operands, results)
        elif kind == "if":
            self._branch(node["regions"], operands[0], results)
        elif node.get("regions"):
            self._add(kind, operands, results, {**attrs, **self._own_regions(kind, node["regions"])})
        elif kind == "full" and not attrs["shape"] and (type_ := _tensor_type(results[0]["TT"])) and type_.ndim:
            self._define(results[0], value := self._result(kind, results[0]))  # a variable that is first set later
            self.program.ops.append(placeholder(_single(value), type_))
        else:
            self._add(kind, operands, results, attrs)

    def _loop(self, region: Any, operands: Sequence[_Value], results: Sequence[Any]) -> None:
        """An outer tensor that the body writes into is state too."""
        body, written = self._block(region)
        before = [_single(value) for value in written]
        body = Block.of([*body.parameters, *before], body.ops, [*body.results, *written.values()], body.writes)
        inputs = {"Condition": operands[0].names, "X": [*map(_single, operands[1:]), *before]}
        self._add_holder("while", inputs, {"body": body}, results, list(written))

    def _branch(self, regions: Sequence[Any], condition: _Value, results: Sequence[Any]) -> None:
        sides = dict(zip(("then", "otherwise"), map(self._block, regions), strict=True))
        written = list({value: None for _, own in sides.values() for value in own})
        blocks = {
            name: Block.of(
                (), side.ops, [*side.results, *(own.get(one) or _single(one) for one in written)], side.writes
            )
            for name, (side, own) in sides.items()
        }
        self._add_holder("if", {"Cond": condition.names}, blocks, results, written)

    def _own_regions(self, kind: str, regions: Sequence[Any]) -> dict[str, Block]:
        """Those of another package's op, under the names that its converter gives them."""
        blocks = [self._block(region) for region in regions]
        if any(written for _, written in blocks):
            raise TrtxError(f"{self.program.label} has the op {kind!r}, whose region writes into an outer tensor.")
        names = [*self.spellings.regions(kind), *(f"region{index}" for index in range(len(blocks)))]
        return {name: block for name, (block, _) in zip(names, blocks, strict=False)}

    def _block(self, region: Any) -> tuple[Block, dict[_Value, str]]:
        """Also the outer values that it writes into, with the names that they have at its end."""
        program, block = self.program, next(iter(region["blocks"]), {"ops": ()})
        outer = program.ops, program.writes, self.overwritten
        program.ops, program.writes, self.overwritten = [], {}, {}
        parameters = []
        for described in ({"%": one["#"], "TT": one["TT"]} for one in block.get("args", ())):
            self._define(described, value := self._result("state", described))
            parameters.append(_single(value))
        self.read_all(node for node in block["ops"] if _plain(node["#"]) != "yield")
        yielded = (one["%"] for node in block["ops"] if _plain(node["#"]) == "yield" for one in node.get("I", ()))
        results = [_single(self._operand(number, "yield")) for number in yielded]
        own = {*parameters, *(name for op in program.ops for name in op.writes)}
        written = {value: _single(value) for value, before in self.overwritten.items() if before not in own}
        for value in written:
            value.names = (self.overwritten[value],)
        made = Block.of(parameters, program.ops, results, program.writes)
        program.ops, program.writes, self.overwritten = outer
        return made, written

    def _add_holder(
        self, kind: str, inputs: Any, blocks: Mapping[str, Block], results: Sequence[Any], written: Sequence[_Value]
    ) -> None:
        """An op with blocks. Its last results are what those have `written` into outer values."""
        program, outputs, self.holders = self.program, [], self.holders + 1
        for result in results:
            self._define(result, value := self._result(kind, result))
            outputs.append(_single(value))
        final = {value: f"{kind}{self.holders}.{index}" for index, value in enumerate(written)}
        program.ops.append(Op(kind, inputs, {"Out": [*outputs, *final.values()]}, blocks))
        for value, name in final.items():
            if type_ := program.types.get(_single(value)):
                program.types[name] = program.types[f"{name}.kept"] = type_
            program.ops.append(Op("assign", {"X": name}, {"Out": f"{name}.kept"}))
            self._overwrite(value, (f"{name}.kept",))

    def name_outputs(self) -> None:
        """Give each fetched tensor the name of its fetch, as Paddle's predictor does."""
        program, renamed = self.program, dict[str, str]()
        for _, output, value in sorted(self.fetches, key=lambda fetch: fetch[0]):
            name = _single(value)
            program.outputs.append(output)
            if name == output:
                continue
            if output in program.types:
                raise Damage(f"the output {output!r} has the name of another tensor")
            if name in renamed or name in program.inputs or name in program.weights:
                program.ops.append(Op("assign", {"X": name}, {"Out": output}))
            else:
                renamed[name] = output
            if name in program.types:
                program.types[output] = program.types[name]
        program.ops = [rename(op, renamed, renamed) for op in program.ops]
        writes = (Write(renamed.get(old, old), renamed.get(new, new)) for old, new, _ in program.writes.values())
        program.writes = {write.result: write for write in writes}

    def _operand(self, number: int, kind: str) -> _Value:
        if number not in self.values:
            raise TrtxError(
                f"{self.program.label} is damaged: {kind!r} reads the undefined tensor %{number}, which is missing, "
                "comes later or is on a cycle. Copy or export the model again."
            )
        return self.values[number]

    def _define(self, result: Any, value: _Value) -> None:
        if result["%"] in self.values and result["%"] != 0:
            raise Damage(f"the tensor %{result['%']} is defined twice")
        if result["%"] != 0:
            self.values[result["%"]] = value

    def _declare(self, table: dict[str, TensorType], name: str, result: Any) -> None:
        if container := _CONTAINERS.get(_plain(result["TT"]["#"])):
            raise unsupported_type(self.program.label, f"the input or weight {name!r}", container)
        type_ = _tensor_type(result["TT"])
        if type_ is None:
            raise TrtxError(f"{self.program.label} has the input or weight {name!r}, which is not a tensor of numbers.")
        table[_text(name)] = self.program.types[name] = type_
        self._define(result, _Value((name,)))

    def _add(self, kind: str, operands: list[_Value], results: Iterable[Any], attrs: dict[str, Any]) -> None:
        self.reads += sum(len(operand.names) for operand in operands)  # one vector can be read many times
        check_limit("graph_bytes", self.reads * _BYTES_PER_READ, f"{self.program.label}, with its vectors written out,")
        made = [(result, self._result(kind.rstrip("_"), result)) for result in results]
        given = [Operand(operand.names, operand.is_vector) for operand in operands]
        self.program.ops.append(self.spellings.translate(kind, given, [value.names for _, value in made], attrs))
        if not self.spellings.knows(kind):
            vectors = ([value.is_vector for value in side] for side in (operands, [value for _, value in made]))
            self.program.positions.setdefault(self.program.ops[-1].type, made_up_positions(*vectors))
        position = _OVERWRITES.get(kind, 0 if kind.endswith("_") else None)
        if position is not None and made and operands and operands[position].names:
            self._overwrite(operands[position], made[0][1].names)
            made[0] = made[0][0], operands[position]
        for result, value in made:
            self._define(result, value)

    def _overwrite(self, target: _Value, names: tuple[str, ...]) -> None:
        before = target.names[0]
        if before in self.program.weights:
            warn_of_state(self.program.label, before)
        if names and self.program.types.get(before) != ARRAY:
            self.program.writes[names[0]] = Write(before, names[0])
        self.overwritten.setdefault(target, before)
        target.names = names

    def _result(self, kind: str, result: Any) -> _Value:
        name, described = f"{kind}.{result['%']}", result.get("TT") or {"#": "NULL"}
        is_vector = _plain(described["#"]) == "t_vec"
        parts = (
            {f"{name}.{index}": part for index, part in enumerate(described["D"])} if is_vector else {name: described}
        )
        if result["%"] == 0 or _plain(described["#"]) == "NULL":
            parts = {}
        for part_name, part in parts.items():
            if part_name in self.program.types:
                raise Damage(f"the tensor {part_name!r} is defined twice")
            if type_ := _tensor_type(part):
                self.program.types[part_name] = type_
        return _Value(tuple(parts), is_vector)


def _plain(name: str) -> str:
    """Without the dialect's prefix."""
    return name.split(".", 1)[-1]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise Damage(f"{value!r} is not a name")
    return value.encode().decode()  # JSON can spell lone surrogates, which no output could show


def _single(value: _Value) -> str:
    if len(value.names) != 1:
        raise Damage(f"{len(value.names)} tensors stand where one is expected")
    return value.names[0]


def _tensor_type(described: Mapping[str, Any]) -> TensorType | None:
    if _plain(described["#"]) == "t_dense_tensor_array":
        return ARRAY
    if _plain(described["#"]) != "t_dtensor":
        return None
    if (element := _plain(described["D"][0]["#"])) in _UNSUPPORTED_ELEMENTS:
        raise _UnsupportedTypeError(_UNSUPPORTED_ELEMENTS[element])
    return declared(DTYPES[_ELEMENTS[element]], described["D"][1]) if element in _ELEMENTS else None


def _attributes(listed: Iterable[Any]) -> dict[str, Any]:
    return {_text(attr["N"]): _attribute(attr["AT"]) for attr in listed}


def _attribute(attr: Any) -> object:
    kind = _plain(attr["#"])
    if "VD" in attr:  # NaN and the infinities, as text
        return float(attr["VD"])
    value = attr.get("D")
    if kind == "a_array":
        return [_attribute(item) for item in value]
    if kind == "a_dtype":
        if value in (*UNSUPPORTED_TYPES.values(), "pstring"):
            raise _UnsupportedTypeError(value)
        if value not in VAR_TYPES and not value.lower().startswith("undefined"):
            raise Damage(f"it names the unknown type {value!r}")
        return VAR_TYPES.get(value, -1)
    if kind == "a_scalar" and value[0].startswith("complex"):
        raise _UnsupportedTypeError("complex")
    if kind == "a_scalar":
        return value[1]
    return value
