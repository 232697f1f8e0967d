"""Compiles CUDA source at run time. This needs no GPU."""

import re
from collections.abc import Sequence
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc

from trtx import TrtxError

PRELUDE = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#line 1\n"
_OWN_HEADER = re.compile(r'#include "(trtx_(?:plan|turns)\.cuh)"')
_REMEDY = "Run `pip install nvidia-cuda-nvrtc nvidia-cuda-runtime`."


def compile_source(source: str, functions: Sequence[str], capability: tuple[int, int]) -> tuple[bytes, list[str]]:
    """The machine code, and the name in it of each function or template instance."""
    try:
        headers = pathfinder.find_nvidia_header_directory("cudart")
    except RuntimeError as error:
        raise TrtxError(f"Kernels need CUDA's headers, which were not found: {error}. {_REMEDY}") from error
    if headers is None:
        raise TrtxError(f"Kernels need CUDA's headers, which were not found. {_REMEDY}")
    return _compile(PRELUDE + source, functions, ["-arch=sm_{}{}".format(*capability), f"-I{headers}"], "its kernel")


def with_headers(source: str) -> str:
    """With the text of each of this package's headers in the place of its `#include`."""
    return _OWN_HEADER.sub(lambda found: with_headers(Path(__file__).with_name(found[1]).read_text()), source)


def compile_generated(source: str, capability: tuple[int, int]) -> bytes:
    """The machine code of a source that needs no header of CUDA's. On Hopper it may use what only that has."""
    architecture = "90a" if capability == (9, 0) else "{}{}".format(*capability)
    return _compile(with_headers(source), (), [f"-arch=sm_{architecture}", "-minimal"], "A generated kernel")[0]


def _compile(source: str, functions: Sequence[str], flags: Sequence[str], what: str) -> tuple[bytes, list[str]]:
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    except RuntimeError as error:
        raise TrtxError(f"Kernels need NVRTC, which cannot be loaded: {error}. {_REMEDY}") from error
    try:
        for function in functions:
            nvrtc.nvrtcAddNameExpression(program, function.encode())
        options = [flag.encode() for flag in ("-std=c++17", "-default-device", *flags)]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise TrtxError(f"{what} does not compile:\n{log[:-1].decode(errors='replace')}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), [nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in functions]
    finally:
        nvrtc.nvrtcDestroyProgram(program)
