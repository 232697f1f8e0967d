"""The process that Ray Serve keeps on each GPU. It holds every model, and takes its requests from HTTP."""

import asyncio
import os
import traceback
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from typing import Any

import ray
from ray import serve
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from trtx import Model, TrtxError
from trtx.tooling import complain
from trtx_serve._batches import CALLS_AT_ONCE, Arrays
from trtx_serve._broadcasts import answers
from trtx_serve._leaving import cancelled_on_leaving
from trtx_serve._metrics import Metrics, Page
from trtx_serve._offers import Offer
from trtx_serve._served import Handler, Served
from trtx_serve._service import Limits, Reply, Service
from trtx_serve._stopping import is_stopping

_METRICS_SECONDS = 5
_LISTING_SECONDS = 0.05
_CLIENT_HAS_LEFT = 499


class Replica:
    """Ray sends it no request until it is made, and so has built and warmed up every model.

    `offers` is Ray's reference to them, and `environment` holds what the cluster was started without. With a host and
    a port to `listen` on, it takes requests there, past Ray's proxy.
    """

    def __init__(
        self, offers: Any, device: str, limits: Limits, environment: Mapping[str, str], listen: tuple[str, int] | None
    ) -> None:
        os.environ.update(environment)
        _keep_to_the_nodes_address()
        if listen:
            _share_port(*listen, self._answer_directly)
        self._context = serve.get_replica_context()
        self._name = self._context.replica_id.unique_id
        found: list[Offer] = ray.get(offers)
        self._metrics = Metrics(self._name, [offer.name for offer in found])
        self._service = Service(self._open_all(found, device), limits, self._metrics.observe)
        self._is_listed = not listen  # Ray's proxy sends only to those that are
        self._scrape: asyncio.Task[list[Any]] | None = None

    async def __call__(self, request: Request) -> Response:
        if not self._opening.done():
            await asyncio.shield(self._opening)
        method, path = request.method, request.scope["path"]
        try:
            if path in ("/metrics", "/v2/metrics") and method == "GET":
                reply = await self._all_metrics()
            else:
                reply = await self._service.handle(method, path, request.headers, request.stream())
        except ClientDisconnect:
            reply = Reply(_CLIENT_HAS_LEFT, b"")
        return Response(reply.body, reply.status, reply.headers)

    async def _answer_directly(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":  # a WebSocket that gets no answer is refused
            try:
                with cancelled_on_leaving(receive) as read:
                    response = await self(Request(scope, read))
            except Exception:
                traceback.print_exc()  # the HTTP server answers 500, but Ray has silenced its log
                raise
            await response(scope, receive, send)

    async def note_listed(self) -> None:
        self._is_listed = True

    async def drain(self) -> None:
        await self._service.drain()

    async def metrics(self) -> dict[str, list[Any]]:
        return {self._name: self._metrics.families(self._service.held)}

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        for model in self._service.models.values():
            if model.fault:
                raise TrtxError(model.fault)

    def _open_all(self, offers: list[Offer], device: str) -> list[Served]:
        opened = [(offer, *_warmed(offer, device)) for offer in offers]
        for offer, model, _ in opened:
            offer.finish_warming(model)
        count = self._metrics.count_call
        return [Served(offer, model, probe, _gather, partial(count, offer.name)) for offer, model, probe in opened]

    @cached_property
    def _opening(self) -> asyncio.Task[None]:
        return asyncio.create_task(self._wait_until_listed())

    async def _wait_until_listed(self) -> None:
        """The port opens before Ray lists the replica. A request that it took then would be missed by the drain."""
        while not (self._is_listed or is_stopping(self._context.app_name)):
            await asyncio.gather(self._ask_all("note_listed", _LISTING_SECONDS), asyncio.sleep(_LISTING_SECONDS))
        if is_stopping(self._context.app_name):
            await self.drain()

    async def _ask_all(self, method: str, seconds: float) -> list[Any]:
        everyone = serve.get_deployment_handle(self._context.deployment, self._context.app_name)
        return await asyncio.to_thread(answers, everyone.broadcast(method), seconds)

    async def _all_metrics(self) -> Reply:
        if not self._scrape or self._scrape.done():  # else scrapes would pile up behind a replica that hangs
            self._scrape = asyncio.create_task(self._ask_all("metrics", _METRICS_SECONDS))
        listed = await asyncio.shield(self._scrape)
        return Page(ChainMap(await self.metrics(), *listed).values()).reply()  # one that Ray stops is not listed


def _warmed(offer: Offer, device: str) -> tuple[Model, Arrays | None]:
    try:
        return offer.warmed(device, partial(complain, offer.name))
    except TrtxError as error:
        complain(offer.name, str(error))
        raise TrtxError(f"{offer.name}: {error}") from None


def _gather(handler: Handler, most: int) -> Callable[[Arrays], Awaitable[Arrays | None]]:
    """No request waits for company. Those that come while enough batches are under way make the next."""

    @serve.batch(max_batch_size=most, batch_wait_timeout_s=0, max_concurrent_batches=CALLS_AT_ONCE)  # type: ignore[untyped-decorator]
    async def joined(requests: list[Arrays]) -> list[Arrays | None]:
        return await handler(requests)

    return joined  # type: ignore[no-any-return]


def _keep_to_the_nodes_address() -> None:
    """Once a replica is made, Ray opens a gRPC port for it on every interface, and has no setting against that.

    Whoever reaches that port can run code. Ray's other processes connect to it at the node's address.
    """
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port, address = replica.add_port_to_grpc_server, build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, wanted: add_port(server, address if wanted == "[::]:0" else wanted)


def _share_port(host: str, port: int, application: ASGIApp) -> None:
    """Ray would give each replica a port of its own, and another when it is replaced. The kernel can share out one.

    Ray's HTTP server then hands each request straight to the `application`. Ray's own accounts of a request would take
    about a third of a replica's time, and the service has limits and metrics of its own.
    """
    from ray.serve._private import replica

    start = replica.start_asgi_http_server

    def start_there(rays_own: ASGIApp, options: Any, **arguments: Any) -> Any:
        options = options.model_copy(update={"host": host, "port": port})
        return start(application, options, **{**arguments, "enable_so_reuseport": True})

    replica.start_asgi_http_server = start_there
