"""Fuses a graph in any of the ways that tuning could choose, and holds the kernels to the reference."""

import math
import random
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np

from trtx.ext import Chip, Planner, Settings, installed
from trtx.tooling import evaluate_graph
from trtx_fused import fusing, ladder, regions, shares, tuning
from trtx_fused.nodes import Dense

CHIPS = [
    Chip((8, 6), 1, 99 << 10),
    Chip((8, 7), 4, 163 << 10),
    Chip((8, 9), 20, 99 << 10),
    Chip((9, 0), 2, 227 << 10),
    Chip((9, 0), 132, 227 << 10),
]


def fused_anyhow(graph, catalog, seed, real=None):
    """With a chip, cuts, tilings and shares of the threads that are drawn, and in any region, whatever the time.

    The kernels can run on the `real` chip, if one is given.
    """
    pick = random.Random(seed)
    real = real or CHIPS[-1]
    fitting = [one for one in CHIPS if one.shared_bytes <= real.shared_bytes]
    chip = pick.choice([one for one in fitting if one.capability < (9, 0) or one.capability == real.capability])

    def measure(tuners, *_):
        for option in (option for tuner in tuners for path in tuner.paths for option in path.options):
            option.measured = [option.likeliest]
            option.likeliest.nanoseconds = pick.random() ** 2
        for option in [option for tuner in tuners for option in tuner.chosen()]:
            drawn = pick.choices(option.search.candidates, k=1 + (len(tuners) > 1 and pick.random() < 0.2))
            drawn[0].nanoseconds = option.likeliest.nanoseconds
            option.measured, option.kept = drawn[:1], drawn

    def is_worth_piping(tuner, node):
        return isinstance(node, Dense) and not (node.block or node.is_vector) and pick.random() < 0.6

    def any_share(tile, options, best=shares._best):
        return best(tile, [pick.choice(list(options))])

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(fusing, "measure", measure))
        stack.enter_context(mock.patch.object(regions, "_LEAST_WEIGHED", 0))
        stack.enter_context(mock.patch.object(tuning, "_HOPELESS", math.inf))
        stack.enter_context(mock.patch.object(tuning.Tuner, "_is_worth_piping", is_worth_piping))
        stack.enter_context(mock.patch.object(ladder, "_RUNGS", (0, pick.choice([0, 0, -3]))))
        if pick.random() < 0.5:
            stack.enter_context(mock.patch.object(shares, "_best", any_share))
            _forget_shares()
            stack.callback(_forget_shares)
        return fusing.fuse(graph, catalog, SimpleNamespace(chip=chip), ())


def _forget_shares():
    for function in vars(shares).values():
        getattr(function, "cache_clear", int)()


class Proof:
    """A draft, and its regions."""

    def __init__(self, draft, seed=0, registry=None, chip=None, **options):
        self.draft, self.registry, loaded = draft, registry or installed(), draft.graph()
        settings = Settings.of(loaded, precision="fp16", shapes=draft.ranges, **options)
        self.graph = Planner(loaded, settings, self.registry).graph
        self.fusions = fused_anyhow(self.graph, self.registry, seed, chip)
        self.dtypes = {name: value.dtype for name, value in self.graph.values.items()}

    @property
    def fused_share(self):
        return sum(len(fusion.ops) for fusion in self.fusions) / len(self.graph.ops)

    def region_inputs(self, feed):
        names = [name for fusion in self.fusions for name in fusion.inputs]
        return evaluate_graph(self.graph.with_outputs(names), feed, self.registry.converters)

    def run(self, machine, feed, *, backwards=False):
        """The outputs and the status word of each region, whose inputs are the reference's."""
        given = self.region_inputs(feed)
        return [machine.run(fusion, given, self.dtypes, backwards=backwards) for fusion in self.fusions]

    def check(self, machine):
        feeds = self.draft.feeds()
        for at, feed in enumerate(feeds * (2 if len(feeds) == 1 else 1)):
            for outputs, status in self.run(machine, feed, backwards=bool(at % 2)):
                check_outputs(self.graph, feed, outputs, self.registry)
                assert not status, "finite data sets the status word"


def check_outputs(graph, feed, outputs, registry):
    """The error may be a few times that of the reference itself, when each op's result is rounded to fp16."""
    choices = {op.writes[0]: op for op in graph.ops if op.type == "arg_max" and op.writes[0] in outputs}
    graph = graph.with_outputs([*outputs, *(op.reads[0] for op in choices.values())])
    right, rough = (evaluate_graph(graph, feed, registry.converters, *how) for how in ((), (_in_fp16,)))
    for name, found in outputs.items():
        assert found.shape == right[name].shape, f"{name} has the shape {found.shape}, not {right[name].shape}"
        if op := choices.get(name):  # of channels that all but tie, any may win
            name, axis = op.reads[0], op.attrs["axis"]
            wanted = right[name].max(axis, keepdims=True)
            found = np.take_along_axis(right[name], found.reshape(wanted.shape), axis)
        else:
            wanted = right[name]
        allowed = 8 * np.abs(rough[name] - right[name]).max() + 4e-3 * np.abs(wanted).max() + 1e-4
        wrong = ~(np.abs(found.astype(float) - wanted) <= allowed)
        assert not wrong.any(), (
            f"{wrong.sum()} elements of {name} {found.shape} are off by more than {allowed:.2g}. "
            f"At {np.argwhere(wrong)[0]} it is {found[wrong][0]}, not {wanted[wrong][0]}"
        )


def _in_fp16(converter, op, lookup, evaluate=evaluate_graph.__defaults__[0]):
    def rounded(value):
        return value.astype(np.float16).astype(np.float32) if value.dtype == np.float32 else value

    return {name: rounded(one) for name, one in evaluate(converter, op, lambda name: rounded(lookup(name))).items()}
