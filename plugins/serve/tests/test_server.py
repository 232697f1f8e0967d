"""`trtx serve` on a cluster of its own, with the real tritonclient. The first tests share one server."""

import ipaddress
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import trtx
from trtx_serve._cluster import Site

BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 1]}]}
INFER = "/v2/models/rows/infer"
QUEUE = 24


@pytest.fixture(scope="module")
def server(new_server, files):
    return new_server().serve(*files.values(), "--max-body", "16MB", "--max-queue", QUEUE).ready()


@pytest.fixture(scope="module")
def triton(isolated):
    import tritonclient.http

    return tritonclient.http


def infer(triton, server, model, arrays, *, binary=True, **options):
    inputs = []
    for name, array in arrays.items():
        datatype = "BF16" if array.dtype.name == "bfloat16" else triton.np_to_triton_dtype(array.dtype)
        inputs.append(triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary))
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        return client.infer(model, inputs, **options)


def metric(server, name, **labels):
    """Summed over the replicas."""
    rows = re.findall(rf"^{name}{{(.*)}} (\S+)$", server.ask("/metrics")[1].decode(), re.MULTILINE)
    return sum(float(value) for own, value in rows if all(f'{key}="{one}"' in own for key, one in labels.items()))


def half_sent(server):
    """A request that is held until `finish` sends its last byte."""
    connection, body = server.connect(), json.dumps(BODY).encode()
    connection.request("POST", INFER, body[:-1], {"Content-Length": len(body)})
    return connection


def finish(connection):
    connection.send(b"}")
    status = connection.getresponse().status
    connection.close()
    return status


def listeners(server):
    addresses = {(one.pid, ipaddress.ip_address(one.laddr.ip)) for one in server.sockets() if not one.raddr}
    return {(pid, str(getattr(address, "ipv4_mapped", None) or address)) for pid, address in addresses}


def test_every_port_is_on_loopback_and_nothing_else_is_asked(server):
    (replica,) = server.replicas()
    assert {address for _, address in listeners(server)} == {"127.0.0.1"}
    assert {replica.pid, server.process.pid} < {pid for pid, _ in listeners(server)}
    assert server.reached == []


def test_tritonclient_reads_what_is_served(server, triton, files):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.get_server_metadata()["name"] == "trtx"
        for name in files:
            assert client.is_model_ready(name, "1")
            assert client.get_model_metadata(name)["name"] == name
        assert not client.is_model_ready("other")
    assert "rows is batched, up to 4 samples" in server.log


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_infers(server, triton, binary, compression):
    x = np.array([[0, 1], [np.nan, -np.inf], [-np.inf, 5]], np.float32)
    outputs = [triton.InferRequestedOutput("y", binary_data=binary)]
    packing = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = infer(triton, server, "rows", {"x": x}, binary=binary, outputs=outputs, request_id="a", **packing)
    np.testing.assert_allclose(result.as_numpy("y"), [[0.268941, 0.731059], [np.nan] * 2, [0, 1]], atol=1e-6)
    assert (result.get_response()["id"], result.as_numpy("best")) == ("a", None)


@pytest.mark.parametrize("size", [0, 3, 600_000])
def test_tritonclient_passes_each_type(server, triton, files, size):
    arrays = {name: (np.arange(size) % 100).astype(one.dtype) for name, one in trtx.load(files["echo"]).inputs.items()}
    result = infer(triton, server, "echo", arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(name), array)


def test_tritonclient_passes_a_scalar_with_odd_names(server, triton, files):
    name = list(files)[-1]
    assert infer(triton, server, name, {name: np.array(2, np.float32)}).as_numpy(f"{name}'\n").tolist() == 4


def test_requests_are_joined_and_a_bad_one_spoils_no_other(server, triton):
    def look_up(number):
        try:
            return infer(triton, server, "words", {"ids": np.array([[number]])}).as_numpy("y").ravel().tolist()
        except triton.InferenceServerException as error:
            return error.status(), "out of range" in error.message()

    def some_are_joined():
        with ThreadPoolExecutor(QUEUE // 2) as pool:
            answers = list(pool.map(look_up, numbers := list(range(11)) * 4))
        assert answers == [[2 * number, 2 * number + 1] if number < 10 else ("400", True) for number in numbers]
        return metric(server, "trtx_batch_requests_sum", model="words") > metric(
            server, "trtx_batch_requests_count", model="words"
        )

    server.until(some_are_joined, 60)
    good, bad = (metric(server, "trtx_requests_total", model="words", status=status) for status in (200, 400))
    assert good == 10 * bad > 0


def test_too_large_a_body_gets_413_even_in_chunks(server):
    assert server.ask(INFER, b" " * 16_000_001)[0] == 413
    assert server.ask(INFER, iter([b" " * 1_000_000] * 17))[0] == 413
    assert server.ask(INFER, iter([json.dumps(BODY).encode(), b" "]))[0] == 200


def test_a_full_queue_gets_503_and_clients_that_leave_make_room(server):
    held = [half_sent(server) for _ in range(QUEUE)]
    server.until(lambda: metric(server, "trtx_requests_held") == QUEUE)
    assert server.ask(INFER, BODY)[0] == 503
    assert server.ask("/v2/health/live")[0] == 200
    assert finish(held.pop()) == 200
    for connection in held:
        connection.close()
    server.until(lambda: metric(server, "trtx_requests_held") == 0)


def test_a_second_server_does_not_share_the_port(server, new_server, files):
    second = new_server().serve(files["rows"], "--port", server.port)
    assert second.process.wait(60) == 2
    assert "Address already in use" in second.log


def test_a_replica_that_is_killed_comes_back(server):
    (replica,) = server.replicas()
    replica.kill()
    server.until(lambda: server.ask(INFER, BODY)[0] == 200)
    assert [one.pid for one in server.replicas()] != [replica.pid]
    assert {address for _, address in listeners(server)} == {"127.0.0.1"}


def drains(server, stop):
    held = half_sent(server)
    server.until(lambda: metric(server, "trtx_requests_held") == 1)
    stop()
    server.until(lambda: server.ask(INFER, BODY)[0] == 503)
    assert finish(held) == 200
    assert server.process.wait(60) == 0
    server.until(lambda: not server.processes(), 10)
    assert "Traceback" not in server.log


def test_sigterm_drains_and_leaves_no_process(server):
    drains(server, server.process.terminate)
    Site("127.0.0.1", server.port, None, "simulator").check()  # the next can start at once


def slow_to_list(server):
    """Its replicas listen for up to 2 s before Ray lists them."""
    server.environment["RAY_SERVE_CONTROL_LOOP_INTERVAL_S"] = "2"
    return server


def test_a_replica_opens_all_its_models_before_warming_takes_any_memory(isolated):
    from trtx_serve._replica import Replica

    offers = Mock()
    for offer in (offers.first, offers.second):
        offer.warmed.return_value, offer.batching.most = (object(), None), 1
    Replica._open_all(Mock(), [offers.first, offers.second], "cuda")
    steps = [name for name, _, _ in offers.mock_calls]
    assert steps == ["first.warmed", "second.warmed", "first.finish_warming", "second.finish_warming"]


def test_a_replica_gives_metrics_and_drains_from_its_first_answer(new_server, files):
    server = slow_to_list(new_server()).serve(files["rows"]).ready()
    assert server.ask("/metrics")[1].count(b"trtx_requests_held{") == 1
    drains(server, server.process.terminate)


@pytest.mark.slow
def test_sigterm_drains_a_replica_while_another_still_starts(new_server, files):
    server = new_server().serve(files["rows"], "--replicas", 2)
    server.until(server.replicas)[0].suspend()
    drains(server.ready(), server.process.terminate)
    assert "Ready" not in server.log


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--proxy",)], ids=["directly", "through the proxy"])
def test_a_replica_that_comes_up_during_the_drain_takes_no_request(new_server, files, flags):
    server = new_server().serve(files["rows"], "--replicas", 2, *flags)
    late = server.until(server.replicas)[0]
    late.suspend()
    held = half_sent(server.ready())
    server.until(lambda: metric(server, "trtx_requests_held") == 1)
    server.process.terminate()
    server.until(lambda: server.ask(INFER, BODY)[0] == 503)
    late.resume()

    def both_have_refused():
        assert server.ask(INFER, BODY)[0] == 503
        return server.ask("/metrics")[1].count(b'status="503"') == 2

    server.until(both_have_refused, 25)
    assert finish(held) == 200
    assert server.process.wait(60) == 0


@pytest.mark.slow
def test_a_replica_that_listens_but_is_not_listed_at_sigterm_drops_no_request(new_server, files):
    server = slow_to_list(new_server()).serve(files["rows"])
    held = server.until(lambda: half_sent(server))
    server.process.terminate()
    server.until(lambda: server.ask(INFER, BODY)[0] == 503, 20)
    assert finish(held) in (200, 503)
    assert server.process.wait(60) == 0


@pytest.mark.slow
def test_sigterm_while_no_replica_is_up_ends_it_quietly(new_server, files):
    server = new_server().serve(files["rows"])
    server.until(lambda: "Ready" in server.log)
    (first,) = server.replicas()
    first.kill()
    server.until(lambda: set(server.replicas()) - {first}).pop().suspend()
    server.process.terminate()
    assert server.process.wait(60) == 0, server.log
    assert "Traceback" not in server.log


@pytest.mark.slow
def test_a_replica_that_hangs_does_not_hide_the_metrics_of_the_others(new_server, files):
    server = new_server().serve(files["rows"], "--replicas", 2)
    server.until(lambda: "Ready" in server.log)
    connection = server.connect()

    def scrape():
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        return response.status, response.read().count(b"trtx_requests_held{")

    assert scrape() == (200, 2)
    client = connection.sock.getsockname()
    (other,) = (one for one in server.replicas() if client not in [own.raddr for own in one.net_connections()])
    other.suspend()
    assert scrape() == (200, 1)
    other.resume()
    connection.close()


@pytest.mark.slow
def test_the_port_is_held_before_a_replica_listens_and_only_that_port_is_open_to_others(new_server, files):
    server = new_server().serve(files["rows"], "--host", "0.0.0.0")
    server.until(lambda: server.processes("gcs_server"))
    with pytest.raises(trtx.TrtxError, match="already in use"):
        Site("127.0.0.1", server.port, None, "simulator").check()
    server.ready()
    sockets = (one for one in server.sockets() if not one.raddr)
    assert {own.laddr.port for own in sockets if not own.laddr.ip.endswith("127.0.0.1")} == {server.port}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--proxy",)], ids=["directly", "through the proxy"])
def test_replicas_share_the_requests_and_ctrl_c_drains(new_server, files, shared, flags):
    folder, server = shared / "models" / "pplcnet_textline_ori", new_server()
    server.serve(files["rows"], folder, "--replicas", 2, *flags).until(lambda: "Ready" in server.log)
    assert {server.ask(INFER, BODY)[0] for _ in range(40)} == {200}
    counts = re.findall(r'^trtx_requests_total{.*model="rows".*} (\S+)$', server.ask("/metrics")[1].decode(), re.M)
    assert sum(map(float, counts)) == 40
    assert len(counts) == 2
    assert {address for _, address in listeners(server)} == {"127.0.0.1"}
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        x, (right,) = inputs["x"], expected.values()
    body = {"inputs": [{**BODY["inputs"][0], "shape": x.shape, "data": x.tolist()}]}
    (output,) = server.ask(f"/v2/models/{folder.name}/infer", body)[1]["outputs"]
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), right, atol=1e-4)
    drains(server, lambda: os.killpg(server.process.pid, signal.SIGINT))


@pytest.mark.slow
@pytest.mark.parametrize("waits_for", ["gcs_server", "ServeReplica"])
def test_sigterm_while_it_starts_leaves_no_process(new_server, files, waits_for):
    server = new_server().serve(*files.values())
    server.until(lambda: server.processes(waits_for))
    server.process.terminate()
    server.process.wait(60)
    server.until(lambda: not server.processes(), 10)
    assert "Traceback" not in server.log


@pytest.mark.slow
def test_a_model_that_cannot_be_built_ends_it_with_the_cause(new_server, files):
    server = new_server()
    server.environment["TRTX_CONCURRENCY"] = "many"  # it is first read where a model is opened
    assert server.serve(files["rows"]).process.wait(120) == 2
    assert re.match(r"error: rows: .*TRTX_CONCURRENCY", server.log.splitlines()[-1])
    server.until(lambda: not server.processes(), 10)
