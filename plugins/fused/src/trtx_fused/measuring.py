"""Spends a budget of compilations on the candidates whose times are most worth knowing."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from trtx.ext import Address, FusedLaunch, Stopwatch
from trtx_fused.candidates import Candidate, Search
from trtx_fused.describing import described, kept_bytes
from trtx_fused.nodes import Node
from trtx_fused.plans import launch_of
from trtx_fused.tuning import Option, Tuner, fastest
from trtx_fused.weights import Packing, packed_bytes

_SOURCES = 120
"""Each takes a core about half a second to compile. Three times as many gain about 3%."""
_FOR_A_RANGE = 2
"""A range has several sizes to tune, and gets so many times the sources."""
_TRIED_AGAIN = 6
"""The kernels of a chain that are timed at each size of a range, since they are compiled already."""
_SLACK_NANOSECONDS, _SLACK_SHARE = 1200.0, 0.3
"""By how much an estimate may be wrong: by this time, or by this share of itself."""


class Wish(NamedTuple):
    """The lower its `order`, the sooner a candidate is timed, and at 0 in any case. It is then added to `measured`."""

    order: float
    candidate: Candidate
    measured: list[Candidate]


def measure(tuners: Sequence[Tuner], stopwatch: Stopwatch) -> None:
    """First the ways to cut, each with its likeliest tilings, and then more tilings for the cuts that won."""
    ranged = any(tuner.nearby for tuner in tuners) or len({tuner.schedule for tuner in tuners}) < len(tuners)
    sources = _SOURCES * (_FOR_A_RANGE if ranged else 1)
    rivals = [(doubt, one) for tuner in tuners for one, doubt in _doubts(tuner).items() if doubt <= 1]
    wishes = [
        Wish(round(doubt, 6) + rank / 3, candidate, option.measured)
        for doubt, option in sorted(rivals, key=lambda one: one[0])
        for rank, candidate in enumerate(option.search.candidates[:4] if doubt < 0.5 else [option.likeliest])
    ]
    _grant(wishes, sources * 2 // 3, stopwatch)
    wishes = [
        Wish((1 + rank) / option.best.nanoseconds, candidate, option.measured)
        for tuner in tuners
        for option in tuner.chosen()
        for rank, candidate in enumerate(option.search.candidates)
        if option.best.nanoseconds and candidate not in option.measured
    ]
    _grant(wishes, sources // 3, stopwatch)
    if ranged:
        _measure_nearby(tuners, _SOURCES, stopwatch)


def _doubts(tuner: Tuner) -> dict[Option, float]:
    return {
        option: regret / max(_SLACK_NANOSECONDS, _SLACK_SHARE * option.likeliest.estimate)
        for path in tuner.paths
        for option, regret in path.regrets().items()
    }


def _measure_nearby(tuners: Sequence[Tuner], budget: int, stopwatch: Stopwatch) -> None:
    """Over a range, each chosen cut gets the best tiling for each of its sizes, and those are timed at all of them."""
    compiled = defaultdict[Hashable, dict[str, Candidate]](dict)
    for option in (option for tuner in tuners for path in tuner.paths for option in path.options):
        compiled[option.search.chain.key].update({one.source.text: one for one in option.measured})
    wishes, contests = list[Wish](), dict[Option, dict[Search, list[Candidate]]]()
    chosen = [(tuner, option) for tuner in tuners for option in tuner.chosen()]
    for tuner, option in chosen:
        chain = option.search.chain
        searches = [option.search, *(Search(chain, numbers, tuner.chip) for numbers in tuner.nearby)]
        contests[option] = {search: [] for search in searches}
        for search, measured in contests[option].items():
            again = sorted(map(search.moved, compiled[chain.key].values()), key=lambda one: one.estimate)
            wishes += [Wish(0, one, measured) for one in (search.moved(option.best), *again[:_TRIED_AGAIN])]
            new = () if search is option.search else search.candidates[:3]
            wishes += [Wish((1 + at) / one.estimate, one, measured) for at, one in enumerate(new)]
    _grant(wishes, len({wish.candidate.source.text for wish in wishes if not wish.order}) + budget, stopwatch)
    wishes = []
    for option, contest in contests.items():
        winners = {one.source.text: one for one in map(fastest, contest.values())}
        wishes += [Wish(0, search.moved(one), option.kept) for one in winners.values() for search in contest]
    _grant(wishes, 0, stopwatch)


def _grant(wishes: Sequence[Wish], budget: int, stopwatch: Stopwatch) -> None:
    """`budget` counts sources, since it is compiling that takes the time."""
    granted, texts = [], set[str]()
    for wish in sorted(wishes, key=lambda wish: wish.order):
        if len(texts) < budget or wish.order <= 0 or wish.candidate.source.text in texts:
            texts.add(wish.candidate.source.text)
            granted.append(wish)
    nbytes = max((_largest(wish.candidate) for wish in granted), default=0)
    seconds = stopwatch.seconds([trial(wish.candidate) for wish in granted], nbytes)
    for wish, time in zip(granted, seconds, strict=True):
        wish.candidate.nanoseconds = time * 1e9
        wish.measured.append(wish.candidate)


def trial(candidate: Candidate) -> FusedLaunch:
    """Its launch on stand-ins: one block for all that it reads, and one for all that it writes."""
    chain = candidate.layout.chain
    written = {output.name for step in chain.steps for output in step.outputs}
    kernel = described(candidate, lambda node: "read" if node in chain.reads else "written", lambda packing: 0)
    kernel["args"] = [
        ("tensor", "written" if what in written else "read")
        if kind == "tensor"
        else (kind, 1 if kind == "number" else what)
        for kind, what in kernel["args"]
    ]
    launch = {"spans": chain.spans, "extent": chain.last.node.extent, "title": "", "ops": (), "waits": 1, "blame": 0}
    return launch_of(launch, kernel, candidate.source.text, candidate.numbers, Address)


def _largest(candidate: Candidate) -> int:
    """The bytes of the largest tensor that it reads or writes."""

    def size(node: Node) -> int:
        return math.prod(candidate.numbers[size] for size in kept_bytes(node))

    arguments, steps = candidate.source.arguments, candidate.layout.chain.steps
    sizes = [size(what) for _, what in arguments.listed if isinstance(what, Node)]
    sizes += [packed_bytes(what) for _, what in arguments.listed if isinstance(what, Packing)]
    sizes += [size(output.node) * output.dtype.itemsize // 2 for step in steps for output in step.outputs]
    return max([*sizes, *(2 * size(node) for node in arguments.inputs)])
