"""Finds results that TensorRT's generated kernels declare and never write, so that their readers get garbage.

TensorRT-RTX 1.6 and 1.7 make such kernels of some long chains of integer arithmetic. A plan holds them as text: a line
with each kernel's arguments, and its source. A plan in any other form gives nothing.
"""

import re

_KERNEL = re.compile(rb" fqn=(\w+) args=\{([^}]*)\}[^\n]*? output_args=\{([^}]*)\}")
_SOURCE = re.compile(rb"__global__ void (?:__launch_bounds__\([^)]*\)\s*)?(\w+)\(([^)]*)\)([^\0]*?)(?=__global__|\0)")
_EMPTY = re.compile(rb'tensor=\{[^\n]*? dims=\{[^}]* 0 [^\n]*? name=("[^"]*")')
_SPECIALISED = b"_com"  # ends the name of a kernel's second form, which is for the optimal shapes


def loses_a_result(plan: bytes) -> bool:
    kernels = {name: (_names(arguments), _names(outputs)) for name, arguments, outputs in _KERNEL.findall(plan)}
    lost = set()
    for name, parameters, body in _SOURCE.findall(plan):
        arguments, outputs = kernels.get(name.removesuffix(_SPECIALISED), ((), ()))
        variables, mentioned = re.findall(rb"__v\d+", parameters), set(re.findall(rb"__v\d+", body))
        if len(variables) == len(arguments):
            used = {argument for argument, variable in zip(arguments, variables, strict=True) if variable in mentioned}
            lost |= set(outputs) - used
    return bool(lost) and not lost.issubset(_EMPTY.findall(plan))


def _names(listed: bytes) -> list[bytes]:
    return re.findall(rb'"[^"]*"', listed)
