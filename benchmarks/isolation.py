"""Runs a measure in a process of its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def isolated(function: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    """A failure, or the death of the process, becomes a part of the results, where it cannot be overlooked."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(function, *arguments).result()
        except Exception as error:
            print(error.__cause__ or error, flush=True)
            return {"failed": f"{function.__name__}: {error!r}"}
