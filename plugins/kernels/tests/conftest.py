"""Runs the kernels' real launches on the CPU, through cuda_on_cpu.h."""

import ctypes
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from trtx import Op, TensorType, TrtxError, UpTo
from trtx.ext import Buffer, KernelCall, Scratch, accepted, evaluate, installed, is_float

SHIM = Path(__file__).with_name("cuda_on_cpu.h")
POISON, MARGIN, SHARED_BYTES = 0xFB, 256, 64 << 10
ENTRY = """
thread_local Pack<unsigned char, 16> dynamic_shared[{shared} / 16];
extern "C" void* shared_memory() {{ return dynamic_shared; }}
extern "C" const char* launch(const dim3* sizes, void** arguments, const int* bytes, int count) {{
    return cpu::launch(&{function}, sizes, arguments, bytes, count);
}}
"""


class Memory:
    """Poisoned bytes between two margins that must stay so."""

    def __init__(self, nbytes, content=None):
        self._all = np.full(nbytes + 3 * MARGIN, POISON, np.uint8)
        self._start = MARGIN + -self._all.ctypes.data % MARGIN
        self.bytes = self._all[self._start : self._start + nbytes]
        self.address = np.uint64(self._all.ctypes.data + self._start)
        if content is not None:
            self.bytes[:] = np.frombuffer(content.tobytes(), np.uint8)

    def check_margins(self):
        assert (self._all[: self._start] == POISON).all(), "a write before a buffer"
        assert (self._all[self._start + self.bytes.size :] == POISON).all(), "a write past a buffer"


class Problem:
    """One op on given arrays. `outputs` maps each slot to its type, or to a list of them."""

    def __init__(self, op_type, inputs, outputs, **attrs):
        listed = {slot: types if isinstance(types, list) else [types] for slot, types in outputs.items()}
        names = {slot: [f"{slot}{i or ''}" for i in range(len(types))] for slot, types in listed.items()}
        given = {slot: arrays if isinstance(arrays, list) else [arrays] for slot, arrays in inputs.items()}
        reads = {slot: {f"{slot}:{i}": array for i, array in enumerate(arrays)} for slot, arrays in given.items()}
        self.op = Op(op_type, {slot: list(arrays) for slot, arrays in reads.items()}, names, attrs)
        self.inputs = {name: array for arrays in reads.values() for name, array in arrays.items()}
        self.converter, self.kernel = installed().converters[op_type], installed().kernels[op_type]
        self.types = installed().kernel_types(self.op, self._type)
        self.outputs = {
            slot: [
                Buffer(name, np.dtype(dtype), self.types[name].shape)
                for name, dtype in zip(names[slot], types, strict=True)
            ]
            for slot, types in listed.items()
        }
        self.count, self.status = Scratch(256), Scratch(4)
        has_status = self.kernel.checks and self.kernel.checked_slot in (None, *inputs)
        call = KernelCall(self.outputs, self.count, 132, self.status if has_status else None)
        self.launches = [launch for launch in self._call(self.kernel.launches, self._buffer, call) if all(launch.grid)]

    def _type(self, name):
        return TensorType(self.inputs[name].dtype, self.inputs[name].shape)

    def _buffer(self, name):
        return Buffer(name, self.inputs[name].dtype, self.inputs[name].shape)

    def _call(self, function, lookup, *first):
        schema = self.converter.schema
        return function(*first, *schema.arguments(self.op, lookup), **accepted(function, schema.attributes(self.op)))

    def expected(self):
        """The reference's results in fp32, rounded to the wanted types."""
        wide = {name: x.astype(np.float32) if is_float(x.dtype) else x for name, x in self.inputs.items()}
        results = evaluate(self.converter, self.op, wide.__getitem__)
        return {out.name: results[out.name].astype(out.dtype) for slot in self.outputs.values() for out in slot}


class Emulator:
    def __init__(self, folder):
        self._folder, self._libraries = folder, {}

    def __call__(self, problem):
        """The outputs by name. The launches run twice, as a replay meets the last run's scratch."""
        outputs = [out for slot in problem.outputs.values() for out in slot]
        memory = {name: Memory(array.nbytes, array) for name, array in problem.inputs.items()}
        memory |= {out.name: Memory(math.prod(out.shape) * out.dtype.itemsize) for out in outputs}
        memory[problem.status] = Memory(4, np.int32(0))
        runs = []
        for _ in range(2):
            for out in outputs:
                memory[out.name].bytes[:] = POISON
            for launch in problem.launches:
                self._launch(problem.kernel.source, launch, memory)
            runs.append([memory[out.name].bytes.tobytes() for out in outputs])
        assert runs[0] == runs[1], "a second run gives another result"
        for block in memory.values():
            block.check_margins()
        if failed := memory[problem.status].bytes.view(np.int32).item():
            raise TrtxError(problem.kernel.checks[failed - 1])
        counts, results = memory.setdefault(problem.count, Memory(256, np.zeros(64, np.int32))).bytes.view(np.int32), {}
        for out in outputs:
            shape = [counts[size.count] if isinstance(size, UpTo) else size for size in out.shape]
            if any(size > room for size, room in zip(shape, out.shape, strict=True)):
                raise TrtxError(f"it needs room for {[int(size) for size in shape]}")
            assert min(shape, default=0) >= 0
            results[out.name] = memory[out.name].bytes.view(out.dtype)[: math.prod(shape)].reshape(shape)
        for slot, value in problem.kernel.if_empty.items():
            if not len(results[slot]):
                results[slot] = value
        return results

    def _launch(self, source, launch, memory):
        def value(argument):
            if isinstance(argument, Buffer):
                return memory[argument.name].address
            if isinstance(argument, Scratch):
                return memory.setdefault(argument, Memory(argument.nbytes)).address
            if isinstance(argument, np.ndarray):
                return memory.setdefault(id(argument), Memory(argument.nbytes, argument)).address
            return np.uint64(0) if argument is None else argument

        library = self._library(source, launch.function)
        values = [np.array(value(argument)) for argument in launch.args]
        sizes = np.array([[*sizes, 1, 1][:3] for sizes in (launch.grid, launch.block)], np.uint32)
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        nbytes = np.array([value.nbytes for value in values], np.int32)
        shared = np.ctypeslib.as_array(library.shared_memory(), [SHARED_BYTES])
        shared[:] = POISON
        assert library.launch(sizes.ctypes, addresses.ctypes, nbytes.ctypes, len(values)) is None
        assert (shared[launch.shared :] == POISON).all(), "a write past the shared memory"

    def _library(self, source, function):
        if (source, function) not in self._libraries:
            path = self._folder / f"{len(self._libraries)}.so"
            flags = "-std=c++17 -Og -shared -fPIC -fno-gnu-unique -Wl,-Bsymbolic -U_FORTIFY_SOURCE -fcf-protection=none"
            flags += " -ffp-contract=off -fno-strict-aliasing -fno-extern-tls-init -fsanitize=alignment"
            text = source + ENTRY.format(function=function, shared=SHARED_BYTES)
            command = ["g++", *flags.split(), "-include", SHIM, "-x", "c++", "-", "-o", path]
            subprocess.run(command, input=text, text=True, check=True)
            library = self._libraries[source, function] = ctypes.CDLL(str(path))
            library.launch.restype, library.shared_memory.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint8)
        return self._libraries[source, function]


@pytest.fixture(scope="session")
def problem():
    return Problem


@pytest.fixture(scope="session")
def emulate(tmp_path_factory):
    if (
        not shutil.which("g++")
        or subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=b"_Float16 x;", check=False).returncode
    ):
        pytest.skip("needs a g++ that has _Float16 to run kernels on the CPU")
    return Emulator(tmp_path_factory.mktemp("kernels"))
