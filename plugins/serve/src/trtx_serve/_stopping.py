"""Stops an application without losing a request that a replica has taken.

The command first sets a mark in Ray's store of keys, and then drains the replicas that Ray lists. A replica takes no
request until it is listed, and then looks for the mark. So each one is drained or sees the mark.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ray import serve
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_exists, _internal_kv_put

from trtx.tooling import complain
from trtx_serve._broadcasts import answers

_DRAIN_SECONDS = 30


def is_stopping(application: str) -> bool:
    return bool(_internal_kv_exists(_mark(application)))


@contextmanager
def drained_on_a_signal(deployment: str, application: str) -> Iterator[None]:
    """A signal that stops the server in good order ends the command with 0."""
    try:
        yield
    except KeyboardInterrupt:
        try:
            _internal_kv_put(_mark(application), b"")
            complain("note", "Finishing the requests that are held.")
            with suppress(KeyError):  # nothing is deployed yet
                answers(serve.get_deployment_handle(deployment, application).broadcast("drain"), _DRAIN_SECONDS)
            serve.delete(application)  # it lets the last answers go out
        finally:
            _internal_kv_del(_mark(application))
        raise SystemExit(0) from None


def _mark(application: str) -> bytes:
    return f"{application} is stopping".encode()
