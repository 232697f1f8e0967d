"""Finds, imports and registers plugins, and calls their hooks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from typing import Any

import pluggy

from trtx._errors import TrtxError, did_you_mean
from trtx._plugins import hooks
from trtx._plugins.isolation import Call, Gathering, guard

COMMANDS = ".commands"
# What a hook that answers a question raises about the question, such as a model that cannot be read.
_ANSWERS = (TrtxError, OSError, MemoryError, Warning)


@dataclass(frozen=True)
class Package:
    """A plugin by the name of its entry point. If it could not be loaded or a hook of it failed, `error` says why."""

    name: str
    distribution: str = ""
    version: str = ""
    error: str = ""

    @property
    def failure(self) -> str:
        """The error as a sentence."""
        return f"Plugin {self.name} failed to load: {self.error}{'' if self.error.endswith(('.', '?')) else '.'}"


class Plugins(pluggy.PluginManager):
    """The installed plugins and those of `extra`. One that fails is recorded, and the others go on."""

    def __init__(self, extra: Mapping[str, object] | None = None, *, only_commands: bool = False) -> None:
        super().__init__("trtx")
        self.add_hookspecs(hooks)
        self.packages: dict[str, Package] = {}
        self._extra, self._only_commands = extra or {}, only_commands
        plugins = dict(self._import_installed())
        for name, plugin in self._extra.items():
            if name in plugins:
                raise TrtxError(f"A plugin named {name!r} is installed already. Give yours another name.")
            self.packages[name], plugins[name] = Package(name), plugin
        # Every hook is specified before any plugin is held to the specifications, so their order does not matter.
        self._register_all(plugins, check_names=False)
        specifications = self.offers("trtx_hookspecs")
        for name, _ in self.list_name_plugin():
            self.unregister(name=name)
        for name, namespace in specifications:
            with self._loading(name):
                self.add_hookspecs(namespace)
        self._register_all(plugins, check_names=True)

    def offers(self, hook: str, kind: type = object) -> list[tuple[str, Any]]:
        """Each item that a hook without arguments returns, with its package, in the order of the calls."""
        if not hasattr(self.hook, hook):
            return []
        gathering = Gathering(getattr(self.hook, hook), self._mark_broken, kind=kind)
        gathering.run()
        return gathering.offers

    def call(self, hook: str, report: Callable[[str, BaseException], None] | None = None, /, **arguments: Any) -> Any:
        """What a hook returns. A package that fails is marked broken, or else is handed to `report` with its error."""
        caller: pluggy.HookCaller = getattr(self.hook, hook)
        answers = _ANSWERS if caller.spec and caller.spec.opts["firstresult"] else ()
        return Call(caller, report or self._mark_broken, answers).run(**arguments)

    def _import_installed(self) -> Iterator[tuple[str, object]]:
        # The bundle and a package installed on top of it name the same module, which is the latter's.
        points = sorted(entry_points(group="trtx"), key=lambda point: bool(point.dist and point.dist.name != "trtx"))
        for point in sorted({point.value: point for point in points}.values(), key=lambda point: point.name):
            if self._only_commands and not point.name.endswith(COMMANDS):
                continue
            distribution, version = (point.dist.name, point.dist.version) if point.dist else ("", "")
            name = f"{distribution}.{point.name}" if point.name in self.packages else point.name
            self.packages[name] = Package(name, distribution, version)
            with self._loading(name):
                yield name, point.load()

    def _register_all(self, plugins: Mapping[str, object], *, check_names: bool) -> None:
        for name, plugin in reversed(list(plugins.items())):  # pluggy calls the last one first
            if self.packages[name].error:
                continue
            with self._loading(name):
                if (version := getattr(plugin, "TRTX_API", 1)) != hooks.API:
                    raise TrtxError(f"it was written for TRTX_API = {version!r}, and this trtx offers {hooks.API}")
                self.register(plugin, name)
                if check_names:
                    self._check_names(plugin)
                for hook, implementation in self._implementations(plugin):
                    guard(hook, implementation)

    def _check_names(self, plugin: object) -> None:
        implemented = self._implementations(plugin)
        if self._only_commands and any(hook.name == "trtx_commands" for hook, _ in implemented):
            return  # its other hooks may be specified by a package that was not imported
        for hook, implementation in implemented:
            if not hook.spec and not implementation.optionalhook:
                known = [name for name, other in vars(self.hook).items() if other.spec]
                raise TrtxError(f"it implements the unknown hook {hook.name}.{did_you_mean(hook.name, known)}")

    def _implementations(self, plugin: object) -> list[tuple[pluggy.HookCaller, pluggy.HookImpl]]:
        return [
            (hook, one) for hook in vars(self.hook).values() for one in hook.get_hookimpls() if one.plugin is plugin
        ]

    @contextmanager
    def _loading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if name in self._extra:  # the caller's own plugin is the caller's error
                raise
            if self.has_plugin(name):
                self.unregister(name=name)
            self._mark_broken(name, error)

    def _mark_broken(self, name: str, error: BaseException) -> None:
        self.packages[name] = replace(self.packages[name], error=describe(error))


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TrtxError) else f"{type(error).__name__}: {error}"
