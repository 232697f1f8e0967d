"""The paths of the Open Inference Protocol, and the limits on what is taken in. It knows nothing of Ray."""

import asyncio
import logging
import time
import zlib
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import NamedTuple

import trtx
from trtx import TrtxError
from trtx_serve._protocol import HEADER_LENGTH, describe, encode, read_length, read_request, write_response
from trtx_serve._served import DeviceFault, Served

_JSON = {"content-type": "application/json"}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_log = logging.getLogger("trtx.serve")


class Limits(NamedTuple):
    body_bytes: int
    requests: int
    """Those that one replica holds at once, whether they are being read, wait or run."""


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str] = _JSON


class _Refusal(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        super().__init__(message)
        self.reply = Reply(status, encode({"error": message}), {**_JSON, **headers})


class Service:
    """`observe` is told the model, the status and the seconds of each inference."""

    def __init__(self, models: Sequence[Served], limits: Limits, observe: Callable[[str, int, float], None]) -> None:
        self.models = {model.name: model for model in models}
        self.held = 0
        self._limits, self._observe = limits, observe
        self._is_draining = False

    async def handle(self, method: str, path: str, headers: Mapping[str, str], body: AsyncIterable[bytes]) -> Reply:
        """The path is decoded already, and the headers' names are in lower case."""
        try:
            match path.removesuffix("/").split("/")[1:]:
                case ["v2", "models", name, "versions", version, *rest] if version != "1":
                    raise _Refusal(404, f"The model {self._model(name).name!r} has no version {version!r}, only 1.")
                case ["v2", "models", name, "versions", _, *rest] | ["v2", "models", name, *rest]:
                    model = self._model(name)
                    if rest == ["infer"]:
                        _allow(method, "POST")
                        return await self._observed(model, headers, body)
                    reply = self._about_model(model, rest)
                case parts:
                    reply = self._about_server(parts)
            if reply is None:
                raise _Refusal(404, f"There is nothing at {path!r}. The protocol's paths start at /v2/models/NAME.")
            _allow(method, "GET", "HEAD")
            return reply
        except _Refusal as refusal:
            return refusal.reply

    async def drain(self) -> None:
        """Refuse new requests, and wait for those that are held."""
        self._is_draining = True
        while self.held:
            await asyncio.sleep(0.02)

    def _model(self, name: str) -> Served:
        if name not in self.models:
            raise _Refusal(404, f"There is no model {name!r}. The models: {', '.join(self.models)}.")
        return self.models[name]

    def _about_server(self, parts: list[str]) -> Reply | None:
        match parts:
            case ["v2"]:
                about = {"name": "trtx", "version": trtx.__version__, "extensions": ["binary_tensor_data"]}
                return Reply(200, encode(about))
            case ["v2", "health", "live"]:
                return Reply(200, encode({"live": True}))
            case ["v2", "health", "ready"]:
                is_ready = all(map(self._is_ready, self.models.values()))
                return Reply(200 if is_ready else 503, encode({"ready": is_ready}))
        return None

    def _about_model(self, model: Served, rest: list[str]) -> Reply | None:
        if rest == ["ready"]:
            is_ready = self._is_ready(model)
            return Reply(200 if is_ready else 503, encode({"name": model.name, "ready": is_ready}))
        sides = {"inputs": model.inputs, "outputs": model.outputs}
        tensors = {side: [describe(*tensor) for tensor in types.items()] for side, types in sides.items()}
        return (
            None if rest else Reply(200, encode({"name": model.name, "versions": ["1"], "platform": "trtx", **tensors}))
        )

    def _is_ready(self, model: Served) -> bool:
        return not self._is_draining and not model.fault

    async def _observed(self, model: Served, headers: Mapping[str, str], body: AsyncIterable[bytes]) -> Reply:
        start = time.perf_counter()
        try:
            reply = await self._infer(model, headers, body)
        except _Refusal as refusal:
            reply = refusal.reply
        except TrtxError as error:
            reply = _Refusal(400, str(error)).reply
        except MemoryError as error:
            reply = _Refusal(503, str(error) or "The server is out of memory.").reply
        except DeviceFault as fault:
            _log.error("%s can no longer run, so its replica will be replaced: %s", model.name, fault)
            reply = _Refusal(500, f"The device has failed: {fault}").reply
        self._observe(model.name, reply.status, time.perf_counter() - start)
        return reply

    async def _infer(self, model: Served, headers: Mapping[str, str], body: AsyncIterable[bytes]) -> Reply:
        if self._is_draining:
            raise _Refusal(503, "The server is shutting down.")
        if self.held >= self._limits.requests:
            message = f"The server already holds {self.held} requests, which is its --max-queue. Try again soon."
            raise _Refusal(503, message, **{"retry-after": "1"})
        self.held += 1
        try:
            asked = read_request(
                await self._read(headers, body), headers.get(HEADER_LENGTH), model.inputs, model.outputs
            )
            content, length = write_response(model.name, asked, await model.answer(asked.inputs))
        finally:
            self.held -= 1
        if length is None:
            return Reply(200, content)
        return Reply(200, content, {"content-type": "application/octet-stream", HEADER_LENGTH: str(length)})

    async def _read(self, headers: Mapping[str, str], body: AsyncIterable[bytes]) -> bytes:
        encoding = headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise _Refusal(415, f"The Content-Encoding {encoding!r} is not known. Use gzip, deflate or none.")
        self._check_size(read_length(headers.get("content-length", "0"), "Content-Length"))
        chunks, size = [], 0
        async for chunk in body:
            self._check_size(size := size + len(chunk))
            chunks.append(chunk)
        return b"".join(chunks) if encoding == "identity" else self._inflated(b"".join(chunks), encoding)

    def _inflated(self, packed: bytes, encoding: str) -> bytes:
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            content = inflater.decompress(packed, self._limits.body_bytes + 1)
        except zlib.error as error:
            raise TrtxError(f"The body is not valid {encoding}: {error}.") from None
        self._check_size(len(content), " once it is inflated")
        if not inflater.eof or inflater.unused_data:
            raise TrtxError(f"The body is not one whole stream of {encoding}.")
        return content

    def _check_size(self, size: int, when: str = "") -> None:
        if size > (most := self._limits.body_bytes):
            raise _Refusal(413, f"The body has more than {most:,} bytes{when}, which is the server's --max-body.")


def _allow(method: str, *allowed: str) -> None:
    if method not in allowed:
        raise _Refusal(405, f"This path takes {allowed[0]}, not {method}.", allow=", ".join(allowed))
