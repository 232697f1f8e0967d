"""Builds the peer, by the fastest recipe that meets our limit on error."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isolation import Figures
from loops import Loop
from peer import Peer, build_plan, use_gpu
from timers import LIMIT, WRONG
from workloads import RECIPES, Recipe, built, read_arrays, write_arrays


def peer_stem(work: Path, name: str, recipe: str) -> Path:
    return built(work, f"{name}_peer{[one.name for one in RECIPES].index(recipe)}")


def build_peer(
    work: Path, name: str, recipe: Recipe, inputs_file: Path, shape_range: Sequence[Sequence[int]] | None
) -> Figures:
    """Saves its plan, its kernels and last its outputs, which show that it is built."""
    stem, inputs = peer_stem(work, name, recipe.name), read_arrays(inputs_file)
    use_gpu()
    peer = Peer(build_plan(recipe.onnx(work, name), shape_range), largest=shape_range[2] if shape_range else None)
    outputs = dict(zip(peer.outputs, Loop(peer, inputs)(inputs), strict=True))
    peer.save(stem)
    write_arrays(stem.with_suffix(".npz"), outputs)
    return {}


def choose_recipe(error_of: Callable[[Recipe], float | None]) -> Figures:
    """`error_of` builds one, and gives None if that fails. The slower ones are built only if the first will not do.

    Where none meets the limit, the peer keeps the fastest that is not plainly wrong, and the report marks it.
    """
    errors = {RECIPES[0].name: (first := error_of(RECIPES[0]))}
    if first is None or first > LIMIT:
        with ThreadPoolExecutor(len(RECIPES)) as pool:
            errors.update(zip((recipe.name for recipe in RECIPES[1:]), pool.map(error_of, RECIPES[1:]), strict=True))
    for limit in (LIMIT, WRONG):
        for name, error in errors.items():
            if error is not None and error <= limit:
                return {"peer_recipe": name, "peer_error": error, "peer_recipes": errors}
    return {"peer_recipes": errors, "failed": "no recipe gives the peer right outputs"}
