"""From a graph to its fused regions."""

from collections.abc import Collection, Sequence

from trtx import Graph, Op
from trtx.ext import Catalog, Chip, Fusion, Stopwatch
from trtx_fused.describing import Describer
from trtx_fused.ladder import ladder
from trtx_fused.measuring import measure
from trtx_fused.nodes import Attention, Input
from trtx_fused.regions import Finder, Region
from trtx_fused.stages import Schedule
from trtx_fused.tuning import NoTiling, Tuner

LIKELY_CHIP = Chip((9, 0), 132, 227 << 10)
_OLDEST = (8, 0)
Planned = tuple[Region, Schedule, list[Tuner]]


def finds(graph: Graph, catalog: Catalog) -> bool:
    return bool(Finder(graph, catalog).regions())


def fuse(graph: Graph, catalog: Catalog, stopwatch: Stopwatch | None, spared: Collection[Op]) -> list[Fusion]:
    chip = stopwatch.chip if stopwatch else LIKELY_CHIP
    if chip.capability < _OLDEST:
        return []
    finder = Finder(graph, catalog)
    finder.declined.update(dict.fromkeys(spared, "the layers are faster"))
    planned = plan_regions(graph, finder, chip, measured=bool(stopwatch))
    if stopwatch:
        measure([tuner for _, _, tuners in planned for tuner in tuners], stopwatch)
    return [fusion_of(*one) for one in planned]


def plan_regions(graph: Graph, finder: Finder, chip: Chip, *, measured: bool) -> list[Planned]:
    """A guess is made only for the optimal shapes."""

    def planned(region: Region) -> Planned:
        schedule = Schedule(region.outputs)
        rungs = ladder(graph, region.sizes, schedule.nodes)[: None if measured else 1]
        return region, schedule, [Tuner(schedule, numbers, nearby, chip) for numbers, nearby in rungs]

    while True:
        try:
            return list(map(planned, finder.regions()))
        except NoTiling as failure:
            finder.declined[failure.op] = str(failure)


def fusion_of(region: Region, schedule: Schedule, tuners: Sequence[Tuner]) -> Fusion:
    describer, rules = Describer(), region.sizes.rules
    schedules = [describer.schedule([one.kept or [one.best] for one in tuner.chosen()]) for tuner in tuners]
    plan = {
        "sizes": rules,
        "equal": [[*pair, op] for pair, op in region.sizes.equal.items()],
        "extents": list(dict.fromkeys(node.extent for node in schedule.nodes)),
        "multiprocessors": tuners[0].chip.multiprocessors,
        "outputs": {one.name: [list(map(one.size, axis)) for axis in one.axes] for one in region.outputs},
        "texts": list(describer.texts),
        "schedules": schedules,
    }
    given = (node.mask if isinstance(node, Attention) else node for node in schedule.nodes)
    inputs = [node.name for node in given if isinstance(node, Input) and node.values is None]
    inputs += [name for kind, name, *_ in rules.values() if kind == "input"]
    outputs = [output.name for output in region.outputs]
    return Fusion(region.ops, list(dict.fromkeys(inputs)), outputs, plan, describer.weights, list(describer.watched))
