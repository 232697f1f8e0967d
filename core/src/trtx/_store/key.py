"""What a built program depends on."""

import functools
import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from trtx._ir.graph import Graph, all_ops
from trtx._net import tf32
from trtx._net.tensorrt import tensorrt_version
from trtx._plugins.registry import Registry
from trtx._program.device import Device
from trtx._program.settings import Settings
from trtx._store import codec
from trtx._store.container import Blobs


def environment(graph: Graph, registry: Registry, device: Device) -> dict[str, str]:
    """Everything but the graph and the settings, in words that can be shown."""
    return {
        "device": device.description,
        "TensorRT": tensorrt_version(),
        tf32.VARIABLE: tf32.on_real_devices(),
        "converter code": _code_digest(graph, registry),
    }


def cache_key(graph: Graph, settings: Settings, built_with: dict[str, str]) -> str:
    blobs = Blobs()
    described = [codec.encode_graph(graph, blobs), codec.encode_settings(settings), built_with]
    digest = hashlib.sha256(json.dumps(described).encode())
    for part in blobs:
        digest.update(part)
    return digest.hexdigest()


def _code_digest(graph: Graph, registry: Registry) -> str:
    """Covers the core and each package of converters, kernels, rewrites or fusers, whole: any function may matter."""
    types = sorted({op.type for op in all_ops(graph.ops)} & registry.converters.keys())
    functions: list[Callable[..., Any]] = [environment, *(one.apply for one in registry.rewrites)]
    for type_ in types:
        functions += [registry.converters[type_].convert, registry.converters[type_].reference]
    functions += [one for fuser in registry.fusers.values() for one in (fuser.fuse, fuser.bind, fuser.sources)]
    hooks = registry.manager.hook
    offering = (hooks.trtx_converters, hooks.trtx_kernels, hooks.trtx_passes, hooks.trtx_fusers)
    offered = [
        *(converter.convert for converter in registry.converters.values()),  # a rewrite can bring in any op
        *(kernel.launches for kernel in registry.kernels.values()),
        *(one.function for hook in offering for one in hook.get_hookimpls()),
    ]
    modules = {getattr(function, "__module__", None) or "" for function in (*functions, *offered)}
    sources = sorted({_package_digest(module.partition(".")[0]) for module in modules})
    names = [sorted(offers) for offers in (registry.overridden, registry.kernels, registry.fusers)]
    described = [sources, names, list(map(_function_text, functions))]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


@functools.cache
def _package_digest(name: str) -> str:
    module = sys.modules.get(name)
    folders = [Path(folder) for folder in getattr(module, "__path__", ())] if name != "numpy" else []
    files = sorted(file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".cu", ".cuh"))
    if not folders and (single := getattr(module, "__file__", None)):
        files = [Path(single)]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files if file.is_file())).hexdigest()


def _function_text(function: Any, callers: tuple[Any, ...] = ()) -> str:
    """What tells apart functions that no file does: those typed at a prompt, and those made by one factory."""
    if not isinstance(function, FunctionType) or function in callers:
        return str(getattr(function, "__name__", ""))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    codes = [] if Path(function.__code__.co_filename).is_file() else list(_with_inner(function.__code__))
    values += [function.__globals__.get(name) for code in codes for name in code.co_names]
    return repr(
        [
            function.__qualname__,
            [
                value if isinstance(value, str | int | float) else _function_text(value, (*callers, function))
                for value in values
            ],
            [
                (code.co_code, code.co_names, [one for one in code.co_consts if not isinstance(one, CodeType)])
                for code in codes
            ],
        ]
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _with_inner(value)
