"""Runs the source of fused kernels on the CPU."""

import atexit
import ctypes
import functools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import trtx_fused
from trtx.ext import Address
from trtx_fused import plans

HERE, LIBRARY = Path(__file__).parent, Path(trtx_fused.__file__).parent
GUARD = 256
FAULTS = (
    "reads outside the GPU's memory",
    "leaves its shared memory",
    "has an address that is not aligned",
    "has threads that miss a barrier",
    "does not wait for the launch in front",
    "may end before the launch in front",
)


def _loaded(source, folder, options, libraries=()):
    flags = ["-std=c++17", "-w", "-pipe", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique", "-fno-exceptions"]
    command = ["g++", *flags, *options, f"-I{HERE}", "-c", "-xc++", "-", "-o", "code.o"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    subprocess.run(["g++", "-shared", "-Wl,-Bsymbolic", "code.o", *libraries, "-o", "code.so"], cwd=folder, check=True)
    return ctypes.CDLL(f"{folder}/code.so")


@functools.cache
def _runner():
    """Kernels link to it by its path. As a global library, its `threadIdx` would displace that of other tests."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    options = "-O2", "-march=native", "-fcf-protection=none", "-fno-semantic-interposition"
    return _loaded((HERE / "machine.cpp").read_text(), folder, options), f"{folder}/code.so"


class Machine:
    """The kernels of some regions and launches, compiled together."""

    def __init__(self, fusions, options=("-O0",), launches=()):
        self._runner, runner_path = _runner()
        sources = dict.fromkeys(source for fusion in fusions for source in plans.sources(fusion.plan))
        sources.update(dict.fromkeys(launch.source for launch in launches))
        self._names = {source: f"k{at}" for at, source in enumerate(sources)}
        library, groups = plans.whole_source("", 0).partition("\n")[2], {}
        for source, name in self._names.items():
            threads, text = source.split(library)
            count = re.search(r"KERNEL\(.*?\)\((.*)\)", text)[1].replace("<pair, 4>", "").count(",") + 1
            arguments = ", ".join(f"args[{at}]" for at in range(count))
            entry = f'extern "C" void {name}_run(const Argument* args) {{ kernel({arguments}); }}'
            groups.setdefault(threads, []).append(f"namespace {name} {{\n{text}\n{entry}\n}}")
        common = library.replace((LIBRARY / "machine.cu").read_text(), "")
        parts = (f"namespace n{at} {{\n{key}{common}{''.join(of)}}}\n" for at, (key, of) in enumerate(groups.items()))
        with tempfile.TemporaryDirectory() as folder:
            source = '#include "machine.h"\n' + "".join(parts)
            self._kernels = _loaded(source, folder, ("-fsanitize=alignment", *options), [runner_path])

    def run(self, fusion, inputs, dtypes, *, backwards=False):
        """The outputs and the status word. `backwards` turns round what may run in any order."""
        plan = json.loads(json.dumps(fusion.plan))
        bound = plans.bind(plan, {name: inputs[name].shape for name in fusion.inputs})
        with np.errstate(over="ignore"):
            given = {name: inputs[name].astype(dtypes[name]).tobytes() for name in fusion.inputs}
        given |= {name: b"\xff" * (int(np.prod(s)) * dtypes[name].itemsize) for name, s in bound.outputs.items()}
        own = {"weights": fusion.weights.tobytes(), "scratch": b"\xff" * bound.scratch_bytes, "status": b"\xff" * 4}
        memory = {(name, True): guarded(data) for name, data in own.items()}
        memory |= {(name, False): guarded(data) for name, data in given.items()}
        levels = [[bound.launches[0]]]
        for launch in bound.launches[1:]:
            levels += [[]] * int(launch.args[0])
            levels[-1] = [launch, *levels[-1]] if backwards else [*levels[-1], launch]
        for launch in (one for level in levels for one in level):
            self.launch(launch, memory, waits=launch is bound.launches[0] or launch.args[0], backwards=backwards)
        for key, one in memory.items():
            assert (one.base == 0xFF).sum() - (one == 0xFF).sum() == 3 * GUARD, f"a kernel writes beyond {key}"
        assert all(memory[name, False].tobytes() == given[name] for name in fusion.inputs)
        outputs = {name: memory[name, False].view(dtypes[name]).reshape(shape) for name, shape in bound.outputs.items()}
        return outputs, int(memory["status", True].view(np.int32)[0])

    def launch(self, launch, memory, *, waits, backwards=False):
        """`memory` has a block for each name in the addresses, the weights first."""
        ends = np.array([*(one.ctypes.data + end for one in memory.values() for end in (0, one.size)), 0])
        args = [
            memory[one.name, one.own].ctypes.data + one.offset if isinstance(one, Address) else one.view(np.uint32)
            for one in launch.args
        ]
        shape = np.array([*launch.grid, launch.threads, launch.shared, waits, backwards], np.int32)
        kernel = getattr(self._kernels, f"{self._names[launch.source]}_run")
        faults = self._runner.launch(kernel, shape.ctypes, np.array(args, np.int64).ctypes, ends.ctypes)
        assert not faults, f"{launch.title}: {[text for at, text in enumerate(FAULTS) if faults >> at & 1]}"


def guarded(data):
    whole = np.full(len(data) + 3 * GUARD, 0xFF, np.uint8)
    part = whole[GUARD + -whole.ctypes.data % GUARD :][: len(data)]
    part[:] = np.frombuffer(data, np.uint8)
    return part
