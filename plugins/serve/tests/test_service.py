"""The protocol, the limits and the batching, on the simulator and without Ray."""

import asyncio
import gzip
import json
import zlib
from dataclasses import replace

import numpy as np
import pytest

import trtx
from trtx.ext import BFLOAT16, Range
from trtx_serve._batches import Batching, warm_up
from trtx_serve._offers import read_offers
from trtx_serve._protocol import DATATYPES, HEADER_LENGTH
from trtx_serve._served import Served
from trtx_serve._service import Limits, Service

X = np.array([[1, 2, 3]], np.float32)


def gather(handler, most):
    """As Ray's queue does, it hands on together the requests that are there at once."""
    waiting, tasks = [], []

    async def flush():
        await asyncio.sleep(0.01)
        batch, waiting[:] = waiting[:], []
        for (_, future), answer in zip(batch, await handler([request for request, _ in batch]), strict=True):
            future.set_result(answer)

    def put(request):
        waiting.append((request, future := asyncio.get_running_loop().create_future()))
        if len(waiting) == 1:
            tasks.append(asyncio.create_task(flush()))
        return future

    return put


class Client:
    def __init__(self, opened, gather=gather):
        self.calls, self.observed = [], []
        models = [Served(offer, model, probe, gather, self.calls.append) for offer, model, probe in opened]
        self.service = Service(models, Limits(10_000, 8), lambda *facts: self.observed.append(facts[:2]))

    async def send(self, path, body=None, **headers):
        async def chunks():
            for chunk in (
                body if isinstance(body, list) else [json.dumps(body).encode() if isinstance(body, dict) else body]
            ):
                yield await chunk.get() if isinstance(chunk, asyncio.Queue) else chunk

        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = await self.service.handle("GET" if body is None else "POST", path, headers, chunks())
        length = int(reply.headers.get(HEADER_LENGTH, len(reply.body)))
        return reply.status, json.loads(reply.body[:length]), reply.body[length:]

    def ask(self, path, body=None, **headers):
        return asyncio.run(self.send(path, body, **headers))

    def infer(self, model, body, **headers):
        return self.ask(f"/v2/models/{model}/infer", body, **headers)

    def together(self, model, requests):
        async def all_at_once():
            return await asyncio.gather(*(self.send(f"/v2/models/{model}/infer", request(**one)) for one in requests))

        return [answer[:2] for answer in asyncio.run(all_at_once())]


@pytest.fixture(scope="module")
def opened(files):
    offers = read_offers(list(files.values()), (), 16, {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTX_CACHE_DIR", str(files["rows"].with_name("cache")))
        return [(offer, *offer.warmed("simulator", lambda line: None)) for offer in offers]


@pytest.fixture
def client(opened):
    return Client(opened)


def tensor(name, array):
    data = (array.astype(np.float32) if array.dtype == BFLOAT16 else array).ravel().tolist()
    return {"name": name, "datatype": DATATYPES[array.dtype], "shape": list(array.shape), "data": data}


def request(**arrays):
    return {"inputs": [tensor(*pair) for pair in arrays.items()]}


def binary(arrays, **fields):
    inputs = [
        {**tensor(name, x), "data": None, "parameters": {"binary_data_size": x.nbytes}} for name, x in arrays.items()
    ]
    text = json.dumps({"inputs": inputs, **fields}).encode()
    return text + b"".join(x.tobytes() for x in arrays.values()), {HEADER_LENGTH: str(len(text))}


def extremes(opened, count=None):
    arrays = {}
    for name, type_ in next(offer for offer, *_ in opened if offer.name == "echo").inputs.items():
        is_whole = type_.dtype.kind in "iu"
        values = [np.iinfo(type_.dtype).min, np.iinfo(type_.dtype).max, 1, 0] if is_whole else [np.nan, -np.inf, 0.1, 0]
        arrays[name] = np.array(values[:count]).astype(type_.dtype)
    return arrays


def test_it_describes_itself_and_its_models(client):
    assert client.ask("/v2")[1] == {"name": "trtx", "version": trtx.__version__, "extensions": ["binary_tensor_data"]}
    for path in ("health/live", "health/ready", "models/rows/ready", "models/rows/versions/1/ready"):
        assert client.ask(f"/v2/{path}")[0] == 200
    assert client.ask("/v2/models/rows/versions/1") == client.ask("/v2/models/rows/")
    assert client.ask("/v2/models/rows")[1] == {
        "name": "rows",
        "versions": ["1"],
        "platform": "trtx",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}],
        "outputs": [
            {"name": "y", "datatype": "FP32", "shape": [-1, -1]},
            {"name": "best", "datatype": "INT64", "shape": [-1]},
        ],
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v2/models/row/infer", {}, 404, "no model 'row'. The models: rows, "),
        ("/v2/models/row/ready", None, 404, "no model 'row'"),
        ("/v2/models/rows/versions/2/infer", {}, 404, "no version '2'"),
        ("/v2/models/rows/config", None, 404, "nothing at"),
        ("/", None, 404, "nothing at"),
        ("/v2/models/rows/infer", None, 405, "takes POST"),
        ("/v2/health/ready", {}, 405, "takes GET"),
    ],
)
def test_other_paths_are_refused(client, path, body, status, words):
    answer = client.ask(path, body)
    assert answer[0] == status
    assert words in answer[1]["error"]


def test_it_gives_the_outputs_that_are_asked_for_with_the_id(client):
    nested = {"inputs": [{**tensor("x", X), "data": X.tolist()}], "id": "7", "outputs": [{"name": "best"}]}
    answer = {"model_name": "rows", "model_version": "1", "outputs": [tensor("best", np.array([2]))]}
    assert client.ask("/v2/models/rows/versions/1/infer", nested) == (200, {"id": "7", **answer}, b"")
    assert [one["name"] for one in client.infer("rows", request(x=X))[1]["outputs"]] == ["y", "best"]
    assert client.observed == [("rows", 200)] * 2


@pytest.mark.parametrize("count", [None, 0])
def test_every_type_passes_whole_as_json_and_as_bytes(client, opened, count):
    arrays = extremes(opened, count)
    body, headers = binary(dict(reversed(arrays.items())))
    for status, answer, _ in (client.infer("echo", request(**arrays)), client.infer("echo", body, **headers)):
        assert (status, json.dumps(answer["outputs"])) == (200, json.dumps(request(**arrays)["inputs"]))
    _, answer, rest = client.infer("echo", {**request(**arrays), "parameters": {"binary_data_output": True}})
    assert [one["parameters"]["binary_data_size"] for one in answer["outputs"]] == [x.nbytes for x in arrays.values()]
    assert rest == b"".join(x.tobytes() for x in arrays.values())


def test_each_output_chooses_between_json_and_bytes(client):
    outputs = [{"name": "best"}, {"name": "y", "parameters": {"binary_data": False}}]
    _, answer, rest = client.infer(
        "rows", {**request(x=X), "outputs": outputs, "parameters": {"binary_data_output": True}}
    )
    assert ["data" in one for one in answer["outputs"]] == [False, True]
    assert rest == np.array([2]).tobytes()


def test_a_scalar_with_odd_names(client, files):
    name = list(files)[-1]
    for data in ([1.5], 1.5):
        _, answer, _ = client.infer(name, {"inputs": [{**tensor(name, np.float32(0)), "data": data}]})
        assert answer["outputs"] == [tensor(f"{name}'\n", np.float32(3))]
    assert client.infer(name, {**request(**{name: np.float32(1)}), "parameters": {"binary_data_output": True}})[2] == (
        np.float32(2).tobytes()
    )


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("uint8", 256, "256, which does not fit UINT8"),
        ("uint8", -1, "-1, which does not fit"),
        ("int32", 1.5, "1.5, which does not fit INT32"),
        ("int32", float("nan"), "nan, which does not fit"),
        ("int64", 2**63, "does not fit INT64"),
        ("int64", 2.0**60, "does not fit INT64"),
        ("int64", True, "true, which is no value"),
        ("bool", 2, "does not fit BOOL"),
        ("float16", 70000, "does not fit FP16"),
        ("float32", 1e39, "does not fit FP32"),
        ("float32", 10**400, "does not fit FP32"),
        ("float32", "1", '"1", which is no value'),
        ("float32", None, "null, which is no value"),
    ],
)
def test_no_value_is_changed_to_fit(client, opened, name, value, words):
    body = request(**extremes(opened))
    next(one for one in body["inputs"] if one["name"] == name)["data"][1] = value
    status, answer, _ = client.infer("echo", body)
    assert status == 400
    assert f"Input {name!r}" in answer["error"]
    assert words in answer["error"]


def changed(**fields):
    return {"inputs": [{**tensor("x", X), **fields}]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe{", "not valid JSON"),
        pytest.param(b"[" * 9999, "not valid JSON", id="deep"),
        (b"[]", "must be a JSON object"),
        ({}, "lacks 'inputs'"),
        ({"inputs": [3]}, "An input must be a JSON object"),
        ({"inputs": []}, "Input 'x' is missing"),
        ({"inputs": [tensor("x", X)] * 2}, "names the input 'x' twice"),
        (request(z=X), "no input 'z'"),
        ({**request(x=X), "outputs": [{"name": "z"}]}, "no output 'z'"),
        ({**request(x=X), "outputs": [{"name": "y", "parameters": {"classification": 2}}]}, "'classification'"),
        ({**request(x=X), "id": 7}, "which must be text"),
        (changed(datatype="FP64"), "the model takes FP32"),
        (changed(shape=[-1, 3]), "whole number from 0"),
        (changed(shape=[1.0, 3]), "whole number from 0"),
        (changed(shape=[3]), "Give it 2 axes"),
        (changed(shape=[2, 3]), "has 3 elements, but its shape 2x3 takes 6"),
        (changed(data=[[1], [2], [3]]), "nested data that does not have its shape"),
        (changed(data=[1, [2], 3]), "no value of FP32"),
        (changed(data=None), "either 'data' or"),
        (request(x=np.ones((5, 3), np.float32)), "outside the range"),
        (request(x=np.ones((0, 3), np.float32)), "outside the range"),
    ],
)
def test_a_bad_request_is_told_its_cause(client, body, words):
    status, answer, _ = client.infer("rows", body)
    assert (status, client.service.held) == (400, 0)
    assert words in answer["error"]


def test_so_is_one_with_bad_bytes(client):
    body, headers = binary({"x": X})
    for spoiled, given, words in [
        (body[:-1], headers, "only 11 bytes are left"),
        (body + b"0", headers, "1 bytes more"),
        (body.replace(b": 12", b": 16"), headers, "its shape and datatype take 12"),
        (body, {}, "need the header"),
        (body, {HEADER_LENGTH: "999"}, "the body has only"),
        (body, {HEADER_LENGTH: "-1"}, "a number of bytes"),
        (body, {**headers, "content-encoding": "gzip"}, "not valid gzip"),
        (gzip.compress(body)[:-3], {**headers, "content-encoding": "gzip"}, "not one whole stream"),
    ]:
        status, answer, _ = client.infer("rows", spoiled, **given)
        assert status == 400
        assert words in answer["error"]


def test_a_body_may_be_compressed_but_never_larger_than_the_limit(client):
    text = json.dumps(request(x=X)).encode()
    assert client.infer("rows", text, content_encoding="br")[0] == 415
    assert client.infer("rows", [], content_length="10001")[0] == 413
    for size, status in ((10_000, 200), (10_001, 413)):
        body = text.ljust(size)
        assert client.infer("rows", [body[:6000], body[6000:]])[0] == status
        assert client.infer("rows", gzip.compress(body), content_encoding="gzip")[0] == status
        assert client.infer("rows", zlib.compress(body), content_encoding="deflate")[0] == status


def test_it_holds_only_so_many_requests_and_drains_those(client):
    async def scenario():
        rest, path = asyncio.Queue(), "/v2/models/rows/infer"
        held = [asyncio.create_task(client.send(path, [rest])) for _ in range(8)]
        await asyncio.sleep(0)
        assert "--max-queue" in (await client.send(path, request(x=X)))[1]["error"]
        assert (await client.send("/v2/health/ready"))[0] == 200
        draining = asyncio.create_task(client.service.drain())
        await asyncio.sleep(0.05)
        assert not draining.done()
        assert [(await client.send(f"/v2/health/{kind}"))[0] for kind in ("ready", "live")] == [503, 200]
        for _ in held:
            rest.put_nowait(json.dumps(request(x=X)).encode())
        await draining
        assert [(await one)[0] for one in held] == [200] * 8
        assert "shutting down" in (await client.send(path, request(x=X)))[1]["error"]

    asyncio.run(scenario())
    assert client.observed.count(("rows", 503)) == 2


@pytest.mark.parametrize(("model", "calls"), [("rows", [1, 2, 3]), ("columns", [1] * 6)])
def test_requests_are_joined_only_where_that_changes_no_answer(client, model, calls):
    random = np.random.default_rng(0)
    shapes = [(4, 3), (1, 3), (2, 5), (2, 3), (1, 3), (1, 5)]
    requests = [{"x": random.normal(size=shape).astype(np.float32)} for shape in shapes]
    answers = client.together(model, requests)
    assert sorted(client.calls) == calls
    assert answers == [client.together(model, [one])[0] for one in requests]


def test_only_a_request_that_has_company_or_follows_a_batch_is_queued(opened):
    queued = []

    def noting(handler, most):
        put = gather(handler, most)
        return lambda request: queued.append(request) or put(request)

    client = Client(opened, noting)
    (alone,) = client.together("rows", [{"x": X}])
    assert (alone[0], queued) == (200, [])
    assert client.together("rows", [{"x": X}] * 3) == [alone] * 3
    assert (len(queued), client.calls) == (3, [1, 3])
    for _ in range(2):  # the first of these might have been the start of another crowd
        assert client.together("rows", [{"x": X}]) == [alone]
        assert len(queued) == 4


def test_a_bad_index_spoils_only_its_own_request(client):
    answers = client.together("words", [{"ids": np.array([[number]])} for number in (1, 10, 2)])
    assert client.calls[0] == 3
    assert [status for status, _ in answers] == [200, 400, 200]
    assert "out of range" in answers[1][1]["error"]
    assert [answers[at][1]["outputs"][0]["data"] for at in (0, 2)] == [[2, 3], [4, 5]]


def test_an_overflow_widens_only_its_own_request(client):
    (alone,) = client.together("half", [{"x": X}])
    with pytest.warns(trtx.OverflowWarning):
        first, large, last = client.together("half", [{"x": X}, {"x": 1000 * X}, {"x": X}])
    assert client.calls[1] == 3
    assert first == last == alone
    assert alone[1]["outputs"][0]["data"] != pytest.approx([600.6] * 2, rel=1e-6)
    assert large[1]["outputs"][0]["data"] == pytest.approx([600600] * 2, rel=1e-6)


@pytest.mark.parametrize(("message", "status", "ready"), [("CUDA failed", 500, 503), ("It is out of memory", 503, 200)])
def test_a_fault_of_the_device_is_not_blamed_on_the_request(client, opened, monkeypatch, message, status, ready):
    def fail(*arguments, **options):
        raise trtx.TrtxError(message)

    monkeypatch.setattr(opened[0][1].executable, "run", fail)
    assert client.infer("rows", request(x=X))[0] == status
    assert client.ask("/v2/health/ready")[0] == ready


def profile(*ends, names="x"):
    return dict.fromkeys(names, Range(*ends))


def test_a_batch_stays_within_one_profile_and_the_limit():
    def groups(batching, *shapes):
        return batching.groups([dict(zip("xz", map(np.ones, one), strict=False)) for one in shapes])

    profiles = [profile((1, 1), (1, 1), (2, 8)), profile((1, 1), (1, 1), (8, 2))]
    assert groups(Batching(profiles, 16, ""), *[[(1, 8)], [(1, 2)]] * 3) == [[0, 2], [1, 3, 5], [4]]
    assert groups(Batching(profiles, 3, ""), [(2, 2)], [(2, 2)], [(1, 2)], [(8, 2)], [(1, 2)]) == [
        [0],
        [1, 2],
        [3],
        [4],
    ]
    pairs = Batching([profile((0,), (1,), (8,), names="xz")], 16, "")
    assert groups(pairs, [(2,), (1,)], [(1,), (1,)], [(0,), (0,)], [(1,), (2,)], [(2,), (2,)]) == [
        [0],
        [1, 4],
        [2],
        [3],
    ]


def test_a_real_device_is_warmed_up_at_each_batch_size(opened, monkeypatch):
    offer, model, _ = opened[0]
    shapes, run = [], model.executable.run
    monkeypatch.setattr(type(model.device), "simulated", False)
    monkeypatch.setattr(
        model.executable, "run", lambda x, *rest, **more: shapes.append(x["x"].shape) or run(x, *rest, **more)
    )
    assert warm_up(model, offer.batching)["x"].shape == (1, 3)
    assert set(shapes) == {(1, 3), (2, 3), (3, 3), (4, 3)}


@pytest.mark.parametrize(
    ("changes", "concurrency", "warmed"),
    [
        ({}, 4, [(4, 2), (3, 2), (2, 2), (1, 2)]),
        ({}, 1, [(4, 1), (3, 1), (2, 1), (1, 1)]),
        ({"max_batch": 2}, 4, [(2, 1), (1, 1)]),
        ({"refusal": "it mixes its samples"}, 4, [(2, 1)]),
    ],
)
def test_calls_that_overlap_are_warmed_if_all_batch_sizes_are(opened, monkeypatch, changes, concurrency, warmed):
    offer, model, _ = opened[0]
    rows, done, run = [], [], model.executable.run

    def warm(at_once):
        done.append((rows[-1], at_once))
        raise trtx.TrtxError("The GPU is out of memory.")  # which must not keep the server from starting

    monkeypatch.setattr(type(model.device), "simulated", False)
    monkeypatch.setattr(model, "concurrency", concurrency)
    monkeypatch.setattr(
        model.executable, "run", lambda x, *rest, **more: rows.append(len(x["x"])) or run(x, *rest, **more)
    )
    monkeypatch.setattr(model.executable, "warm", warm, raising=False)
    monkeypatch.setattr(model.executable, "flush", lambda: done.append("stored"))
    replace(offer, batching=replace(offer.batching, **changes)).finish_warming(model)
    assert done == [*warmed, "stored"]
