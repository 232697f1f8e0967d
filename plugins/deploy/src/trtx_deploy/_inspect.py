"""`trtx inspect`."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from trtx import Graph, Op, TensorType, TrtxError
from trtx.ext import (
    BranchStep,
    EngineStep,
    HostStep,
    LoopStep,
    Outline,
    Planner,
    Program,
    Range,
    Value,
    graph_after,
    plan,
)
from trtx.tooling import Gaps, all_ops, columns, complain, find_gaps, has_regions, say, show_graph
from trtx_deploy._gaps import Report, gaps_report, refusal, show_gaps
from trtx_deploy._job import Job
from trtx_deploy._words import counted, partition_words, region_words, size_words

Made = TypeVar("Made")

_LISTED_OPS = 3
_SAMPLES = ((640, 640), (224, 224), (48, 320), (32, 320), (64, 64), (512, 512), (4, 4), (3, 3), (2, 2), (1, 1))
"""Sizes to try for an input's dynamic axes after the batch: one for the first, and one for the others."""


def inspect(job: Job, *, after: str | None, why: bool, as_json: bool) -> None:
    usable, findings = _usable(job)
    report = {"version": 1, "model": str(job.path), **findings}
    _sampled(usable, lambda shaped: shaped.settings)  # a wrong flag is an error, whatever the model lacks
    try:
        details, shaped = _graph_report(job, usable, after) if after else _summary(job, usable)
        report |= {**details, "declined": _declined(shaped)} if why else details
    except TrtxError as error:
        if not (refusal(report) or report["has_weights"]):
            raise TrtxError(
                f"{error} The cause may be that the weights are missing: each was filled with 1 instead."
            ) from error
        if not refusal(report):
            raise
        complain("warning", f"The supported ops could not be examined. {error}")  # what is missing is still listed
    if as_json:
        say(json.dumps(report, indent=2))
    else:
        _show(report)
    if reasons := refusal(report):
        raise TrtxError(reasons)


def _summary(job: Job, usable: Job) -> tuple[Report, Job]:
    if job.as_built:
        return _built_report(job), job
    shaped, (program, fusable), sampled = _sampled(usable, _planned)
    return {**_description(job, shaped, program), "fusable": fusable, "sampled": sampled}, shaped


def _planned(job: Job) -> tuple[Program, list[list[str]]]:
    """The program before fusing, and the ops of each region that a GPU may fuse."""
    planner = Planner(job.graph, job.settings, job.registry)
    return planner.program(planner.graph), list(_fusable(planner))


def _fusable(planner: Planner) -> Iterator[list[str]]:
    for op in (planner.fuse() if has_regions(planner) else planner.graph).ops:
        if op.notes.fusion:
            yield list(dict.fromkeys(map(str, op.notes.origins)))
        for inner in filter(None, planner.inside(op.writes[0]) if op.notes.site == "flow" else ()):
            yield from _fusable(inner)


def _graph_report(job: Job, usable: Job, last: str) -> tuple[Report, Job]:
    def after(one: Job) -> Graph:
        # Sizes are first tried on the ops by `infer`.
        return graph_after(
            "infer" if last == "load" else last, one.graph, one.settings, one.registry, fused=last == "fuse"
        )

    shaped, graph, sampled = _sampled(usable, after)
    lines = show_graph(job.graph if last == "load" else graph, job.registry).split("\n")
    report = {"after": last, "graph": lines, "sampled": sampled}
    return ({**report, "sampled": [], "unexamined_ops": 0} if last == "load" else report), shaped


def _declined(job: Job) -> list[Report]:
    """The ops that a rewrite left alone for the same reason share a row. The commonest reasons come first."""
    reasons: dict[tuple[str, str], str] = {}
    graph_after("rewrite", job.graph, job.settings, job.registry, declined=reasons)
    groups = defaultdict(list)
    for (rewrite, op), reason in reasons.items():
        groups[rewrite, reason].append(op)
    rows = sorted(groups.items(), key=lambda row: (row[0][0], -len(row[1])))
    return [{"rewrite": rewrite, "reason": reason, "ops": ops} for (rewrite, reason), ops in rows]


def _usable(job: Job) -> tuple[Job, Report]:
    """The job on the part of the graph that can be converted, and what stands in the way of the rest."""
    graph = job.graph.with_outputs(job.graph.outputs)
    outline = replace(job.outline or Outline(graph), graph=graph)
    gaps = find_gaps(outline, job.registry)
    faulty = gaps.ops
    obstacles = {op for op in graph.ops if not faulty.isdisjoint(all_ops([op]))}
    usable = job.with_graph(_before(graph, obstacles)) if obstacles else job
    unexamined = len(graph.ops) - len(usable.graph.ops) - len(obstacles) if obstacles else 0
    return usable, {"has_weights": outline.has_weights, **gaps_report(gaps), "unexamined_ops": unexamined}


def _built_report(job: Job) -> Report:
    assert job.built is not None
    stored = job.built.program
    report = _description(job, job, stored or plan(job.graph, job.settings, job.registry))
    for row, (step, program, _) in zip(report["steps"], _steps(stored) if stored else (), strict=False):
        if isinstance(step, EngineStep):
            bindings = [
                {
                    "name": name,
                    "mode": "input" if name in step.inputs else "output",
                    "dtype": program.dtypes[name].name,
                    "shapes": [str(profile[name]) for profile in step.profiles if name in profile],
                }
                for name in (*step.inputs, *step.outputs)
            ]
            row.update(plan_bytes=len(step.plan), bindings=bindings, layers=step.layers)
    settings = {name: value for name, value in vars(job.settings).items() if name != "profiles"}
    no_gaps = {**gaps_report(Gaps([], {})), "unexamined_ops": 0}  # a built file needs no packages to be shown
    return {**report, **no_gaps, "settings": settings, "environment": job.built.environment}


def _description(job: Job, shaped: Job, program: Program) -> Report:
    """`shaped` has a shape for every input, and only the ops that can be converted."""
    settings = shaped.settings
    outputs = _output_values(shaped)
    return {
        "op_types": dict(Counter(op.type for op in all_ops(job.graph.ops)).most_common()),
        "weight_bytes": sum(weight.nbytes for weight in job.graph.weights.values()),
        "inputs": {
            name: {**_type_row(type_), "ranges": [str(profile[name]) for profile in settings.profiles]}
            for name, type_ in job.graph.inputs.items()
        },
        "outputs": {name: _type_row(outputs[name].type if name in outputs else None) for name in job.graph.outputs},
        "output_ranges": {
            name: [str(Range(*value.range(index))) for index in range(len(settings.profiles))]
            for name, value in outputs.items()
            if -1 in value.type.shape and all(isinstance(size, int) or size.bounded for size in value.shape)
        },
        "partition": partition_words(program),
        "engines": len(program.engines),
        "kernels": len(program.kernels),
        "fused": len(program.fused),
        "fusable": [],
        "fallback_ops": len(program.fallbacks),
        "steps": [
            {
                "kind": type(step).__name__.removesuffix("Step").lower(),
                "ops": step.ops,
                "inputs": step.inputs,
                "outputs": step.outputs,
                **({"within": within} if within else {}),
                **({"reason": step.reason} if isinstance(step, HostStep) else {}),
            }
            for step, _, within in _steps(program)
        ],
        "sampled": [],
    }


def _steps(program: Program, within: tuple[str, ...] = ()) -> Iterator[tuple[Any, Program, tuple[str, ...]]]:
    """Each step, with its program and the names of the regions that it lies in."""
    for step in program.steps:
        yield step, program, within
        if isinstance(step, LoopStep | BranchStep):
            for name, body in zip(
                ["body"] if isinstance(step, LoopStep) else ["then", "otherwise"], step.bodies, strict=True
            ):
                yield from _steps(body.program, (*within, name))


def _type_row(type_: TensorType | None) -> Report:
    return {"dtype": type_ and type_.dtype.name, "shape": type_ and type_.shape}


def _output_values(job: Job) -> dict[str, Value]:
    lacking = {op for op in job.graph.ops if any(one.type not in job.registry.converters for one in all_ops([op]))}
    if lacking:  # a built file needs no packages to be shown
        job = job.with_graph(_before(job.graph, lacking))
    values = graph_after("infer", job.graph, job.settings, job.registry).values
    return {name: values[name] for name in job.graph.outputs if name in values}


def _before(graph: Graph, obstacles: set[Op]) -> Graph:
    """The part of the graph that depends on no obstacle. After one, no shape is known."""
    known = {*graph.inputs, *graph.weights}
    ops, ends = [], list(graph.outputs)
    for op in graph.ops:
        if op not in obstacles and known.issuperset(op.reads):
            ops.append(op)
            known.update(op.writes)
        else:
            ends += op.reads
    return Graph(graph.inputs, ops, [name for name in ends if name in known], graph.weights)


def _sampled(job: Job, make: Callable[[Job], Made]) -> tuple[Job, Made, list[str]]:
    """The job with the first sample sizes that its ops accept, what is made of it, and the inputs that took them."""
    given = job.options["shapes"]
    unsized = {name: type_ for name, type_ in job.graph.inputs.items() if name not in given and -1 in type_.shape}
    refusals = []
    for sample in dict.fromkeys(tuple(_sample(unsized, *sizes).items()) for sizes in _SAMPLES):
        shaped = job.with_options(shapes={**given, **dict(sample)})
        shaped.settings  # noqa: B018 (a wrong flag is no fault of the sample)
        try:
            with shaped.doubting_shapes():
                return shaped, make(shaped), list(unsized)
        except TrtxError as error:
            if not unsized:
                raise
            refusals.append(error)
    flags = " ".join(f"--shape {name}=SIZES" for name in unsized)
    raise TrtxError(f"The model takes none of the sample sizes. Add {flags} or --data inputs.npz. {refusals[0]}")


def _sample(inputs: Mapping[str, TensorType], first: int, others: int) -> dict[str, Range]:
    ranges = {}
    for name, type_ in inputs.items():
        sizes = iter([first])
        shape = tuple(
            size if size >= 0 else next(sizes, others) if axis else 1 for axis, size in enumerate(type_.shape)
        )
        ranges[name] = Range(shape, shape, shape)
    return ranges


def _show(report: Report) -> None:
    if "graph" in report:
        _show_graph(report)
    else:
        if "steps" in report:
            _show_summary(report)
        show_gaps(report)
    if "declined" in report:
        _show_declined(report["declined"])
    if "steps" in report and not refusal(report):
        say(f"\n{_verdict(report)}")


def _verdict(report: Report) -> str:
    hosted = f", but {counted(report['fallback_ops'], 'op')} will run on the host, which is slow"
    weights = " To build it, copy its weights into the folder. They may change the partition."
    return f"Every op is supported{hosted * bool(report['fallback_ops'])}.{weights * (not report['has_weights'])}"


def _sampled_words(names: list[str]) -> str:
    return f"The sizes of {', '.join(names)} are a sample that the model accepts. Give your own with --shape or --data."


def _show_summary(report: Report) -> None:
    types = report["op_types"]
    ops = f"{counted(sum(types.values()), 'op')} of {counted(len(types), 'type')}"
    absent = ", which are not in the folder" * (not report["has_weights"])
    say(f"{report['model']}: {ops}, {size_words(report['weight_bytes'])} of weights{absent}")
    _section("Inputs", [(name, _type_words(row), " or ".join(row["ranges"])) for name, row in report["inputs"].items()])
    if report["sampled"]:
        say(f"  {_sampled_words(report['sampled'])}")
    bounds = {name: " or ".join(ranges) for name, ranges in report["output_ranges"].items()}
    _section("Outputs", [(name, _type_words(row), bounds.get(name, "")) for name, row in report["outputs"].items()])
    _section("Settings", [(name, _setting_words(value)) for name, value in report.get("settings", {}).items()])
    _section("Built with", list(report.get("environment", {}).items()))
    _section(f"Partition: {report['partition']}", [_step_row(step) for step in report["steps"]])
    _section(
        "On a GPU, fused kernels replace these where they are faster",
        [(region_words(ops),) for ops in report["fusable"]],
    )
    if report["unexamined_ops"]:
        say(f"  This leaves out {counted(report['unexamined_ops'], 'op')} whose shapes depend on the ops below.")
    for number, step in enumerate((step for step in report["steps"] if "bindings" in step), 1):
        bindings = [(one["mode"], one["name"], one["dtype"], " or ".join(one["shapes"])) for one in step["bindings"]]
        _section(f"Bindings of engine {number} ({size_words(step['plan_bytes'])})", bindings)
        _section(f"Layers of engine {number}", [(name, ", ".join(ops)) for name, ops in step["layers"].items()])


def _show_graph(report: Report) -> None:
    if report["sampled"]:
        complain("note", _sampled_words(report["sampled"]))
    say("\n".join(report["graph"]))
    if report["unexamined_ops"]:
        complain(
            "note", f"This leaves out {counted(report['unexamined_ops'], 'op')} after those that cannot be converted."
        )


def _show_declined(rows: list[Report]) -> None:
    say("\nWhy rewrites declined" if rows else "\nNo rewrite gave a reason for declining.")
    for rewrite, own in itertools.groupby(rows, lambda row: row["rewrite"]):
        say(f"  {rewrite}")
        for row in own:
            ops = row["ops"]
            more = f", and {len(ops) - _LISTED_OPS} more" * (len(ops) > _LISTED_OPS)
            say(f"    {row['reason']}\n      {', '.join(ops[:_LISTED_OPS])}{more}")


def _section(title: str, rows: list[Any]) -> None:
    if rows:
        say(f"\n{title}")
        columns(rows)


def _type_words(row: Report) -> str:
    return f"{row['dtype']}{list(row['shape'])}" if row["dtype"] else "not known before it runs"


def _setting_words(value: object) -> str:
    return (", ".join(value) or "none") if isinstance(value, tuple) else "default" if value is None else str(value)


def _step_row(step: Report) -> tuple[str, str]:
    kind = "".join(f"{region}: " for region in step.get("within", ())) + step["kind"]
    if step["kind"] == "engine":
        return kind, f"{counted(len(step['ops']), 'op')}, giving {', '.join(step['outputs'])}"
    if step["kind"] == "fused":
        return kind, f"{region_words(step['ops'])}, giving {', '.join(step['outputs'])}"
    return kind, ", ".join(step["ops"]) + (f" falls back, because {step['reason']}" if "reason" in step else "")
