"""A kernel under construction: its arguments, its shared memory, and its stages between barriers."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trtx import Array
from trtx.ext import Value, is_float
from trtx_turns.plans import ALL_THREADS, Plan
from trtx_turns.tensors import Indexing, Indices, Size, Tensor, UnfitError

_CTYPES = {"float32": "float", "float16": "Half", "int32": "int", "int64": "Long", "bool": "bool"}
_ITEMSIZES = {"float": 4, "int": 4, "Long": 8, "bool": 1}
_OPTIMAL = 1
_MAILBOXES = 64  # as in machine.cu
SMALL = 4096
"""Elements that a block reads or computes in about the time of a barrier."""


def ctype_of(dtype: np.dtype[Any]) -> str:
    if not is_float(dtype) and dtype.name not in _CTYPES:
        raise UnfitError(f"it has a tensor of {dtype.name}")
    return "float" if is_float(dtype) else _CTYPES[dtype.name]


def likely(shape: Sequence[Size]) -> int:
    """The number of elements at the optimal shapes."""
    return math.prod(Value(np.dtype(bool), tuple(shape)).at(_OPTIMAL).shape)


class Kernel:
    """`given` are the inputs of the loop's body, whose sizes it can take as arguments.

    Attributes:
        work: About how many terms it adds up.
        checks: The messages of the faults that it can report, beside an overflow.
    """

    def __init__(self, given: Mapping[str, Value]) -> None:
        self._given = given
        self.indexing = Indexing(self._symbol)
        self.work = 0
        self.checks: list[str] = []
        self.weights = bytearray()
        self._constants = bytearray()  # the small ones, which are copied to the start of shared memory at once
        self._symbols: dict[Size, str] = {}
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._stored: list[tuple[str, tuple[Size, ...]]] = []
        self._stages: dict[int, list[str]] = defaultdict(list)
        self._threads_used: dict[int, int] = defaultdict(int)
        self._mail: dict[int, list[str]] = {}  # by level, the counts of the results that the blocks share
        self._innermost: list[str] = []

    def input(self, name: str, value: Value) -> Tensor:
        """A body's own input may hold infinities, as a mask does. In what an engine gave, those are overflows."""
        number = self._argument(name, value)
        element = "fetch(in{}" + " + {})"
        element = f"to_float({element})" if value.dtype == np.float16 else element
        element = (
            f"faults.{'no_nan' if name in self._given else 'finite'}({element})" if is_float(value.dtype) else element
        )
        return self._in_memory(value.shape, ctype_of(value.dtype), lambda flat: element.format(number, flat))

    def constant(self, array: Array) -> Tensor:
        ctype = ctype_of(array.dtype)
        if array.size == 1 and np.isfinite(number := array.item()):
            literal = f"{float(number).hex()}f" if ctype == "float" else f"{int(number)}ll"
            return Tensor(array.shape, ctype, lambda _: f"{ctype}({literal})")
        array = array.astype(np.float32) if ctype == "float" else array
        if array.size > SMALL // 2:
            pointer = self.pointer_to(array, ctype)
            return self._in_memory(array.shape, ctype, lambda flat: f"fetch({pointer} + {flat})")
        start, flat = len(self._constants), self.indexing.flat
        self._constants += array.tobytes() + bytes(-array.nbytes % 16)
        return Tensor(array.shape, ctype, lambda at: f"stored<{ctype}>({start})[{flat(array.shape, at)}]", level=1)

    def size(self, size: Size, value: Value) -> Tensor:
        """A tensor that holds this one size."""
        text = f"{ctype_of(value.dtype)}({self.indexing.count([size])})"
        return Tensor(value.shape, ctype_of(value.dtype), lambda _: text)

    def pointer_to(self, array: Array, ctype: str) -> str:
        self.weights += bytes(-len(self.weights) % 128)
        offset = len(self.weights)
        self.weights += array.tobytes()
        return f"(const {ctype}*)(weights + {offset})"

    def check(self, message: str) -> int:
        self.checks.append(message)
        return len(self.checks) + 1

    def store(self, x: Tensor) -> Tensor:
        """Computed once by each block, if reading it costs anything."""
        return self._copied(x) if x.cost else x

    def reduced(self, fold: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """`fold` is Sum, Max or ArgMax. The axes stay, with the size 1."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        along = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
        pairs = zip(self.indexing.apart(shape, "at"), self.indexing.apart(along, "term"), strict=True)
        self._innermost.clear()
        term = x.at([inner if axis in axes else outer for axis, (outer, inner) in enumerate(pairs)])
        # Lanes that read far apart in global memory would each fetch a sector of their own.
        is_strided = any("term" not in index for index in self._innermost)
        lanes = self._lanes(shape, likely(along), 8 if is_strided else 32)
        share = f"take_terms<{lanes}>(fold, {self.indexing.count(along)}, lane, [&](int term) {{ return {term}; }})"
        return self._reduction(fold, shape, likely(along), lanes, share, x.level)

    def weighted(self, x: Tensor, matrix: Array) -> Tensor:
        """The product of a stored tensor with [outputs, inputs] weights in fp16."""
        outputs, length = matrix.shape
        shape = (*x.shape[:-1], outputs)
        lanes = self._lanes(shape, -(-length // 8), 8, length)
        padded = np.pad(matrix.astype(np.float16), [(0, 0), (0, -length % (8 * lanes))])
        *row, output = self.indexing.apart(shape, "at")
        term = f"[&](int term) {{ return {x.at([*row, 'term'])}; }}"
        share = f"take_weighted<{lanes}, {length}>(fold, {self.pointer_to(padded, 'Halves')}, {output}, lane, {term})"
        return self._reduction("Sum", shape, length, lanes, share, x.level)

    def output(self, name: str, value: Value, x: Tensor) -> None:
        self._storage_type(value)
        element = x.at(self.indexing.apart(x.shape, "at"))
        if is_float(value.dtype):
            element = f"faults.{'narrowed' if value.dtype == np.float16 else 'no_nan'}({element})"
        body = f"[&](int at) {{ out{len(self._outputs)}[at] = {element}; }}"
        self._outputs[name], level = value, max(x.level, 1)
        self.work += likely(x.shape) * (x.cost + 1)
        self._stages[level].append(
            f"for_each_once({self.indexing.count(x.shape)}, {self._first(level, x.shape)}, {body});"
        )

    @property
    def most_shared_bytes(self) -> int:
        shapes = (Value(np.dtype(bool), shape) for _, shape in self._stored)
        profiles = max((size.symbols.profiles for size in self._symbols), default=1)
        counts = (max(math.prod(one.range(profile)[2]) for profile in range(profiles)) for one in shapes)
        return (
            8 * _MAILBOXES
            + len(self._constants)
            + sum(count * _ITEMSIZES[ctype] + 16 for count, (ctype, _) in zip(counts, self._stored, strict=True))
        )

    def plan(self, ops: Sequence[str]) -> Plan:
        def spelled(shape: Sequence[Size]) -> list[int | str]:
            return [size if isinstance(size, int) else self._symbol(size) for size in shape]

        outputs = {name: spelled(value.shape) for name, value in self._outputs.items()}
        stored: list[list[int | str]] = [[len(self._constants)]]
        stored += ([_ITEMSIZES[ctype], *spelled(shape)] for ctype, shape in self._stored)
        inputs = {
            name: [size if isinstance(size, int) else self._symbols.get(size) for size in value.shape]
            for name, value in self._inputs.items()
        }
        return Plan(
            code=self._code(),
            inputs=inputs,
            outputs=outputs,
            sizes=list(self._symbols.values()),
            stored=stored,
            ops=list(ops),
        )

    def _code(self) -> str:
        parameters = [
            *(f"const {self._storage_type(one)}* in{number}" for number, one in enumerate(self._inputs.values())),
            *(f"{self._storage_type(one)}* out{number}" for number, one in enumerate(self._outputs.values())),
            *(f"int {name}" for name in self._symbols.values()),
            "const __grid_constant__ trtx::Plan plan",
        ]
        lines = ["if (blockIdx.x >= BLOCKS) return;", "Faults faults;", f"const int offset0 = {len(self._constants)};"]
        for number, (ctype, shape) in enumerate(self._stored):
            lines.append(f"{ctype}* const t{number} = stored<{ctype}>(offset{number});")
            size = f"rounded({self.indexing.count(shape)} * sizeof({ctype}))"
            lines.append(f"const int offset{number + 1} = offset{number} + {size};")
        opened = (f"open_mailbox({box});" for box in range(len(self._mail)))
        constants = self.pointer_to(np.frombuffer(self._constants, np.uint8), "Halves")
        lines += [
            "await_earlier_launch();",
            f"if (threadIdx.x == THREADS - 1) {{ {' '.join(opened)} if (!blockIdx.x) *status = 0; }}",
            "announce_start();",
            f"copy_constants<{len(self._constants) // 16}>({constants});",
            "trtx::take_turns(plan, status, [&](int turn) {",
            *(f"  {line}" for line in self._turn()),
            "}, [] { meet_all(); });",
        ]
        head = f"KERNEL(int* status, const char* weights, {', '.join(parameters)}) {{"
        return "\n".join([head, *(f"  {line}" for line in lines), "}\n"])

    def _turn(self) -> list[str]:
        expected = (f"expect({box}, 4 * ({' + '.join(counts)}));" for box, counts in enumerate(self._mail.values()))
        read = ["weights", *(f"in{number}" for number in range(len(self._inputs)))]
        lines = [
            f"if (threadIdx.x == THREADS - 1) {{ {' '.join(expected)} }}",
            *(f"{name} = from_now_on({name});" for name in read),
            *self._stages[0],
            "if (!turn) await_start();",
        ]
        for level in range(1, max(self._stages) + 1):
            lines += ["__syncthreads();", *self._stages[level]]
            lines += [f"await_mail({list(self._mail).index(level)}, turn);"] if level in self._mail else []
        return [*lines, "if (faults.number) atomicMax(status, faults.number);"]

    def _symbol(self, size: Size) -> str:
        if size not in self._symbols:
            holder = next((name for name, value in self._given.items() if size in value.shape), None)
            if holder is None or min(Value(np.dtype(bool), (size,)).min_shape) < 1 or not size.bounded:
                raise UnfitError("one of its sizes is not that of an input, or may be 0")
            self._argument(holder, self._given[holder])
            self._symbols[size] = f"n{len(self._symbols)}"
        return self._symbols[size]

    def _argument(self, name: str, value: Value) -> int:
        self._storage_type(value)
        self._inputs.setdefault(name, value)
        return list(self._inputs).index(name)

    def _storage_type(self, value: Value) -> str:
        if value.dtype.name not in _CTYPES:
            raise UnfitError(f"it has a tensor of {value.dtype.name}")
        return _CTYPES[value.dtype.name]

    def _in_memory(self, shape: tuple[Size, ...], ctype: str, element: Callable[[str], str]) -> Tensor:
        """A small one is copied at the start, so that no later stage waits for global memory."""

        def at(indices: Indices) -> str:
            self._innermost += [index for index, size in zip(indices, shape, strict=True) if size != 1][-1:]
            return element(self.indexing.flat(shape, indices))

        self.indexing.count(shape)
        x = Tensor(shape, ctype, at)
        return self._copied(x) if likely(shape) <= SMALL // 2 else x

    def _copied(self, x: Tensor) -> Tensor:
        name, result = self._new(x.ctype, x.shape, x.level)
        body = f"[&](int at) {{ {name}[at] = {x.at(self.indexing.apart(x.shape, 'at'))}; }}"
        self.work += likely(x.shape) * (x.cost + 1) * 8
        self._stages[x.level].append(
            f"for_each({self.indexing.count(x.shape)}, {self._first(x.level, x.shape)}, {body});"
        )
        return result

    def _reduction(self, fold: str, shape: tuple[Size, ...], length: int, lanes: int, share: str, level: int) -> Tensor:
        is_shared = likely(shape) * length > SMALL
        if is_shared:  # no block may be written to before it has started
            self._mail.setdefault(level := max(level, 1), []).append(self.indexing.count(shape))
        if len(self._mail) > _MAILBOXES:
            raise UnfitError("too many large stages follow one another")
        name, result = self._new("int" if fold == "ArgMax" else "float", shape, level)
        first = self._first(level, [-(-likely(shape) // (8 if is_shared else 1)) * lanes])
        self.work += likely(shape) * length
        kind, count = (
            f"{fold}, {lanes}, {list(self._mail).index(level) if is_shared else -1}",
            self.indexing.count(shape),
        )
        self._stages[level].append(
            f"reduce<{kind}>({name}, {count}, {first}, [&]({fold}& fold, int at, int lane) {{ {share}; }});"
        )
        return result

    def _new(self, ctype: str, shape: tuple[Size, ...], level: int) -> tuple[str, Tensor]:
        name = f"t{len(self._stored)}"
        self.indexing.count(shape)
        self._stored.append((ctype, shape))
        return name, Tensor(shape, ctype, lambda at: f"{name}[{self.indexing.flat(shape, at)}]", level + 1)

    def _first(self, level: int, shape: Sequence[Size]) -> int:
        """The thread at which a stage of so many items starts."""
        first = self._threads_used[level]
        self._threads_used[level] += -(-likely(shape) // 32) * 32
        return first

    def _lanes(self, shape: Sequence[Size], steps: int, most: int, length: int = 0) -> int:
        """For each result, as many as leave no thread with two results to work on."""
        threads = ALL_THREADS if likely(shape) * (length or steps) > SMALL else ALL_THREADS // 8
        return 1 << max(min(threads // likely(shape), steps, most), 1).bit_length() - 1
