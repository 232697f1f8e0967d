"""Classifies a dataset with Ray Data, on every GPU of a cluster.

    python classify.py MODEL.trtx INPUT OUTPUT

INPUT holds Parquet files with a column of tensors for each input of the model. OUTPUT gets their other columns, and
each row's `label` and `score`.
"""

import sys

import ray

import trtx
from trtx import Array, Model


class Classify:
    """Ray makes one in each worker. The model arrives there with its weights, and opens on that worker's GPU."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, batch: dict[str, Array]) -> dict[str, Array]:
        (scores,) = self.model.run({name: batch.pop(name) for name in self.model.graph.inputs}).values()
        return {**batch, "label": scores.argmax(1), "score": scores.max(1)}


def main(file: str, source: str, target: str) -> None:
    model = trtx.open(file, device="auto")  # this machine needs no GPU
    ray.init()
    gpus = int(ray.available_resources().get("GPU", 0))
    classified = ray.data.read_parquet(source).map_batches(
        Classify,
        fn_constructor_args=[model],
        batch_size=min(one.max[0] for one in model.settings.profiles[0].values()),
        compute=ray.data.ActorPoolStrategy(size=gpus or 1),
        num_cpus=0,
        num_gpus=1 if gpus else 0,
    )
    classified.write_parquet(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
