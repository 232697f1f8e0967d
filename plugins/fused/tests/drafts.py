"""A graph that is drawn op by op, and evaluated at a few sets of shapes as it grows."""

import math
import random
from contextlib import contextmanager

import numpy as np

import trtx
from trtx import Graph, Op, TensorType, TrtxError


class Misfit(Exception):
    """What was drawn does not suit the tensor, at one of its shapes."""


class Draft(random.Random):
    """`samples` has each tensor's value at each set of shapes."""

    most_elements = 60_000

    def __init__(self, seed, samples=1):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.samples = [{} for _ in range(samples)]
        self.inputs, self.ranges, self.weights, self.ops, self.outputs = {}, {}, {}, [], []
        self.blocks = []

    def __new__(cls, *_, **__):  # Python 3.10 hands these to Random
        return super().__new__(cls)

    def graph(self):
        return Graph(self.inputs, self.ops, self.outputs, self.weights).with_outputs(self.outputs)

    def chance(self, share):
        return self.random() < share

    def one_of(self, *options):
        return self.choice(options)

    def shapes(self, name):
        return [sample[name].shape for sample in self.samples]

    def shape(self, name):
        """With -1 for a size that varies."""
        return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*self.shapes(name), strict=True)]

    def input(self, shapes, dtype="float32"):
        name, sizes = f"x{len(self.inputs)}", np.array(shapes, int).reshape(len(shapes), -1)
        for sample, shape in zip(self.samples, shapes, strict=True):
            values = self.numbers.integers(0, 256, shape) if dtype == "uint8" else self.numbers.normal(size=shape)
            sample[name] = np.asarray(values).astype(dtype)
        self.inputs[name] = TensorType(dtype, self.shape(name))
        self.ranges[name] = [tuple(one.tolist()) for one in (sizes.min(0), sizes[-1], sizes.max(0))]
        return name

    def constant(self, values, dtype="float32"):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(values, dtype)
        return name

    def weight(self, *shape, spread=1.0, mean=0.0):
        return self.constant(self.numbers.normal(mean, spread, shape))

    def spread(self, name):
        """The root of its mean square, by which weights are divided so that results stay near 1."""
        return max(math.sqrt(np.mean(np.square(self.samples[-1][name], dtype=float))), 0.05)

    def op(self, kind, inputs, slot="Out", count=None, registry=None, **attrs):
        inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
        names = [f"t{len(self.ops)}_{at}" for at in range(count or 1)]
        op = Op(kind, inputs, {slot: names}, attrs)
        for sample in self.samples:
            given = {name: sample[name] for name in op.reads if name not in self.weights}
            types = {name: TensorType(value.dtype, value.shape) for name, value in given.items()}
            try:
                results = trtx.reference(Graph(types, [op], names, self.weights), given, registry=registry)
            except TrtxError as error:
                raise Misfit(error) from error
            self.require(all(0 < one.size <= self.most_elements for one in results.values()))
            self.require(all(one.dtype.kind != "f" or np.abs(one).max() < 2000 for one in results.values()))
            sample.update(results)
        self.ops.append(op)
        return names if count else names[0]

    def require(self, condition):
        if not condition:
            raise Misfit

    @contextmanager
    def attempt(self):
        """What does not fit is taken back."""
        ops, outputs, inputs = list(self.ops), list(self.outputs), dict(self.inputs)
        try:
            yield
        except Misfit:
            self.ops, self.outputs, self.inputs = ops, outputs, inputs
            self.ranges = {name: self.ranges[name] for name in inputs}

    def feeds(self):
        return [{name: sample[name] for name in self.inputs} for sample in self.samples]
