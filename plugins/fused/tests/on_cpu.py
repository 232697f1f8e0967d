"""Runs the source of fused kernels on the CPU."""

import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np

import trtx_fused
from trtx.ext import Address
from trtx_fused import plans

LIBRARY = Path(trtx_fused.__file__).parent
GUARD = 256


class Machine:
    """The kernels of some plans, compiled together."""

    def __init__(self, fusions, folder, options=("-O0",)):
        self._names = {
            source: f"k{at}" for at, source in enumerate({s: 0 for f in fusions for s in plans.sources(f.plan)})
        }
        machine, library = (LIBRARY / "machine.cu").read_text(), {}
        common = (LIBRARY / "vectors.cu").read_text() + (LIBRARY / "steps.cu").read_text()
        for source, name in self._names.items():
            threads, text = source.split(machine + common)
            entry = f'extern "C" int {name}_run(int* a, long long* b, char** c) {{ return launch(kernel, a, b, c); }}'
            library.setdefault(threads, []).append(f"namespace {name} {{\n{text}\n{entry}\n}}")
        parts = (
            f"namespace n{at} {{\n{key}{common}{''.join(texts)}}}\n" for at, (key, texts) in enumerate(library.items())
        )
        (folder / "kernels.cpp").write_text('#include "machine.h"\n' + "".join(parts))
        flags = [
            "-std=c++17",
            "-w",
            "-shared",
            "-fPIC",
            "-fno-strict-aliasing",
            "-fno-gnu-unique",
            "-march=native",
            *options,
        ]
        subprocess.run(
            ["g++", *flags, f"-I{Path(__file__).parent}", "kernels.cpp", "-o", "kernels.so"], cwd=folder, check=True
        )
        self._library = ctypes.CDLL(str(folder / "kernels.so"))

    def run(self, fusion, inputs, dtypes):
        """The outputs and the status word. Launches that do not wait for each other run in the opposite order."""
        plan = json.loads(json.dumps(fusion.plan))
        bound = plans.bind(plan, {name: inputs[name].shape for name in fusion.inputs})
        given = {(name, False): inputs[name].astype(dtypes[name]).tobytes() for name in fusion.inputs}
        given |= {
            (name, False): b"\xff" * (int(np.prod(s)) * dtypes[name].itemsize) for name, s in bound.outputs.items()
        }
        own = {"weights": fusion.weights.tobytes(), "scratch": b"\xff" * bound.scratch_bytes, "status": b"\xff" * 4}
        memory = {
            key: _guarded(data) for key, data in (given | {(name, True): one for name, one in own.items()}).items()
        }
        ends = np.array([*(one.ctypes.data + end for one in memory.values() for end in (0, one.size)), 0])
        levels = [[bound.launches[0]], []]
        for launch in bound.launches[1:]:
            levels += [[]] * int(launch.args[0])
            levels[-1] = [launch, *levels[-1]]
        for launch in (one for level in levels for one in level):
            args = [
                memory[one.name, one.own].ctypes.data + one.offset if isinstance(one, Address) else one.view(np.uint32)
                for one in launch.args
            ]
            arrays = np.array([*launch.grid, launch.threads, launch.shared], np.int32), np.array(args, np.int64), ends
            faults = getattr(self._library, f"{self._names[launch.source]}_run")(*(one.ctypes for one in arrays))
            assert not faults, f"{launch.title} leaves its memory, or some threads miss a barrier"
        assert all((one.base == 0xFF).sum() - (one == 0xFF).sum() == 3 * GUARD for one in memory.values())
        outputs = {name: memory[name, False].view(dtypes[name]).reshape(shape) for name, shape in bound.outputs.items()}
        return outputs, int(memory["status", True].view(np.int32)[0])


def _guarded(data):
    whole = np.full(len(data) + 3 * GUARD, 0xFF, np.uint8)
    part = whole[GUARD + -whole.ctypes.data % GUARD :][: len(data)]
    part[:] = np.frombuffer(data, np.uint8)
    return part
