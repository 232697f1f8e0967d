"""Clients of an HTTP server, each of which sends its next request when it has the answer to the last.

They write prepared bytes to a socket, so that they cost the machine far less than the server does.
"""

import json
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from isolation import Figures

from trtx import Array

PROCESSES = 4
_DATATYPES = {"float32": "FP32", "int64": "INT64"}
_LEAD_SECONDS = 0.25


class Client(NamedTuple):
    port: int
    request: bytes


def request_of(model: str, inputs: Mapping[str, Array], output: str) -> bytes:
    """With binary tensors both ways."""
    tensors = [
        {
            "name": name,
            "datatype": _DATATYPES[x.dtype.name],
            "shape": x.shape,
            "parameters": {"binary_data_size": x.nbytes},
        }
        for name, x in inputs.items()
    ]
    text = json.dumps({"inputs": tensors, "outputs": [{"name": output, "parameters": {"binary_data": True}}]}).encode()
    body = b"".join([text, *(x.tobytes() for x in inputs.values())])
    lengths = f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(body)}"
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + body


def load(pool: Executor, clients: Sequence[Client], seconds: float, check: Callable[[int, bytes], None]) -> Figures:
    """Requests count from a moment after all have begun. `check` gets each client's number and its last answer."""
    start = time.monotonic() + _LEAD_SECONDS
    shares = [range(first, len(clients), PROCESSES) for first in range(min(PROCESSES, len(clients)))]
    runs = [pool.submit(_run_all, [clients[number] for number in share], start, start + seconds) for share in shares]
    waits, busiest = list[float](), 0.0
    for share, run in zip(shares, runs, strict=True):
        results, busy = run.result()
        busiest = max(busiest, busy)
        for number, (own, answer) in zip(share, results, strict=True):
            check(number, answer)
            waits += own
    p50, p99 = np.percentile(waits or [np.nan], [50, 99]) * 1e3
    figures = {"p50_ms": p50, "p99_ms": p99, "clients_busy": busiest}
    return {"per_second": round(len(waits) / seconds), **{name: round(float(one), 2) for name, one in figures.items()}}


def _run_all(clients: Sequence[Client], start: float, end: float) -> tuple[list[tuple[list[float], bytes]], float]:
    """Also gives the share of one core that this process has used."""
    began, used = time.monotonic(), time.process_time()
    with ThreadPoolExecutor(len(clients)) as threads:
        results = list(threads.map(lambda client: _run(client, start, end), clients))
    return results, (time.process_time() - used) / (time.monotonic() - began)


def _run(client: Client, start: float, end: float) -> tuple[list[float], bytes]:
    waits: list[float] = []
    with socket.create_connection(("127.0.0.1", client.port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            sent = time.monotonic()
            connection.sendall(client.request)
            answer = _answer(connection)
            if (now := time.monotonic()) > end:
                return waits, answer
            if now >= start:
                waits.append(now - sent)


def _answer(connection: socket.socket) -> bytes:
    received, whole = bytearray(), None
    while whole is None or len(received) < whole:
        if not (chunk := connection.recv(1 << 16)):
            raise ConnectionError("the server has closed the connection")
        received += chunk
        if whole is None and (head := received.find(b"\r\n\r\n")) >= 0:
            whole = head + 4 + int(re.findall(rb"\ncontent-length: (\d+)", received[:head])[0])
    if not received.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"the server has answered {bytes(received[:500])!r}")
    return bytes(received)
