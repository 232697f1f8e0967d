"""Runs a measure in a process of its own."""

import faulthandler
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

Figures = dict[str, Any]
Measure = Callable[..., Figures | Iterator[Figures]]
"""One that yields its figures in parts keeps the earlier ones if it fails later."""


def parts(measure: Measure, *arguments: object, seconds: float = 3600) -> Iterator[Figures]:
    """A failure, a crash or a hang becomes the last part, where it cannot be overlooked."""
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(sender, measure, arguments))
    process.start()
    sender.close()
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            if (part := receiver.recv()) is None:
                return
            yield part
        yield {"failed": f"{measure.__name__}: it took more than {seconds:g} s"}
    except EOFError:
        process.join(1)
        yield {"failed": f"{measure.__name__}: its process died with the status {process.exitcode}"}
    finally:
        process.kill()
        process.join()
        receiver.close()


def isolated(measure: Measure, *arguments: object, seconds: float = 3600) -> Figures:
    return {key: value for part in parts(measure, *arguments, seconds=seconds) for key, value in part.items()}


def _work(sender: Connection, measure: Measure, arguments: tuple[object, ...]) -> None:
    faulthandler.enable()
    try:
        figures = measure(*arguments)
        for part in [figures] if isinstance(figures, dict) else figures:
            sender.send(part)
    except Exception as error:
        traceback.print_exc()
        sender.send({"failed": f"{measure.__name__}: {error!r:.500}"})
    sender.send(None)
    os._exit(0)  # tearing CUDA down in good order would only take time
