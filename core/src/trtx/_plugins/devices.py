"""Chooses a device among those that the plugins offer."""

import os

from trtx._errors import TrtxError
from trtx._plugins.registry import Registry, installed
from trtx._program.device import Device


def open_device(device: str | None = None, registry: Registry | None = None) -> Device:
    """Open `KIND` or `KIND:INDEX`; by default TRTX_DEVICE, else cuda. `auto` prefers a real device that works."""
    registry = registry or installed()
    kinds = registry.devices
    if not isinstance(device, str | None):
        raise TrtxError(f'Give the device as text, such as "cuda:1", not {device!r}.')
    name, _, index = (text := _chosen(device)).strip().lower().partition(":")
    if index and not index.isdecimal():
        raise TrtxError(f"Cannot read the device {text!r}. Write it as KIND or KIND:INDEX.")
    if name == "auto":
        reasons = []
        for kind in sorted(kinds.values(), key=lambda kind: kind.simulated):
            try:
                return kind.open(int(index or 0))
            except TrtxError as error:
                reasons.append(str(error))
        raise TrtxError(" ".join(["No device can be used.", *reasons, "Run `trtx doctor` to see what is lacking."]))
    if name not in kinds:
        known = ", ".join(["auto", *kinds])
        raise TrtxError(
            f"No installed package offers the device {name!r}. Choose from: {known}; see `trtx doctor`."
            + registry.failures
        )
    return kinds[name].open(int(index or 0))


def is_simulated(device: str | None, registry: Registry) -> bool:
    """Whether `open_device` is sure to give a simulated device."""
    kind = registry.devices.get(str(_chosen(device)).strip().lower().partition(":")[0])
    return bool(kind and kind.simulated)


def _chosen(device: str | None) -> str:
    return device or os.environ.get("TRTX_DEVICE") or "cuda"


def device_for_gpu(index: int) -> str:
    """For a client that only numbers its GPUs: TRTX_DEVICE, else cuda, with that GPU unless the variable names one."""
    name = os.environ.get("TRTX_DEVICE", "").strip() or "cuda"
    return f"{name}:{index}" if index and ":" not in name else name
