"""Starts a Ray cluster or joins one, keeps the models deployed there, and takes them away again.

Ray reads its settings when it is imported, so that happens only inside the functions.
"""

import logging
import os
import re
import secrets
import signal
import site as python_site
import socket
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtx import TrtxError
from trtx.ext import installed, open_device
from trtx.tooling import say
from trtx_serve._offers import Offer
from trtx_serve._service import Limits

_DEPLOYMENT = "trtx"
_HEALTH_SECONDS = 2
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SPARE_REQUESTS = 64  # beyond a replica's limit, so that it can itself refuse, and answer for its health
_OWN_LOOP = "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP"
_ONE_LOOP = {"RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0", _OWN_LOOP: "0"}
"""A replica's queues are then on the event loop of its HTTP server. RAY_SERVE_THROUGHPUT_OPTIMIZED sets these too, but
would also hide what the replicas print."""
_QUIET = {"log_level": "ERROR", "enable_access_log": False}


@dataclass(frozen=True)
class Site:
    """Where to serve. `replicas` are those on each GPU, or on each node where Ray has no GPU."""

    host: str
    port: int
    address: str | None
    device: str
    replicas: int = 1
    proxy: bool = False

    @property
    def is_direct(self) -> bool:
        """Whether the replicas listen on the port themselves. That is a setting of a whole cluster."""
        return not (self.proxy or self.address)

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def check(self) -> None:
        """What can be told before any model is read."""
        if self.address and (self.address == "local" or "://" in self.address):
            raise TrtxError(
                "--address takes the HOST:PORT of a running cluster's head, or auto. Leave it out to start one."
            )
        if self.address and ":" in self.device:
            raise TrtxError(f"With --address, Ray chooses the GPUs. Give --device {self.device.partition(':')[0]}.")
        if not self.address:
            self.check_port()

    def check_port(self) -> None:
        """Ray would share the port with another server of its own kind, and say nothing."""
        both = self.host == "::" and socket.has_dualstack_ipv6()  # Ray then takes IPv4 as well
        try:
            socket.create_server((self.host or "no host", self.port), family=self.family, dualstack_ipv6=both).close()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
            raise TrtxError(f"Cannot listen on {self.url}: {reason}. Give another --host or --port.") from None

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


def serve(offers: list[Offer], site: Site, limits: Limits) -> None:
    """Until SIGTERM or Ctrl-C. A second one ends the wait for the requests that are held."""
    with deployed(offers, site, limits):
        threading.Event().wait()


@contextmanager
def deployed(offers: list[Offer], site: Site, limits: Limits) -> Iterator[None]:
    """Its block runs once all replicas are ready. It empties `offers`, whose weights then lie in Ray's store."""
    names = ", ".join(offer.name for offer in offers)
    with ExitStack() as stack:
        for number in _SIGNALS:
            stack.callback(signal.signal, number, signal.getsignal(number))
        if site.is_direct:
            stack.enter_context(_reserved(site))
        environment = stack.enter_context(_joined(site.address) if site.address else _own_cluster(site))
        import ray

        from trtx_serve._replica import Replica
        from trtx_serve._stopping import drained_on_a_signal

        _on_signals(signal.default_int_handler)  # only now, since Ray takes SIGTERM as it starts
        device, placement = _placement(site)
        name = stack.enter_context(_application(site))
        stack.callback(_on_signals, signal.SIG_IGN)  # cleaning up is not to be cut short
        stack.enter_context(drained_on_a_signal(_DEPLOYMENT, name))  # some replicas answer while others still start
        stored = ray.put(offers)
        offers.clear()
        deployment = ray.serve.deployment(
            Replica,
            name=_DEPLOYMENT,
            max_ongoing_requests=limits.requests + _SPARE_REQUESTS,
            max_queued_requests=limits.requests + _SPARE_REQUESTS,
            health_check_period_s=_HEALTH_SECONDS,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=_HEALTH_SECONDS,
            logging_config=_QUIET,
            **placement,
        )
        try:
            listen = (site.host, site.port) if site.is_direct else None
            application = deployment.bind(stored, device, limits, environment, listen)
            ray.serve.run(application, name=name, route_prefix="/v2" if site.address else "/")
        except (RuntimeError, ray.serve.exceptions.RayServeException) as error:
            raise TrtxError(_cause(error, ray.serve.status().applications.get(name))) from error
        count = placement["num_replicas"]
        say(f"Ready at {site.url}, with {count} replica{'s' * (count > 1)} of {names}.")
        sys.stdout.flush()
        yield


def _reserved(site: Site) -> socket.socket:
    """Keeps other servers off the port while no replica listens on it."""
    site.check_port()
    holder = socket.socket(site.family)
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        holder.setsockopt(socket.SOL_SOCKET, option, True)
    holder.bind((site.host, site.port))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)  # that was for an earlier server's connections
    return holder


def _import_ray() -> Any:
    """This process has no event loop for Serve's router, whatever the cluster's processes are told."""
    before = os.environ.get(_OWN_LOOP, "1")
    os.environ[_OWN_LOOP] = "1"
    import ray.serve

    os.environ[_OWN_LOOP] = before
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    return ray


def _on_signals(handler: Any) -> None:
    """A terminal that closes counts too, except under nohup."""
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


@contextmanager
def _own_cluster(site: Site) -> Iterator[Mapping[str, str]]:
    """Gives the variables that a replica needs back."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this keeps a node to the loopback address
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",  # a replica for cuda:N is given no GPU, and must still see them
        RAY_SERVE_ENABLE_HA_PROXY="0",  # it would listen on every interface
        RAY_SERVE_ENABLE_DIRECT_INGRESS=str(int(site.is_direct)),
        RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S="0",  # the command has drained them already
        PYTHONUSERBASE=python_site.getuserbase(),
        **_ONE_LOOP,
    )
    os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")  # a busy machine needs more than Ray's 5
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:  # Ray's ports take only processes that know it
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    os.environ.setdefault("PYTHONWARNINGS", "ignore:This API is deprecated")  # Ray's controller warns of Ray itself
    ray = _import_ray()
    own_home = {"HOME": str(Path.home())}
    with tempfile.TemporaryDirectory(prefix="trtx-ray-") as home:
        # Without this file in its home, Ray asks the metadata addresses of three clouds where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n", "utf-8")
        try:
            os.environ["HOME"] = home
            ray.init("local", num_cpus=2, include_dashboard=False, logging_level=logging.ERROR)
            os.environ.update(own_home)
            yield own_home
        finally:
            ray.shutdown()


@contextmanager
def _joined(address: str) -> Iterator[Mapping[str, str]]:
    ray = _import_ray()
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise TrtxError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield {}
    finally:
        ray.shutdown()


def _placement(site: Site) -> tuple[str, dict[str, Any]]:
    """The device that each replica opens, and Ray's options that put them there. GPUs that others hold are left."""
    import ray

    resources = ray.available_resources() if site.address else ray.cluster_resources()
    gpus, device = int(resources.get("GPU", 0)), site.device
    if device == "auto":
        device = "cuda" if gpus else next(name for name, kind in installed().devices.items() if kind.simulated)
    if gpus and ":" not in device:
        share = 10_000 // site.replicas / 10_000  # Ray counts in these steps
        return device, {"num_replicas": site.replicas * gpus, "ray_actor_options": {"num_cpus": 0, "num_gpus": share}}
    if device == "cuda":
        if not site.address:
            open_device(device)  # it says what is lacking
        raise TrtxError("Ray has no free GPU. To work without one, pass --device simulator.")
    count = site.replicas * sum(node["Alive"] for node in ray.nodes())
    return device, {"num_replicas": count, "max_replicas_per_node": site.replicas, "ray_actor_options": {"num_cpus": 0}}


@contextmanager
def _application(site: Site) -> Iterator[str]:
    """A name that replaces no other's application. Serve is stopped at the end only if nobody else has a use for it."""
    from ray import serve
    from ray.exceptions import RayActorError
    from ray.serve.context import _get_global_client

    if running := _get_global_client(raise_if_no_controller_running=False):
        if (running.http_config.host, running.http_config.port) != (site.host, site.port):
            raise TrtxError(
                "Ray Serve already runs on this cluster, and all its applications share one address. To serve there "
                f"too, pass --host {running.http_config.host} --port {running.http_config.port}."
            )
    elif not site.is_direct:
        site.check_port()
    name = f"trtx-{uuid.uuid4().hex[:8]}"
    try:
        if not running:  # a replica that fails says why, so the controller of a cluster of one's own need not
            logs = _QUIET if site.address else {**_QUIET, "log_level": "CRITICAL"}
            # Replicas take no HTTP unless there is a proxy, so an unused one listens on any free port of this machine.
            host, port = ("127.0.0.1", 0) if site.is_direct else (site.host, site.port)
            serve.start(http_options={"host": host, "port": port}, logging_config=logs)
        yield name
    except RayActorError as error:
        raise TrtxError(f"A process of Ray Serve has died, as one may on an overloaded machine: {error}") from error
    finally:
        if site.address and (running or serve.status().applications.keys() - {name}):
            serve.delete(name)
        elif site.address:
            serve.shutdown()


def _cause(error: Exception, application: Any) -> str:
    """Ray keeps the traceback of a replica that could not start in the status of its application."""
    deployments = application.deployments.values() if application else ()
    message = "\n".join([str(error), *(one.message for one in deployments)])
    found = re.findall(r"TrtxError: (.*)", message)
    return found[-1] if found else f"Ray Serve could not deploy the models: {message}"
