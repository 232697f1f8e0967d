"""Phrases that several commands use."""

from collections.abc import Sequence

from trtx.ext import Device, Program
from trtx_deploy._job import Job
from trtx_deploy._ranges import with_finite_data


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def device_words(device: Device) -> str:
    return f"{device.name} ({device.description})"


def overflow_remedy(job: Job) -> str:
    if job.data is not None and with_finite_data(job) is not job:
        return "The data hold NaN or infinity, which the device cannot tell from an overflow."
    return f"To keep only the ops that need it in fp32: {job.build_command()}"


def partition_words(program: Program) -> str:
    engines, kernels = counted(len(program.engines), "engine"), counted(len(program.kernels), "kernel")
    fused = f"{counted(len(program.fused), 'fused region')}, " * bool(program.fused)
    loops = f"{counted(len(program.loops), 'loop')}, " * bool(program.loops)
    branches = f"{len(program.branches):,} branch{'es' * (len(program.branches) > 1)}, " * bool(program.branches)
    return f"{engines}, {kernels}, {fused}{loops}{branches}{counted(len(program.fallbacks), 'op')} on the host"


def region_words(ops: Sequence[str]) -> str:
    return f"{counted(len(ops), 'op')}, from {ops[0]} to {ops[-1]}" if len(ops) > 1 else ops[0]


def size_words(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.1f} KiB"
