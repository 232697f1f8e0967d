"""The engine, and the places where PaddleX and PaddleOCR must learn of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddlex.inference.models.bindings import default_registry
from paddlex.inference.models.engines import RunnerEngine

from trtx_paddlex._config import EngineConfig
from trtx_paddlex._runner import TrtxRunner
from trtx_paddlex._versions import installed_version

NAME = "trtx"


class TrtxEngine(RunnerEngine):  # type: ignore[misc]
    """PaddleX's metaclass registers this class under the name in `entities`."""

    entities = name = NAME
    engine_config_model = EngineConfig

    def get_supported_model_formats(self) -> tuple[str, ...]:
        return ("paddle",)

    def prepare_config_dict(self, raw: dict[str, Any], *, device: str | None = None, **_: Any) -> dict[str, Any]:
        self._apply_device(raw, device)
        return raw

    def get_default_runner_builder(self) -> Callable[..., TrtxRunner]:
        def build(*, model_dir: Path, engine_config: dict[str, Any], **_: Any) -> TrtxRunner:
            return TrtxRunner(model_dir, EngineConfig(**engine_config))

        return build

    def validate_runner(self, runner: TrtxRunner) -> None:
        """No model has a builder of its own for this engine, so every runner is a TrtxRunner."""


def register() -> None:
    """Offer the engine for every model that Paddle runs from a static graph, with the same pre- and post-processing."""
    for model, engines in default_registry._registry.items():  # there is no public list of the models
        if static := engines.get("paddle_static"):
            default_registry.register(static.predictor, {NAME: [model]})
    if installed_version("paddleocr"):
        from paddleocr._common_args import SUPPORTED_INFERENCE_ENGINE_LIST

        SUPPORTED_INFERENCE_ENGINE_LIST.append(NAME)
