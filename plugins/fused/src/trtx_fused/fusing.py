"""From a graph to its fused regions."""

import math
from collections.abc import Sequence

from trtx import Graph
from trtx.ext import Catalog, Chip, Fusion, Stopwatch
from trtx_fused.describing import Describer
from trtx_fused.nodes import Input
from trtx_fused.regions import Finder, Region
from trtx_fused.sizes import Numbers
from trtx_fused.stages import Schedule
from trtx_fused.tuning import NoTiling, Tuner, measure

LIKELY_CHIP = Chip((9, 0), 132, 227 << 10)
_OLDEST = (8, 0)
_OPTIMAL = 1


def fuse(
    graph: Graph,
    catalog: Catalog,
    stopwatch: Stopwatch | None,
    layer_seconds: Sequence[tuple[Sequence[str], float]] | None,
) -> list[Fusion]:
    chip = stopwatch.chip if stopwatch else LIKELY_CHIP
    if chip.capability < _OLDEST:
        return []
    planned = plan_regions(graph, Finder(graph, catalog), chip)
    if stopwatch:
        measure([tuner for _, _, tuners in planned for tuner in tuners], stopwatch)
    return [fusion_of(*one) for one in planned]


def plan_regions(graph: Graph, finder: Finder, chip: Chip) -> list[tuple[Region, Schedule, list[Tuner]]]:
    while True:
        schedules = {region: Schedule(region.outputs) for region in finder.regions()}
        try:
            return [
                (region, schedule, [Tuner(schedule, numbers, chip) for numbers in _likely_sizes(graph, region)])
                for region, schedule in schedules.items()
            ]
        except NoTiling as failure:
            finder.declined[failure.op] = str(failure)


def _likely_sizes(graph: Graph, region: Region) -> list[Numbers]:
    rules = region.sizes.rules
    shapes = {name: graph.values[name].at(_OPTIMAL).shape for kind, name, *_ in rules.values() if kind == "input"}
    return [Numbers(rules, shapes)]


def fusion_of(region: Region, schedule: Schedule, tuners: Sequence[Tuner]) -> Fusion:
    describer, rules = Describer(), region.sizes.rules
    extents = list(dict.fromkeys(node.extent for node in schedule.nodes))
    largest = max(extents, key=lambda extent: math.prod(tuners[0].numbers[size] for size in extent))
    schedules = [
        {
            **describer.schedule([option.best for option in tuner.chosen()]),
            "pixels": math.prod(tuner.numbers[size] for size in largest),
        }
        for tuner in tuners
    ]
    plan = {
        "sizes": rules,
        "equal": [[*pair, op] for pair, op in region.sizes.equal.items()],
        "extents": extents,
        "measure": largest,
        "outputs": {one.name: [list(map(one.size, axis)) for axis in one.axes] for one in region.outputs},
        "texts": list(describer.texts),
        "schedules": schedules,
    }
    inputs = [node.name for node in schedule.nodes if isinstance(node, Input)]
    inputs += [name for kind, name, *_ in rules.values() if kind == "input"]
    outputs = [output.name for output in region.outputs]
    return Fusion(region.ops, list(dict.fromkeys(inputs)), outputs, plan, describer.weights, list(describer.watched))
