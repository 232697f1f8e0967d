"""A model that is passed to another process."""

import multiprocessing
import pickle
import warnings
from operator import methodcaller

import numpy as np
import pytest

import trtx
from trtx import RebuildWarning, TrtxError, converter
from trtx.ext import Registry, installed

pytestmark = pytest.mark.usefixtures("simulated")
X = {"x": np.float32([1, 2, 3])}


def sent(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture
def model(scaled):
    return trtx.compile(scaled(2), concurrency=3)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_a_worker_runs_a_model_whose_file_is_gone(model, tmp_path, method):
    model.save(file := tmp_path / "m.trtx")
    opened = trtx.open(file)
    file.unlink()
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(methodcaller("run", X), [model, opened]).get(60)
    assert [outputs["y"].tolist() for outputs in results] == [[2, 4, 6]] * 2


def test_it_is_a_whole_model_of_its_own(model, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with sent(model) as other:
            model.close()
            assert (isinstance(other, trtx.Model), other.concurrency, other.settings) == (True, 3, model.settings)
            other.save(tmp_path / "m.trtx")
            for one in (other, sent(other), trtx.open(tmp_path / "m.trtx")):
                assert one.submit(X).result()["y"].tolist() == [2, 4, 6]
    with pytest.raises(TrtxError, match="closed"):
        other.run(X)


def test_it_needs_a_device_only_once_it_is_used_and_then_takes_that_of_its_process(model, monkeypatch):
    monkeypatch.setenv("TRTX_DEVICE", "abacus")
    other = sent(sent(model))
    assert other.graph.outputs == ("y",)
    with pytest.raises(TrtxError, match="abacus"):
        other.run(X)
    monkeypatch.setenv("TRTX_DEVICE", "simulator")
    assert other.run(X)["y"].tolist() == [2, 4, 6]


@pytest.mark.parametrize(("simulated_there", "asked_for"), [(True, "auto"), (False, "cuda")])
def test_the_kind_of_device_travels_without_its_index(model, monkeypatch, simulated_there, asked_for):
    asked, simulator = [], model.device
    model.device = type("Device", (), {"name": "cuda", "simulated": simulated_there})
    monkeypatch.delenv("TRTX_DEVICE")
    monkeypatch.setattr("trtx._model.sent.open_device", lambda name: asked.append(name) or simulator)
    assert (sent(model).device, asked) == (simulator, [asked_for])


def test_on_other_hardware_it_is_built_again(model, monkeypatch):
    other = sent(model)
    monkeypatch.setattr(type(model.device), "description", "another")
    with pytest.warns(RebuildWarning, match="sent to this process.*is now another"):
        assert other.run(X)["y"].tolist() == [2, 4, 6]


def test_damage_on_the_way_and_an_op_that_the_worker_lacks_are_named(model, monkeypatch):
    data = pickle.dumps(model)
    with pytest.raises(TrtxError, match="damaged"):
        pickle.loads(data.replace(np.float32([2, 2, 2]).tobytes(), bytes(12))).run(X)
    monkeypatch.delitem(installed().converters, "elementwise_mul")
    with pytest.warns(RebuildWarning), pytest.raises(TrtxError, match="elementwise_mul"):
        pickle.loads(data).run(X)


def test_a_closed_model_is_refused_and_one_that_never_opened_can_be_closed(model):
    other = sent(model)
    for one in (model, other):
        one.close()
        with pytest.raises(TrtxError, match="closed"):
            pickle.dumps(one)


def test_an_op_that_would_mean_something_else_in_the_worker_is_refused(chain, plugin):
    own = converter("relu", reference=lambda x: -x, overrides="activations")(lambda net, x: -x)
    model = trtx.compile(chain("relu"), registry=Registry({"mine": plugin(converters=[own])}))
    with pytest.raises(TrtxError, match="'relu' comes from mine, which is not installed"):
        pickle.dumps(model)
