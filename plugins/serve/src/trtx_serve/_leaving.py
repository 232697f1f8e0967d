"""Gives up a request whose client has left. Else clients that time out and ask again would keep the queue full."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]


@contextmanager
def cancelled_on_leaving(receive: Receive) -> Iterator[Receive]:
    """Gives the `receive` of ASGI for the block to read the body with. After the body, only a disconnect can come."""
    task, watchers = asyncio.current_task(), list[asyncio.Future[None]]()
    assert task

    async def watch() -> None:
        await receive()
        task.cancel()

    async def read() -> Message:
        message = await receive()
        if not message.get("more_body"):
            watchers.append(asyncio.ensure_future(watch()))
        return message

    try:
        yield read
    finally:
        for watcher in watchers:
            watcher.cancel()
