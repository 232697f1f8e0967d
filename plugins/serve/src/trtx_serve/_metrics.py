"""Prometheus metrics. Each replica counts its own, and any replica can show those of all."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from trtx_serve._service import Reply

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_REQUESTS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self, replica: str, models: Iterable[str]) -> None:
        self._replica = replica
        self._registry = registry = CollectorRegistry()
        requests = Counter("trtx_requests", "Requests for inference.", ["model", "status"], registry=registry)
        seconds = Histogram(
            "trtx_request_seconds", "The time to a good answer.", ["model"], buckets=_SECONDS, registry=registry
        )
        joined = Histogram(
            "trtx_batch_requests", "The requests in each call.", ["model"], buckets=_REQUESTS, registry=registry
        )
        self._held = Gauge("trtx_requests_held", "Requests that are being read, wait or run.", registry=registry)
        self._requests, self._seconds, self._joined = (cache(one.labels) for one in (requests, seconds, joined))
        for model in models:  # so that the series exist before their first request
            self._requests(model, 200), self._seconds(model), self._joined(model)

    def observe(self, model: str, status: int, seconds: float) -> None:
        self._requests(model, status).inc()
        if status == 200:
            self._seconds(model).observe(seconds)

    def count_call(self, model: str, requests: int) -> None:
        self._joined(model).observe(requests)

    def families(self, held: int) -> list[Any]:
        self._held.set(held)
        families = list(self._registry.collect())
        for family in families:
            kept = (one for one in family.samples if not one.name.endswith("_created"))
            family.samples = [one._replace(labels={**one.labels, "replica": self._replica}) for one in kept]
        return families


class Page:
    """The families of several replicas, as one collector."""

    def __init__(self, replicas: Iterable[list[Any]]) -> None:
        self._replicas = replicas

    def collect(self) -> Iterator[Any]:
        for families in zip(*self._replicas, strict=True):
            joined = copy(families[0])  # several pages may show the same families
            joined.samples = [sample for family in families for sample in family.samples]
            yield joined

    def reply(self) -> Reply:
        return Reply(200, generate_latest(self), {"content-type": CONTENT_TYPE_LATEST})
