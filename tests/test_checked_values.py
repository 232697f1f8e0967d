"""Values that are out of range: the references refuse what the device does, and constants need no check."""

from dataclasses import replace

import numpy as np
import pytest

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import Settings, plan, prepare
from trtx.tooling import shipped_cases

REFUSED = [
    case
    for case in shipped_cases()
    if case.expect.error and case.origin.file.name in ("checks.toml", "division.toml", "out_of_range.toml")
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case.label)
def test_the_reference_raises_the_same_error(case):
    prepared = prepare(case)
    with pytest.raises(trtx.TrtxError) as raised:
        trtx.reference(prepared.graph, prepared.feeds[0])
    assert case.expect.error in str(raised.value)


@pytest.mark.parametrize(("op", "slot"), [("gather", "Index"), ("elementwise_mod", "Y"), ("elementwise_div", "Y")])
def test_only_an_operand_that_varies_is_checked_on_the_device(op, slot):
    inputs = {"x": TensorType("int64", [-1]), "k": TensorType("int64", [1])}
    varying = Graph(inputs, [Op(op, {"X": "x", slot: "k"}, {"Out": "y"})], ["y"])
    constant = replace(varying, inputs={"x": inputs["x"]}, weights={"k": np.array([-2])})
    for graph in (varying, constant):
        (engine,) = plan(graph, Settings.of(graph, shapes={"x": ([2], [3], [4])})).steps
        assert bool(engine.status) == (graph is varying)
