import asyncio

import pytest

from trtx_serve._leaving import cancelled_on_leaving


@pytest.mark.parametrize("leaves_while_waiting", [True, False])
def test_a_request_is_given_up_only_if_its_client_leaves_before_the_answer(leaves_while_waiting):
    async def main():
        messages, answered, sent = asyncio.Queue(), asyncio.Event(), asyncio.Event()

        async def handle():
            with cancelled_on_leaving(messages.get) as read:
                body = [(await read())["body"] for _ in range(2)]
                await answered.wait()
            await sent.wait()
            return body

        task = asyncio.ensure_future(handle())
        steps = [lambda: messages.put_nowait({"type": "http.disconnect"}), answered.set]
        for step in (
            lambda: messages.put_nowait({"body": b"a", "more_body": True}),
            lambda: messages.put_nowait({"body": b"b"}),
            *(steps if leaves_while_waiting else reversed(steps)),
            sent.set,
        ):
            step()
            await asyncio.sleep(0.01)
        return None if task.cancelled() else task.result()

    assert asyncio.run(main()) == (None if leaves_while_waiting else [b"a", b"b"])
