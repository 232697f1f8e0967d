"""Small models, and real servers. Ray and Triton start only under benchmarks/loopback.py."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from loopback import is_isolated

import trtx
from trtx import Graph, Op, TensorType
from trtx.ext import BFLOAT16

TYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", BFLOAT16]
ODD = 'odd "name" 100% é?#\\'
# Records and refuses each attempt of a Python process to reach anything but this machine.
WATCH = """
import os, re, sys
def watch(event, arguments):
    address = arguments[1] if event == "socket.connect" else arguments if event == "socket.getaddrinfo" else None
    if isinstance(address, tuple) and not re.fullmatch(r"None|127[.0-9]+|::1|localhost", str(address[0])):
        with open(os.environ["REACHED"], "a") as file:
            print(address[0], file=file)
        raise OSError("only this machine may be reached")
sys.addaudithook(watch)
"""


def _graphs():
    """Each with its options."""
    table = np.arange(20, dtype=np.float32).reshape(10, 2)
    rows = {"x": [(1, 1), (2, 3), (4, 8)]}
    x = {"x": TensorType("float32", [-1, -1])}
    ids = {"ids": TensorType("int64", [-1, -1])}
    lookup = [Op("lookup_table_v2", {"W": "table", "Ids": "ids"}, {"Out": "y"})]
    both = [Op("softmax", {"X": "x"}, {"Out": "y"}), Op("arg_max", {"X": "x"}, {"Out": "best"}, {"axis": 1})]
    squared = [Op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"})]
    weights = {"w": np.full((3, 2), 100.1, np.float32)}
    kinds = {np.dtype(one).name: TensorType(one, [-1]) for one in TYPES}
    scalar = [Op("scale", {"X": ODD}, {"Out": f"{ODD}'\n"}, {"scale": 2.0})]
    return {
        "rows": (Graph(x, both, ["y", "best"]), {"shapes": rows}),
        "columns": (Graph(x, [Op("softmax", {"X": "x"}, {"Out": "y"}, {"axis": 0})], ["y"]), {"shapes": rows}),
        "words": (Graph(ids, lookup, ["y"], {"table": table}), {"shapes": {"ids": rows["x"]}}),
        "half": (Graph(x, squared, ["y"], weights), {"shapes": {"x": [(1, 3), (2, 3), (4, 3)]}, "precision": "fp16"}),
        "echo": (Graph(kinds, [], list(kinds)), {"shapes": dict.fromkeys(kinds, ((0,), (2,), (1 << 22,)))}),
        ODD: (Graph({ODD: TensorType("float32", [])}, scalar, scalar[0].writes), {}),
    }


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """The `.trtx` files by name."""
    folder, paths = tmp_path_factory.mktemp("models"), {}
    for name, (graph, options) in _graphs().items():
        with trtx.compile(graph, device="simulator", cache=False, **options) as model:
            model.save(paths.setdefault(name, folder / f"{name}.trtx"))
    return paths


@pytest.fixture(scope="session")
def isolated():
    if not is_isolated():
        refuse = pytest.fail if os.environ.get("TRTX_REQUIRE_SERVERS") else pytest.skip
        refuse("starts a server, which it does only under benchmarks/loopback.py: see `make test-server`")


class Server:
    """A command that serves HTTP on `port`. Its processes are known by a variable that they inherit."""

    def __init__(self, folder):
        assert is_isolated()
        self.folder, self.port, self.process = folder, self.free_port(), None
        (folder / "sitecustomize.py").write_text(WATCH)
        self.environment = {
            **os.environ,
            "HOME": str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
            "REACHED": str(folder / "reached"),
            "TRTX_CACHE_DIR": str(folder / "cache"),
            "TRTX_DEVICE": "simulator",
        }

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    def start(self, *command, **variables):
        with (self.folder / "log").open("w") as log:
            options = {"env": {**self.environment, **variables}, "start_new_session": True, "stderr": log}
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, **options)
        return self

    def serve(self, *arguments):
        return self.start(sys.executable, "-m", "trtx", "serve", "--port", self.port, *arguments)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def reached(self):
        return (self.folder / "reached").read_text().split() if (self.folder / "reached").exists() else []

    def processes(self, named=""):
        """Those with `named` in their command line. Ray's processes come and go while they are looked at."""
        import psutil

        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_own = process.environ().get("REACHED") == self.environment["REACHED"]
                if is_own and named in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def replicas(self):
        return self.processes("ServeReplica:trtx")

    def sockets(self):
        import psutil

        own = {process.pid for process in self.processes()}
        return [one for one in psutil.net_connections() if one.pid in own]

    def connect(self, port=None, seconds=60):
        return http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=seconds)

    def ask(self, path, body=None, headers=None, *, port=None, seconds=60):
        """The status and the content, which is read if it is JSON."""
        connection = self.connect(port, seconds)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            is_json = response.getheader("content-type") == "application/json"
            return response.status, json.loads(response.read() or "null") if is_json else response.read()
        finally:
            connection.close()

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(OSError, http.client.HTTPException):
                if found := condition():
                    return found
            time.sleep(0.1)
        pytest.fail(f"It did not happen in {seconds} s. The server wrote:\n{self.log}")

    def ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log
            return self.ask("/v2/health/ready", seconds=2)[0] == 200

        self.until(is_ready, 100)
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
        for process in self.processes():
            process.kill()


@pytest.fixture(scope="module")
def new_server(isolated, tmp_path_factory):
    servers = []

    def make():
        servers.append(Server(tmp_path_factory.mktemp("server")))
        return servers[-1]

    yield make
    for server in reversed(servers):
        server.stop()
