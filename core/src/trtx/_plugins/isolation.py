"""Guards around hook implementations. pluggy makes the calls; a guard keeps one plugin's failure from the others."""

import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import pluggy

from trtx._errors import TrtxError

Wrapper = Generator[None, Any, Any]


@dataclass
class Call:
    """One call of a hook. An implementation that fails is reported, and counts as absent."""

    hook: pluggy.HookCaller
    report: Callable[[str, BaseException], None]
    passing: tuple[type[BaseException], ...] = ()
    """The errors that are the call's answer, rather than a plugin's fault."""

    def run(self, **arguments: object) -> Any:
        token = _current.set(self)
        try:
            return self.hook(**arguments)
        finally:
            _current.reset(token)

    @contextmanager
    def isolating(self, package: str) -> Iterator[None]:
        try:
            yield
        except self.passing:
            raise
        except (Exception, SystemExit) as error:
            self.report(package, error)

    def from_implementation(self, package: str, result: Any) -> Any:
        return result

    def for_wrapper(self, results: Any) -> Any:
        """A copy, so that a wrapper which fails half-way leaves no trace."""
        return list(results) if isinstance(results, list) else results

    def from_wrapper(self, package: str, results: Any) -> Any:
        return results


@dataclass
class Gathering(Call):
    """A call of a hook that returns offers, which keeps track of the package that each one comes from."""

    kind: type = object
    offers: list[tuple[str, Any]] = field(default_factory=list)

    def from_implementation(self, package: str, result: Any) -> Any:
        result = self._checked(result)
        self.offers += [(package, item) for item in _items(result)]
        return result

    def for_wrapper(self, results: Any) -> Any:
        return [result.copy() for result in results]

    def from_wrapper(self, package: str, results: Any) -> Any:
        """An offer that the wrapper passes on stays its package's. Any other is the wrapper's own."""
        if not isinstance(results, list | tuple):
            raise TrtxError(f"its wrapper of {self.hook.name} returned {results!r:.80} and not the list of results")
        results = list(map(self._checked, results))
        owners: dict[tuple[int, ...], list[str]] = {}
        for owner, item in self.offers:
            owners.setdefault(_identity(item), []).append(owner)
        items = [item for result in results for item in _items(result)]
        self.offers = [((owners.get(_identity(item)) or [package]).pop(0), item) for item in items]
        return results

    def _checked(self, result: Any) -> list[Any] | dict[Any, Any]:
        if isinstance(result, str):
            raise TrtxError(f"{self.hook.name} returned {result!r:.80} and not a list")
        whole = dict(result) if isinstance(result, Mapping) else list(result or ())
        if wrong := [item for item in _items(whole) if not isinstance(item, self.kind)]:
            raise TrtxError(f"{self.hook.name} returned {wrong[0]!r}, which is no {self.kind.__name__}")
        return whole


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def _raise(package: str, error: BaseException) -> None:
    raise error


def _items(result: list[Any] | dict[Any, Any]) -> list[Any]:
    return list(result.items()) if isinstance(result, dict) else result


def _identity(item: object) -> tuple[int, ...]:
    return tuple(map(id, item)) if type(item) is tuple else (id(item),)  # a mapping's pairs are made anew each time


def guard(hook: pluggy.HookCaller, implementation: pluggy.HookImpl) -> None:
    """Put an implementation under the `Call` that is running. Outside one, it fails as it would in plain pluggy."""
    package, function = implementation.plugin_name, implementation.function

    def running() -> Call:
        call = _current.get()
        return call if call and call.hook is hook else Call(hook, _raise, passing=(BaseException,))

    def plain(*arguments: object, **keywords: object) -> Any:
        call = running()
        with call.isolating(package):
            return call.from_implementation(package, function(*arguments, **keywords))
        return None

    def wrapper(*arguments: object, **keywords: object) -> Wrapper:
        generator: Any = function(*arguments, **keywords)
        return (yield from _wrap(running(), package, generator, old_style=implementation.opts["hookwrapper"]))

    wraps = implementation.wrapper or implementation.hookwrapper
    changes = {"function": functools.wraps(function)(wrapper if wraps else plain), "wrapper": wraps}
    for name, value in {**changes, "hookwrapper": False}.items():
        setattr(implementation, name, value)


def _wrap(call: Call, package: str, generator: Wrapper, *, old_style: bool) -> Wrapper:
    started = False
    with call.isolating(package):
        started = next(generator, generator) is not generator
        if not started:
            call.report(package, TrtxError(f"its wrapper of {call.hook.name} does not yield"))
    if not started:
        return (yield)
    try:
        results, error = (yield), None
    except call.passing as answer:
        results, error = None, answer
    with call.isolating(package):
        outcome = pluggy.Result(None if error else call.for_wrapper(results), error)
        try:
            if old_style:
                generator.send(outcome)
            elif error:
                generator.throw(error)
            else:
                generator.send(outcome.get_result())
        except StopIteration as stop:
            return call.from_wrapper(package, outcome.get_result() if old_style else stop.value)
        call.report(package, TrtxError(f"its wrapper of {call.hook.name} yields twice"))
    if error:
        raise error
    return results
