"""Decides which ops are not TensorRT's layers: those that run on the host, and those that run as kernels."""

from dataclasses import replace

from trtx._ir.graph import CONTROL, Graph, Op, noted, only_measures
from trtx._ir.sizes import OPT
from trtx._passes.context import Context
from trtx._passes.partition import partition


def fall_back(graph: Graph, context: Context) -> Graph:
    """Send to the host the ops that cannot run on the device, or that the user wants there."""
    least = 0 if context.holders else context.settings.min_subgraph_size
    host = {op: reason for op in graph.ops if (reason := _why_on_host(op, context))}
    for group in partition(graph.ops, host):
        if isinstance(group, list) and len(group) < least and all(op.type not in CONTROL for op in group):
            host.update(dict.fromkeys(group, f"its group has {len(group)} ops, fewer than min_subgraph_size = {least}"))
    return replace(graph, ops=[noted(op, site="host", reason=host[op]) if op in host else op for op in graph.ops])


def choose_kernels(graph: Graph, context: Context) -> Graph:
    """Take an op's kernel where it has no layers, or where the kernel is faster."""
    return replace(graph, ops=[noted(op, site="kernel") if _as_kernel(op, graph, context) else op for op in graph.ops])


def _why_on_host(op: Op, context: Context) -> str:
    no_layers, no_kernel = op.notes.no_layers, op.notes.no_kernel
    if op.type in context.settings.disable_ops:
        return "it is in disable_ops"
    if not no_layers:
        return ""
    if not no_kernel:
        return f'{no_layers}, and kernels = "never"' if context.settings.kernels == "never" else ""
    if op.type in context.catalog.kernels and no_kernel != no_layers:
        return f"{no_layers}; for its kernel, {no_kernel}"
    return no_layers


def _as_kernel(op: Op, graph: Graph, context: Context) -> bool:
    if op.notes.site != "layers":
        return False
    if op.notes.no_layers:
        return True
    if op.notes.no_kernel or context.settings.kernels == "never" or only_measures(op, graph):
        return False
    faster = context.catalog.kernels[op.type].faster
    return context.settings.kernels == "always" or bool(
        faster and context.catalog.ask(op, faster, lambda name: graph.values[name].at(OPT))
    )
