"""One open model, which answers each request as it would answer it alone."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from trtx import Model, TrtxError
from trtx.tooling import choose_profile, submit_joined
from trtx_serve._batches import Arrays, is_out_of_memory
from trtx_serve._offers import Offer

Handler = Callable[[list[Arrays]], Awaitable[list[Arrays | None]]]
Gather = Callable[[Handler, int], Callable[[Arrays], Awaitable[Arrays | None]]]
"""Makes a queue, whose requests go to a handler in lists of up to some length."""


class DeviceFault(Exception):
    """A call failed through no fault of its request."""


class Served:
    """`probe` is a request that has run before. `count` is told the number of requests in each call."""

    def __init__(
        self, offer: Offer, model: Model, probe: Arrays | None, gather: Gather, count: Callable[[int], None]
    ) -> None:
        self.name, self.inputs, self.outputs, self.batching = offer.name, offer.inputs, offer.outputs, offer.batching
        self.fault: str | None = None
        """Why the device can no longer run the model."""
        self._model, self._probe, self._count = model, probe, count
        self._queued = gather(self._answer_all, self.batching.most) if self.batching.most > 1 else None
        self._slow_path = asyncio.Semaphore()
        self._held = 0
        self._has_load = False
        """Whether the last batch had several requests. The first of their clients to ask again only seems alone."""

    async def answer(self, request: Arrays) -> Arrays:
        choose_profile(self.batching.profiles, request)  # a batch that is too small must not pass for having company
        if not self._queued:
            return await self._answer_fully(request)
        self._held += 1
        try:
            if self._held == 1:
                await asyncio.sleep(0)  # so that the requests which came with it are counted
            outputs = await self._queued(request) if self._held > 1 or self._has_load else None
            if outputs is None:  # it is alone, or some request of its call failed, or needs fp32 or the host
                (outputs,) = await self._answer_together([request])
        finally:
            self._held -= 1
        if outputs is None:
            async with self._slow_path:  # these may wait for a second build, and must leave room for the others
                return await self._answer_fully(request)
        return outputs

    async def _answer_all(self, requests: list[Arrays]) -> list[Arrays | None]:
        self._has_load = len(requests) > 1
        groups = self.batching.groups(requests)
        if len(groups) == 1:
            return await self._answer_together(requests)
        answers = await asyncio.gather(*(self._answer_together([requests[at] for at in group]) for group in groups))
        by_number = {
            at: one for group, own in zip(groups, answers, strict=True) for at, one in zip(group, own, strict=True)
        }
        return [by_number[at] for at in range(len(requests))]

    async def _answer_together(self, requests: list[Arrays]) -> list[Any]:
        """None for each, if the call fails."""
        self._count(len(requests))
        with suppress(TrtxError, MemoryError):
            return await asyncio.wrap_future(submit_joined(self._model, requests))
        return [None] * len(requests)

    async def _answer_fully(self, request: Arrays) -> Arrays:
        self._count(1)
        try:
            return await self._model.submit(request)
        except TrtxError as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error)) from error
            await self._check_device()
            raise

    async def _check_device(self) -> None:
        """After some faults CUDA fails every call. A request that has run before tells whether this is one."""
        try:
            if self._probe is not None:
                await self._model.submit(self._probe)
        except TrtxError as error:
            if not is_out_of_memory(error):
                self.fault = str(error)
                raise DeviceFault(self.fault) from error
