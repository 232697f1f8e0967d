"""Calls to all replicas at once. They reach only those that Ray lists, which may be none, and any of them may hang."""

from contextlib import suppress
from typing import Any

from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentBroadcastResponse


def answers(call: DeploymentBroadcastResponse, seconds: float) -> list[Any]:
    """Those that come in time. It blocks, since Ray's `results_async` drops them all when one is late."""
    with suppress(DeploymentUnavailableError, TimeoutError):
        results = call.results(timeout_s=seconds, return_exceptions=True)
        return [one for one in results if not isinstance(one, Exception)]
    return []
