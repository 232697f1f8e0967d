"""`trtx serve --address` on a cluster of two nodes, beside another's application."""

import http.client
import json
import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow
OTHERS = """
import sys, ray
from ray import serve
ray.init(sys.argv[1])
serve.start(http_options={"port": int(sys.argv[2])})
serve.run(serve.deployment(lambda: "another's", ray_actor_options={"num_cpus": 0, "resources": {"head": 1}}).bind())
"""


class Cluster:
    """Its nodes are on this machine, and share the port of HTTP. Ray is told that each has a GPU."""

    def __init__(self, new_server):
        self.new_server, self.head, self.nodes = new_server, new_server(), []
        self.port, self.address = self.head.port, f"127.0.0.1:{self.head.free_port()}"
        options = ["--port", self.address.split(":")[1], "--include-dashboard=false", "--resources", '{"head": 1}']
        self.start(self.head, "--head", "--disable-usage-stats", *options)

    def made(self, server=None):
        server = server or self.new_server()
        server.port = self.port
        (server.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        server.environment.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_TOKEN="of the tests", RAY_AUTH_MODE="token"
        )
        # A head that `ray start` has made reports that its statistics are off.
        server.environment["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{self.port}"
        return server

    def start(self, node, *options, **variables):
        command = [
            sys.executable,
            "-c",
            "from ray.scripts.scripts import main; main()",
            "start",
            "--num-cpus",
            0,
            "--num-gpus",
            1,
        ]
        self.made(node).start(
            *command, "--dashboard-agent-listen-port", 0, "--object-store-memory", 10**8, *options, **variables
        )
        assert node.process.wait(120) == 0, node.log
        return node

    def add_node(self):
        first = 20000 + 1000 * len(self.nodes)
        ports = ["--min-worker-port", first, "--max-worker-port", first + 999]
        own = ["--node-ip-address", f"127.0.0.{2 + len(self.nodes)}", *ports]
        self.nodes.append(
            self.start(self.new_server(), "--address", self.address, *own, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")
        )
        return self.nodes[-1]

    def serve(self, *arguments):
        return self.made().serve("--address", self.address, *arguments)


@pytest.fixture(scope="module")
def cluster(new_server):
    made = Cluster(new_server)
    made.add_node()
    return made


def look_up(server, number):
    """The status, or None if the connection broke. An answer must be right."""
    body = json.dumps({"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1, 1], "data": [number]}]})
    try:
        status, answer = server.ask("/v2/models/words/infer", body, seconds=20)
    except (OSError, http.client.HTTPException):
        return None
    assert status != 200 or answer["outputs"][0]["data"] == [2 * number, 2 * number + 1]
    return status


def test_a_node_is_killed_under_load_and_service_goes_on(cluster, files, tmp_path):
    server = cluster.serve(shutil.copy(files["words"], tmp_path))
    server.until(lambda: "Ready" in server.log)
    (tmp_path / "words.trtx").unlink()  # no node has the file now
    assert [len(node.replicas()) for node in (cluster.head, cluster.nodes[0])] == [1, 1]
    statuses, done = [], threading.Event()

    def load(first):
        while not done.is_set():
            statuses.extend(look_up(server, number % 10) for number in range(first, first + 3))

    def serves_well():
        start = len(statuses)
        server.until(lambda: len(statuses) > start + 100 or any(one.done() for one in clients))
        return set(statuses[start:]) == {200}

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(load, first) for first in range(8)]
        try:
            server.until(serves_well)
            assert server.ask("/v2/metrics")[1].count(b'trtx_requests_total{model="words"') == 2
            for process in cluster.nodes[0].processes():
                process.kill()
            server.until(serves_well)
            node = cluster.add_node()
            server.until(lambda: server.ask("/v2/metrics")[1].count(b"trtx_requests_held{") == 2)
            server.until(serves_well)
        finally:
            done.set()
    for client in clients:
        client.result()
    assert len(node.replicas()) == 1
    assert len(statuses) - Counter(statuses)[200] <= 3 * len(clients), Counter(statuses)

    server.process.terminate()
    assert server.process.wait(90) == 0, server.log
    left = ("ServeReplica", "ServeController", "ProxyActor")
    server.until(lambda: not any(map(cluster.head.processes, left)))


def test_it_leaves_the_applications_of_others_alone(cluster, files):
    other = cluster.made().start(sys.executable, "-c", OTHERS, cluster.address, cluster.port)
    assert other.process.wait(120) == 0, other.log
    elsewhere = cluster.serve(files["words"], "--port", other.free_port())
    assert elsewhere.process.wait(120) == 2
    assert f"--host 127.0.0.1 --port {cluster.port}" in elsewhere.log

    server = cluster.serve(files["words"])
    server.until(lambda: "Ready" in server.log)
    second = cluster.serve(files["rows"])  # its paths are taken
    assert second.process.wait(120) == 2
    assert "/v2" in second.log.splitlines()[-1]
    assert (look_up(server, 3), server.ask("/")) == (200, (200, b"another's"))
    server.process.terminate()
    assert server.process.wait(90) == 0, server.log
    server.until(lambda: not cluster.head.replicas())
    assert server.ask("/") == (200, b"another's")
