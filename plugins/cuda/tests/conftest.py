"""The device's own code over a pretended driver and TensorRT runtime, whose engines and kernels are Python functions.

Streams are queues, and work runs only once something waits for it. So a missing wait shows as a wrong value.
"""

import ctypes
import gc
import importlib
import itertools
import mmap
import re
import sys
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from trtx import Op, TensorType, TrtxError, Unsupported, UpTo, converter, hookimpl
from trtx.ext import (
    Address,
    Body,
    BoundFusion,
    BranchStep,
    EngineStep,
    FusedLaunch,
    FusedStep,
    Fuser,
    HostStep,
    Kernel,
    KernelStep,
    Launch,
    LoopStep,
    Program,
    Range,
    Registry,
    Row,
    Status,
    installed,
)

SHAPE_BYTES = 50 << 20
MOST_SHARED = 100_000
LIMIT = 1000
"""A step with checks reports a fault for a value from here on, and an overflow for infinity."""
CHECKS = (SimpleNamespace(message="too large", overflow=False), SimpleNamespace(message="left fp16", overflow=True))


class CudaError(Exception):
    """Like PyCUDA's, it is no RuntimeError."""


class Stream:
    def __init__(self, driver, *, green=False):
        self.handle, self.green = next(driver.handles), green
        self.work, self.queued, self.done = deque(), 0, 0
        self.recording, self.waits = None, 0
        self.driver = driver
        driver.streams[self.handle] = self

    def queue(self, work):
        if self.recording is None:
            self.work.append(work)
            self.queued += 1
        else:
            self.recording.append(work)

    def run(self, until):
        with self.driver.running:
            while self.done < until:
                self.work.popleft()()
                self.done += 1

    def synchronize(self):
        assert self.recording is None
        self.waits += 1
        self.driver.on_wait(self)
        self.run(self.queued)


class Driver:
    """PyCUDA. Its memory is the host's, and starts as garbage. To touch what is not allocated is an error."""

    Error = MemoryError = CudaError
    init = Device = Context = device_attribute = MagicMock()

    def __init__(self):
        self.memory, self.streams, self.handles = {}, {}, itertools.count(100)
        self.running, self.on_wait = threading.RLock(), lambda stream: None
        self.capacity = 1 << 40
        self.streams[1] = Stream(self)
        self.green_is_current = False
        self.calls = Counter()
        self.clock = 0.0
        """In seconds. Only fused kernels take time."""
        self.modules, self.compiled, self.overlaps = [], [], []
        self.conditions, self.on_turn, self.on_query = {}, lambda: None, lambda: None

    def Event(self):
        event = SimpleNamespace(time_since=lambda start: (event.clock - start.clock) * 1e3)
        event.record = lambda stream: stream.queue(lambda: setattr(event, "clock", self.clock))
        return event

    def compile_generated(self, source, capability):
        if source not in GENERATED and source != MOVES:
            raise TrtxError("A generated kernel does not compile")
        self.compiled.append(source)
        return source.encode()

    def Stream(self, flags=0):
        return Stream(self, green=self.green_is_current)

    def synchronize(self):
        """As a neighbour does, or the driver when it frees memory."""
        for stream in list(self.streams.values()):
            stream.run(stream.queued)

    def at(self, address, count, dtype=np.uint8):
        nbytes = count * np.dtype(dtype).itemsize
        for start, block in list(self.memory.items()):
            if start <= address and address + nbytes <= start + block.size:
                return block[address - start :][:nbytes].view(dtype)
        raise AssertionError("this memory is not allocated")

    def mem_get_info(self):
        return self.capacity - sum(block.size for block in list(self.memory.values())), self.capacity

    def mem_alloc(self, nbytes):
        if nbytes > self.mem_get_info()[0]:
            raise CudaError("cuMemAlloc failed")
        room = np.full(nbytes + 512, 0x55, np.uint8)
        block = room[-room.ctypes.data % 512 :][:nbytes]
        self.memory[block.ctypes.data] = block
        return Allocation(self, block.ctypes.data)

    def pagelocked_empty(self, nbytes, dtype):
        shared = np.frombuffer(mmap.mmap(-1, nbytes), dtype)  # as pinned memory is, between forks
        shared.fill(0x55)
        array = shared.view(type("Pinned", (np.ndarray,), {"base": MagicMock()}))
        array.base.free.side_effect = self.synchronize
        return array

    def memcpy_htod_async(self, address, source, stream):
        stream.queue(lambda: np.copyto(self.at(address, source.nbytes), np.frombuffer(source, np.uint8)))

    def memcpy_dtoh_async(self, target, address, stream):
        self.calls["download"] += 1
        stream.queue(partial(self.memcpy_dtoh, target, address))

    def memcpy_dtoh(self, target, address):
        target[:] = self.at(address, target.size)

    def memcpy_dtod_async(self, target, source, nbytes, stream):
        stream.queue(lambda: np.copyto(self.at(target, nbytes), self.at(source, nbytes)))

    def memset_d32_async(self, address, value, count, stream):
        stream.queue(lambda: self.at(address, count, np.uint32).fill(value))

    def module_from_buffer(self, cubin):
        def launch(function, *args, stream, **_):
            stream.queue(partial(function, self, *map(int, args)))

        return SimpleNamespace(get_function=lambda name: partial(launch, {**KERNELS, "spin": lambda *_: None}[name]))


class Allocation:
    def __init__(self, driver, address):
        self.driver, self.address = driver, address

    def __int__(self):
        return self.address

    def free(self):
        self.driver.calls["free"] += 1
        self.driver.synchronize()
        del self.driver.memory[self.address]


def pretended_bindings(driver, results):
    """The functions of cuda-bindings. Each fails if `driver.failing` names it."""

    def begin(stream, mode):
        driver.streams[stream].recording = []

    def begin_body(stream, graph, *_):
        driver.streams[stream].recording = graph

    def add_node(stream, handle, kind, count):
        bodies = [[] for _ in range(count)]

        def run():
            while kind.name.endswith("WHILE") and driver.conditions[handle]:
                driver.on_turn()
                for work in bodies[0]:
                    work()
            for work in bodies[not driver.conditions[handle]] if kind.name.endswith("IF") else ():
                work()

        driver.streams[stream.handle].queue(run)
        return bodies

    def query_stream(stream):
        """Each question lets one piece of work run."""
        driver.on_query()
        stream = driver.streams[stream]
        stream.run(min(stream.done + 1, stream.queued))
        return (results.CUDA_SUCCESS if stream.done == stream.queued else results.CUDA_ERROR_NOT_READY,)

    def capturing(stream):
        return results.CUDA_SUCCESS, 1, 1, driver.streams[stream].recording, []

    def end(stream):
        graph, driver.streams[stream].recording = driver.streams[stream].recording, None
        return graph

    def launch(graph, stream):
        for work in graph:
            driver.streams[int(stream)].queue(work)

    def record(event, stream):
        event.marks = [(driver.streams[stream], driver.streams[stream].queued)]

    def reach(marks):
        for stream, until in marks:
            stream.run(until)

    def load_module(cubin):
        driver.modules.append(SimpleNamespace(source=cubin.decode(), shared=0))
        return driver.modules[-1]

    def launch_fused(config, function, arguments, extra):
        """Its arguments are copied now, as the driver does."""
        if config.blockDimX > 1024 or config.sharedMemBytes > function.shared:
            return (results.CUDA_ERROR_INVALID_VALUE,)
        kernel, types, seconds = (moved, [PLAN], 0) if function.source == MOVES else GENERATED[function.source]
        pointers = (ctypes.c_void_p * len(types)).from_address(arguments)
        values = [type_.from_address(pointer) for type_, pointer in zip(types, pointers, strict=True)]
        values = [list(one) if isinstance(one, PLAN) else one.value for one in values]
        attributes = config.attrs[: config.numAttrs]
        driver.overlaps.append(any(one.value.programmaticStreamSerializationAllowed for one in attributes))
        seconds *= config.gridDimX

        def run():
            assert any(function is one for one in driver.modules)
            kernel(driver, *values)
            driver.clock += seconds

        driver.streams[int(config.hStream)].queue(run)
        return (results.CUDA_SUCCESS,)

    def allow(function, attribute, shared):
        if shared > MOST_SHARED:
            return (results.CUDA_ERROR_INVALID_VALUE,)
        function.shared = shared
        return (results.CUDA_SUCCESS,)

    functions = {
        "cuModuleLoadData": load_module,
        "cuModuleGetFunction": lambda module, name: module,
        "cuModuleUnload": driver.modules.remove,
        "cuDeviceGetAttribute": lambda attribute, device: MOST_SHARED,
        "cuEventCreate": lambda flags: SimpleNamespace(marks=[]),
        "cuEventRecord": record,
        "cuEventSynchronize": lambda event: reach(event.marks),
        "cuStreamWaitEvent": lambda stream, event, _: driver.streams[stream].queue(partial(reach, event.marks)),
        "cuStreamSynchronize": lambda stream: driver.streams[stream].synchronize(),
        "cuStreamBeginCapture": begin,
        "cuStreamBeginCaptureToGraph": begin_body,
        "cuGraphConditionalHandleCreate": lambda *_: next(driver.handles),
        "cuStreamEndCapture": end,
        "cuGraphInstantiate": lambda graph, flags: graph,
        "cuGraphNodeGetType": lambda node: driver.node_type,
        "cuGraphLaunch": launch,
        "cuCtxFromGreenCtx": lambda green: "green",
        "cuCtxPushCurrent": lambda context: setattr(driver, "green_is_current", context == "green"),
        "cuCtxPopCurrent": lambda: setattr(driver, "green_is_current", False),
        "cuPointerGetAttribute": lambda attribute, address: 0,
    }
    for name in ("cuEventDestroy", "cuGraphDestroy", "cuGraphExecDestroy", "cuGraphUpload", "cuDeviceGet",
                 "cuDevicePrimaryCtxRetain",
                 "cuDeviceGetDevResource", "cuDevResourceGenerateDesc", "cuGreenCtxCreate"):  # fmt: skip
        functions[name] = lambda *_: None

    def call(name, *args):
        driver.calls[name] += 1
        value = functions[name](*args)
        return results.CUDA_ERROR_OUT_OF_MEMORY if name in driver.failing else results.CUDA_SUCCESS, value

    def query(event):
        passed = all(stream.done >= until for stream, until in event.marks)
        return (results.CUDA_SUCCESS if passed else results.CUDA_ERROR_NOT_READY,)

    nodes = {"cuGraphGetNodes": lambda graph, count=0: (results.CUDA_SUCCESS, graph[:count], len(graph))}
    own = {"cuEventQuery": query, "cuLaunchKernelEx": launch_fused, "cuFuncSetAttribute": allow}
    own |= {"cuStreamQuery": query_stream, "cuStreamGetCaptureInfo": capturing}
    driver.add_node = add_node
    return {name: partial(call, name) for name in functions} | nodes | own


def word_for(x):
    return 2 if np.isinf(x).any() else int((x >= LIMIT).any())


class Context:
    """Gives the sum of its inputs plus 1. It keeps host memory for every shape, as one of TensorRT-RTX does."""

    def __init__(self, machine, step):
        self.machine, self.step, self.addresses, self.met, self.helpers = machine, step, {}, set(), []
        self.shape = step.profiles[0][step.inputs[0]].opt
        self.needed = 512
        machine.on_context()
        machine.contexts += 1

    def set_optimization_profile_async(self, profile, stream):
        return "set_optimization_profile_async" not in self.machine.driver.failing

    def set_input_shape(self, name, shape):
        self.shape = shape
        return "set_input_shape" not in self.machine.driver.failing

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return not address % 256 and "set_tensor_address" not in self.machine.driver.failing

    def update_device_memory_size_for_shapes(self):
        self.needed = 64 * self.shape[0]
        return self.needed

    def set_device_memory(self, address, nbytes):
        assert nbytes >= self.needed
        assert not address % 512
        self.machine.driver.at(address, nbytes)

    def set_aux_streams(self, streams):
        self.helpers = streams

    def get_tensor_shape(self, name):
        return self.shape

    def execute_async_v3(self, stream):
        machine, driver, step = self.machine, self.machine.driver, self.step
        addresses, (size,) = dict(self.addresses), self.shape
        machine.on_size(size)
        machine.rss += SHAPE_BYTES * (size not in self.met)
        self.met.add(size)
        assert self.met == {0} or 0 not in self.met, "it has run with an empty input, and now reads astray"
        driver.calls["enqueue"] += 1
        machine.on_enqueue(driver.streams[stream], [driver.streams[helper] for helper in self.helpers])

        def run():
            outputs = [driver.at(addresses[name], size, np.float32) for name in step.outputs]
            for output in outputs:
                output.fill(np.nan)  # so that an output in the place of an input shows
            total = sum(driver.at(addresses[name], size, np.float32) for name in step.inputs)
            for output in outputs:
                output[:] = total + 1
            if step.status:
                driver.at(addresses[step.status.name], 1, np.int32)[0] = word_for(total)

        driver.streams[stream].queue(run)
        return "execute_async_v3" not in driver.failing


def doubled(driver, x, y, size, status, count):
    x = driver.at(x, size, np.float32)
    driver.at(y, size, np.float32)[:] = 2 * x
    if status and word_for(x):
        driver.at(status, 1, np.int32)[0] = word_for(x)


def positives(driver, x, y, size, status, count):
    x = driver.at(x, size, np.float32)
    driver.at(y, (x > 0).sum(), np.float32)[:] = x[x > 0]
    driver.at(count, 1, np.int32)[0] = (x > 0).sum()


def counting(driver, x, y, size, status, count, room):
    """Down to 1 from the first element, which no bound holds."""
    driver.calls["counting"] += 1
    driver.at(count, 1, np.int32)[0] = length = int(driver.at(x, 1, np.float32)[0]) if size else 0
    driver.at(y, min(length, room), np.float32)[:] = np.arange(length, 0, -1)[:room]


def small(driver, x, y, size, status, count):
    driver.at(y, 1, bool)[0] = driver.at(x, 1, np.float32)[0] < 10


def index(driver, x, y, size, status, count):
    driver.at(y, 1, np.int32)[0] = driver.at(x, 1, np.float32)[0]


def longer(driver, x, y, size, status, count):
    driver.at(y, size + 1, np.float32)[:] = [*driver.at(x, size, np.float32), 0]


def moved(driver, plan):
    """What moves.cu does. Within a group, moves must not depend on their order."""
    handle, condition, turns, most, stop, status, words, word_count, count, *rest = plan
    moves = np.reshape(rest, (-1, 13))[:count]
    for group in np.split(moves, np.flatnonzero(moves[:, 4])):
        for target, source, unit, units, _, start, _, end, _, run, length, word, fault in group[::-1].tolist():
            values = driver.at(source, unit * units)
            if start:
                whole = driver.at(target, unit * units * length).reshape(-1, length, run * unit)
                bounds = [driver.at(at, 1, np.int32)[0] for at in (start, end)]
                whole[:, slice(*bounds)] = values.reshape(-1, 1, run * unit)
                if word and bounds == [-1, 0]:
                    driver.at(word, 1, np.int32)[0] = fault
            else:
                driver.at(target, unit * units)[:] = values
    if handle:
        goes_on = not condition or driver.at(condition, 1, bool)[0]
        if turns:
            taken = driver.at(turns, 1, np.int64)
            taken[0] = taken[0] + 1 if condition else 0
            goes_on = goes_on and not driver.at(words, word_count * 64, np.int32)[::64].any()
            if goes_on and (taken[0] >= most or ctypes.c_int.from_address(stop).value):
                driver.at(status, 1, np.int32)[0], goes_on = 1 if taken[0] >= most else 2, False
        driver.conditions[handle] = goes_on


PLAN = ctypes.c_int64 * (9 + 24 * 13)
MOVES = (Path(__file__).parents[1] / "src/trtx_cuda/moves.cu").read_text()
RESULT_TYPES = {"small": np.dtype(bool), "index": np.dtype(np.int32)}
KERNELS = {
    "small": small,
    "index": index,
    "longer": longer,
    "doubled": doubled,
    "positives": positives,
    "counting": counting,
}


def clear(driver, status, total):
    driver.at(status, 1, np.int32)[0] = driver.at(total, 1, np.float32)[0] = 0


def add_up(driver, x, size, total):
    driver.at(total, 1, np.float32)[0] += driver.at(x, size, np.float32).sum()


def spread(driver, x, size, factor, total, weight, y, status):
    x, total, weight = (driver.at(*one, np.float32) for one in ((x, size), (total, 1), (weight, 1)))
    driver.at(y, size, np.float32)[:] = result = x * factor + total * weight
    if not np.isfinite(result).all():
        driver.at(status, 1, np.int32)[0] = 2


POINTER, INT = ctypes.c_uint64, ctypes.c_int32
GENERATED = {
    "clear": (clear, [POINTER, POINTER], 1e-6),
    "add up": (add_up, [POINTER, INT, POINTER], 50e-6),
    "spread": (spread, [POINTER, INT, ctypes.c_float, POINTER, POINTER, POINTER, POINTER], 3e-6),
}
"""By their source: what they do, their parameters, and the seconds that each block takes."""


def bind_toy(plan, shapes):
    """y = 3 * x + the sum of x times the second weight."""
    (x, y), (size,) = plan, shapes[plan[0]]
    if size in (13, 17):
        raise ValueError("it is unlucky") if size == 13 else Unsupported("it is prime")
    status, total, weight = Address("status", 0, True), Address("scratch", 256, True), Address("weights", 4, True)
    read = [Address(x), np.int32(size)]
    arguments = [[status, total], [*read, total], [*read, np.float32(3), total, weight, Address(y), status]]
    launches = [
        FusedLaunch(source, (min(size, 1), 1, 1), 32, 20 * size, args, source, (f"op of {source}",))
        for source, args in zip(GENERATED, arguments, strict=True)
    ]
    return BoundFusion({y: (size,)}, 260, launches)


class Plugin:
    @hookimpl
    def trtx_fusers(self):
        return [Fuser("toy", lambda *_: False, lambda *_: [], bind_toy, lambda plan: list(GENERATED))]

    @hookimpl
    def trtx_converters(self):
        return [converter(op, reference=lambda x: -x)(lambda net, x: x) for op in ("negated", *KERNELS)]

    @hookimpl
    def trtx_kernels(self):
        def launches(name, call, x):
            args = [x, call.outputs["Out"][0], np.int32(x.shape[0]), call.status, call.count]
            room = [np.int32(call.outputs["Out"][0].shape[0])] * (name == "counting")
            return [Launch(name, [1], [1], args + room)]

        def bounded(x):
            return TensorType(x.dtype, [UpTo(x.shape[0])])

        return [
            Kernel("counting", "", lambda x: TensorType(x.dtype, [UpTo(4, grows=True)]), partial(launches, "counting")),
            Kernel("small", "", lambda x: TensorType(bool, [1]), partial(launches, "small")),
            Kernel("index", "", lambda x: TensorType(np.int32, [1]), partial(launches, "index")),
            Kernel("longer", "", lambda x: TensorType(x.dtype, [x.shape[0] + 1]), partial(launches, "longer")),
            Kernel("doubled", "", lambda x: x, partial(launches, "doubled")),
            Kernel("positives", "", bounded, partial(launches, "positives"), if_empty={"Out": np.float32([-1])}),
        ]


def loop_of(head, *lines, rows=()):
    """`head` is "outputs = first state -> parameters: results", and each row (place, axis, start, end)."""
    outputs, state, parameters, results = (tuple(part.split()) for part in re.split("=|->|:", head))
    rows = tuple(Row(*row) for row in rows)
    program = program_of(lines, " ".join([*results, *(name for row in rows for name in row[2:4])]), parameters)
    return LoopStep(state, outputs, ("while",), (Body(program, parameters, results),), ({}, {}), rows)


def branch_of(head, then, otherwise, axis=None):
    """`head` is "outputs = condition", and each side its lines and then its results."""
    outputs, condition = (tuple(part.split()) for part in head.split("="))
    sides = tuple(Body(program_of(side[:-1], side[-1]), (), tuple(side[-1].split())) for side in (then, otherwise))
    return BranchStep(condition, outputs, ("if",), sides, ({}, {}), axis)


def program_of(lines, outputs, parameters=()):
    """Each line is a step, as in "y = engine x w". A "!" after its kind gives it checks. A "batched" one may pad."""
    steps, inputs, written, types = [], dict.fromkeys(parameters), set(), {}
    for line in lines:
        if not isinstance(line, str):
            steps.append(line)
            inputs.update((name, 0) for name in line.inputs if name not in written)
            written.update(line.outputs)
            continue
        writes, (kind, *reads) = (tuple(side.split()) for side in line.split("="))
        kind, status = kind.rstrip("!"), Status(f"{writes[0]}~status", CHECKS) if "!" in kind else None
        op = Op(kind, {"X": reads}, {"Out": writes})
        if kind in ("engine", "batched", "sized"):
            profiles = ({name: Range((0,), (4,), (4096,)) for name in reads},) * 2
            flags = kind == "batched", kind == "sized"
            steps.append(
                EngineStep(tuple(reads), writes, profiles, (line,), {}, (), line.encode(), None, status, *flags)
            )
        elif kind == "fused":
            weights, status = np.float32([5, 10]).view(np.uint8), Status(f"{writes[0]}~status", CHECKS)
            steps.append(FusedStep("toy", tuple(reads), writes, (line,), [*reads, *writes], weights, status))
        else:
            steps.append(KernelStep(op, writes, (), status) if kind in KERNELS else HostStep(op, writes, (), ""))
        inputs.update((name, 0) for name in reads if name not in written)
        written.update(writes)
        types.update({writes[0]: RESULT_TYPES[kind]} if kind in RESULT_TYPES else {})
    inputs.update((name, 0) for name in outputs.split() if name not in written)
    dtypes = dict.fromkeys([*inputs, *written], np.dtype(np.float32)) | types
    return Program(tuple(inputs), tuple(dict.fromkeys(outputs.split())), tuple(steps), {}, dtypes)


class Foreign:
    """Another library's array on the GPU, which is freed with no regard for queued work."""

    def __init__(self, driver, values, offset=0, **interface):
        self.driver, values = driver, np.float32(values)
        self.block = int(driver.mem_alloc(values.nbytes + offset + 1))
        self.values = driver.at(self.block + offset, values.size, np.float32)
        self.values[:] = values
        layout = {"shape": values.shape, "typestr": "<f4", "data": (self.block + offset, False), "version": 2}
        self.__cuda_array_interface__ = layout | interface

    def __del__(self):
        del self.driver.memory[self.block]


class Store(dict):
    put = dict.__setitem__


class Machine:
    def __init__(self):
        self.driver, self.config = Driver(), MagicMock()
        self.config.create_runtime_cache.return_value.serialize.return_value = b"kernels"
        self.contexts = self.rss = self.aux_streams = 0
        self.on_size = lambda size: None
        self.on_enqueue = lambda stream, helpers: None
        self.stream, self.array = partial(Stream, self.driver), partial(Foreign, self.driver)
        self.store, self.loop, self.branch = Store(), loop_of, branch_of
        self.on_context = lambda: None
        self.steps, self.executables = {}, []

    def engine(self, plan):
        return SimpleNamespace(
            create_runtime_config=lambda: self.config,
            create_execution_context=lambda _: Context(self, self.steps[plan]),
            get_device_memory_size_for_profile_v2=lambda _: 512,
            num_aux_streams=self.aux_streams,
        )

    def load(self, *lines, outputs="y", store=None):
        """A function that calls this program as a model does, with the inputs as keywords."""
        program = program_of(lines or ["y = engine x"], outputs)
        self.steps.update({step.plan: step for step in program.engines})
        executable = self.device.load(program, self.registry, Store() if store is None else store)
        self.executables.append(executable)

        def run(stream=None, out=None, profile=0, **inputs):
            taken = {name: self.device.adopt(x, stream) or np.float32(x) for name, x in inputs.items()}
            return executable.run(taken, profile, stream=stream, out=out or {})

        run.executable = executable
        return run

    def read(self, address, size, stream):
        """A list that gets the values there once the stream has come this far."""
        seen = []
        stream.queue(lambda: seen.extend(self.driver.at(address, size, np.float32).tolist()))
        return seen

    @staticmethod
    def dltensor(capsule, name=b"dltensor"):
        """The address of the structure in a capsule."""
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8, "caller") as pool:
        yield pool


@pytest.fixture
def others(monkeypatch):
    """The names of the process's other threads."""
    names = []

    def threads():
        return [threading.current_thread(), *(threading.Thread(name=name) for name in names)]

    monkeypatch.setattr(threading, "enumerate", threads)
    return names


def forget_package():
    names = [name for name in sys.modules if name.partition(".")[0] == "trtx_cuda"]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture(scope="session")
def pretended_registry():
    installed()  # so that the registry keeps the real package
    return Registry({"pretended": Plugin()})


@pytest.fixture
def machine(monkeypatch, pretended_registry):
    bindings = pytest.importorskip("cuda.bindings.driver")
    pytest.importorskip("cuda.core")  # before the bindings are replaced
    machine = Machine()
    driver, machine.registry = machine.driver, pretended_registry
    driver.failing, driver.node_type = set(), bindings.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    for name, function in pretended_bindings(driver, bindings.CUresult).items():
        monkeypatch.setattr(bindings, name, function)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=driver))
    monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
    monkeypatch.setattr("psutil.Process", lambda: SimpleNamespace(memory_info=lambda: machine))
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "1GiB")
    real = forget_package()
    gc.disable()  # a block that is freed in the middle of pretended work would run the work behind it
    try:
        device, engine, kernel = (importlib.import_module(f"trtx_cuda.{n}") for n in ("device", "engine", "kernel"))
        engine.trt, engine.is_rtx = MagicMock(), lambda: True
        engine.trt.Runtime().deserialize_cuda_engine = machine.engine
        kernel.compile_source = lambda source, functions, capability: (b"cubin", functions)
        sys.modules["trtx_cuda.modules"].compile_generated = driver.compile_generated
        sys.modules["trtx_cuda.conditional"].add_node = driver.add_node
        sys.modules["trtx_cuda.timing"].compile_source = kernel.compile_source
        machine.device = device.CudaDevice(0)
        machine.device.activate().capability = (9, 0)
        yield machine
        for executable in machine.executables:
            executable.close()
    finally:
        gc.enable()
        forget_package()
        sys.modules.update(real)
