"""`net.check`: faults of values, found on the device."""

import numpy as np
import pytest

import trtx
from trtx import TrtxError, converter
from trtx.ext import Registry

pytestmark = pytest.mark.usefixtures("simulated")


@converter("picky", reference=lambda x: x + 1)
def picky(net, x):
    net.check(x < 10, "a value is 10 or more")
    return x + 1


@pytest.fixture
def registry(plugin):
    return Registry({"picky": plugin(converters=[picky])})


@pytest.mark.parametrize(("largest", "blamed"), [(10, r"picky \(t1\)"), (9, r"picky \(y\)")])
def test_the_first_failed_check_names_its_op_and_the_model_stays_usable(chain, registry, tmp_path, largest, blamed):
    trtx.compile(chain("picky", "picky", shape=[-1]), shapes={"x": ([0], [3], [3])}, registry=registry).save(
        tmp_path / "m.trtx"
    )
    model = trtx.open(tmp_path / "m.trtx", registry=registry)
    with pytest.raises(TrtxError, match=f"{blamed}: a value is 10 or more"):
        model.run({"x": np.float32([0, largest, 0])})
    assert model.run({"x": np.float32([0, 8])})["y"].tolist() == [2, 10]
    assert model.run({"x": np.float32([])})["y"].tolist() == []
