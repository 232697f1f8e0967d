"""Decides where each op runs: in an engine, as a kernel, or on the host."""

from collections.abc import Mapping
from dataclasses import dataclass

from trtx._compile.editor import Editor, run_rewrites
from trtx._compile.partition import partition
from trtx._compile.survey import Survey
from trtx._ir.converter import accepted
from trtx._ir.graph import Graph, Op, needed_ops
from trtx._ir.reference import blaming
from trtx._plugins.registry import Registry
from trtx._program.settings import Settings


@dataclass(frozen=True)
class Placement:
    survey: Survey
    origins: Mapping[Op, tuple[Op, ...]]
    """The rewritten ops in order, each with the loaded ops that it stands for."""
    kernels: frozenset[Op]
    host: Mapping[Op, str]
    """The ops that fall back, and why."""


def place(
    graph: Graph, settings: Settings, registry: Registry, declined: Mapping[Op, str], *, simulated: bool
) -> Placement:
    """`declined` are loaded ops that are known to fall back."""
    ops = needed_ops(graph.ops, graph.outputs)
    registry.require(ops)
    survey = Survey(graph, settings, registry)
    ops = _survey_and_fold(ops, set(graph.outputs), survey)
    host = {op: reason for op in ops if (reason := declined.get(op) or _why_on_host(op, survey))}
    for group in partition(ops, host):
        if isinstance(group, list) and len(group) < settings.min_subgraph_size:
            reason = f"its group has {len(group)} ops, fewer than min_subgraph_size = {settings.min_subgraph_size}"
            host.update(dict.fromkeys(group, reason))
    frozen = {*host, *(op for op in ops if op.type in registry.overridden)}
    use_kernels = settings.kernels == "always" or (settings.kernels == "auto" and not simulated)
    origins = run_rewrites(Editor(ops, graph.outputs, survey, frozen, use_kernels=use_kernels), registry.rewrites)
    kernels = frozenset(op for op in origins if op not in host and _as_kernel(op, survey, use_kernels=use_kernels))
    return Placement(survey, origins, kernels, host)


def _survey_and_fold(ops: list[Op], outputs: set[str], survey: Survey) -> list[Op]:
    """The ops that are left once those of constants alone are computed."""
    needed = outputs.union(*(op.reads for op in ops))
    left = []
    for op in ops:
        stays = op.type in survey.settings.disable_ops or not outputs.isdisjoint(op.writes)
        if not stays and all(name in survey.constants for name in op.reads):
            survey.fold(op)
        else:
            survey.add(op)
            left.append(op)
        survey.check_computed(op, needed)
    return left


def _why_on_host(op: Op, survey: Survey) -> str:
    verdict = survey.verdicts[op]
    if op.type in survey.settings.disable_ops:
        return "it is in disable_ops"
    if not verdict.no_layers:
        return ""
    if not verdict.no_kernel:
        return f'{verdict.no_layers}, and kernels = "never"' if survey.settings.kernels == "never" else ""
    if op.type in survey.registry.kernels and verdict.no_kernel != verdict.no_layers:
        return f"{verdict.no_layers}; for its kernel, {verdict.no_kernel}"
    return verdict.no_layers


def _as_kernel(op: Op, survey: Survey, *, use_kernels: bool) -> bool:
    verdict = survey.verdicts[op]
    if verdict.no_layers:
        return True
    if verdict.no_kernel or not use_kernels or not survey.from_sizes.isdisjoint(op.writes):
        return False
    if survey.settings.kernels == "always":
        return True
    faster, schema = survey.registry.kernels[op.type].faster, survey.registry.converters[op.type].schema
    with blaming(op):
        return bool(faster and faster(*schema.arguments(op, survey.optimal), **accepted(faster, schema.attributes(op))))
