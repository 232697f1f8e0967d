"""What the plugins offer, gathered in one value."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from trtx._errors import TrtxError
from trtx._ir.catalog import Catalog
from trtx._ir.converter import Converter
from trtx._ir.fusion import Fuser
from trtx._ir.kernel import Kernel
from trtx._passes.rewrites import Rewrite
from trtx._plugins.discovery import Package, Plugins
from trtx._program.device import DeviceKind


class Registry(Catalog):
    """All that the installed plugins offer, and those in `extra`, which holds them by package name."""

    def __init__(self, extra: Mapping[str, object] | None = None) -> None:
        self.manager = Plugins(extra)
        self.packages: dict[str, Package] = self.manager.packages
        claims = defaultdict(list)
        for package, offer in self.offers("trtx_converters", Converter):
            claims[offer.op].append((package, offer))
        winners = {op: self._winner(op, rivals) for op, rivals in sorted(claims.items())}
        self.converters: dict[str, Converter] = {op: offer for op, (_, offer) in winners.items()}
        self.package_of: dict[str, str] = {op: package for op, (package, _) in winners.items()}
        self.overridden = frozenset(op for op, rivals in claims.items() if len(rivals) > 1)
        self.kernels: dict[str, Kernel] = {}
        self.kernel_package_of: dict[str, str] = {}
        for package, kernel in self.offers("trtx_kernels", Kernel):
            # An override is the op's new meaning, which only its own package's kernel can know.
            if kernel.op in self.overridden and package != self.package_of[kernel.op]:
                continue
            if rival := self.kernel_package_of.get(kernel.op):
                raise TrtxError(f"Both {rival} and {package} offer a kernel for {kernel.op!r}. Uninstall one.")
            self.kernels[kernel.op], self.kernel_package_of[kernel.op] = kernel, package
        self.rewrites: list[Rewrite] = [rewrite for _, rewrite in self.offers("trtx_passes", Rewrite)]
        self.fusers: dict[str, Fuser] = {}
        self.fuser_package_of: dict[str, str] = {}
        for package, fuser in self.offers("trtx_fusers", Fuser):
            if rival := self.fuser_package_of.get(fuser.name):
                raise TrtxError(f"Both {rival} and {package} offer the fuser {fuser.name!r}. Uninstall one.")
            self.fusers[fuser.name], self.fuser_package_of[fuser.name] = fuser, package
        self.devices: dict[str, DeviceKind] = {kind.name: kind for _, kind in self.offers("trtx_devices", DeviceKind)}

    @property
    def broken(self) -> list[Package]:
        return [package for package in self.packages.values() if package.error]

    @property
    def failures(self) -> str:
        """A sentence on each broken package, to end a message that something is not offered."""
        return "".join(f" {package.failure}" for package in self.broken)

    def offers(self, hook: str, kind: type = object) -> list[tuple[str, Any]]:
        """Each item that a hook without arguments returns, with its package. A package that fails is marked broken."""
        return self.manager.offers(hook, kind)

    def _winner(self, op: str, rivals: list[tuple[str, Converter]]) -> tuple[str, Converter]:
        def loses(package: str, offer: Converter) -> bool:
            names = {_canonical(package), _canonical(self.packages[package].distribution)}
            return any(other is not offer and _canonical(other.overrides or "?") in names for _, other in rivals)

        standing = [rival for rival in rivals if not loses(*rival)] or rivals
        if len(standing) > 1:
            first, second = standing[0][0], standing[1][0]
            raise TrtxError(
                f"Both {first} and {second} claim the op {op!r}. Uninstall one, or have the one that should win "
                f'declare it, as in @converter("{op}", ..., overrides="{second}").'
            )
        return standing[0]


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower().removeprefix("trtx-")


@functools.cache
def installed() -> Registry:
    """The registry of the installed plugins, made on first use."""
    return Registry()
