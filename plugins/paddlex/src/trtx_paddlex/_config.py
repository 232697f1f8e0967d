"""What `engine_config` may hold."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class EngineConfig(BaseModel):
    """The first five are keywords of `trtx.compile`, which checks their values. PaddleX fills in the device."""

    model_config = ConfigDict(extra="forbid")

    precision: str = "fp32"
    shapes: dict[str, Any] | None = None
    kernels: str = "auto"
    keep_fp32: list[str] = []
    cache: bool | Path = True

    # With no Paddle installed, PaddleOCR says "cpu" even where there is a GPU. So that means trtx's own device too.
    device_type: Literal["gpu", "cpu"] = "gpu"
    device_id: int | None = None
