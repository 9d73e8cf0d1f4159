"""A conventional baseline pipeline: python -m benchmarks.stock_pipeline INPUT_DIRECTORY OUT

It uses Ray Data, the `conllu` package, features computed in Python, and two actors with a padded
fp32 Transformer, which share a GPU if there is one. With the single argument `data` or `actors`,
it measures startup: two actors only import PyTorch, in a Ray Data pipeline or as plain actors.
"""

import importlib
import sys
from pathlib import Path

import conllu
import numpy as np

from treeembed.execution.ray_session import open_ray_session


def featurize_file(file):
    for tokens in conllu.parse(file["bytes"].decode()):
        root = tokens.to_tree()
        size = sum(isinstance(token["id"], int) for token in tokens)
        rows = []
        stack = [(root, 0, 0, 0, 0)]
        while stack:
            node, parent, depth, sibling_count, rank = stack.pop()
            position = node.token["id"]
            arity = len(node.children)
            side = int(np.sign(position - node.token["head"])) if depth else 0
            rows.append(
                [
                    len(rows),
                    position,
                    parent,
                    depth,
                    side,
                    arity,
                    sibling_count,
                    rank,
                    size,
                    root.token["id"],
                ]
            )
            for rank, child in reversed(list(enumerate(node.children))):
                stack.append((child, len(rows) - 1, depth + 1, arity - 1, rank))
        yield {"name": tokens.metadata.get("sent_id", ""), "features": np.float32(rows).tobytes()}


class EncoderActor:
    def __init__(self):
        import torch
        from torch import nn

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        layer = nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
        self.projection = nn.Linear(10, 256)
        self.encoder = nn.TransformerEncoder(layer, 4).eval()
        nn.ModuleList([self.projection, self.encoder]).to(self.device)

    def __call__(self, batch):
        import torch

        trees = [
            torch.tensor(np.frombuffer(data, np.float32)).view(-1, 10) for data in batch["features"]
        ]
        padded = torch.nn.utils.rnn.pad_sequence(trees, batch_first=True)
        padding_mask = (
            torch.arange(padded.shape[1]) >= torch.tensor([len(tree) for tree in trees])[:, None]
        )
        padded, padding_mask = padded.to(self.device), padding_mask.to(self.device)
        with torch.inference_mode():
            states = self.encoder(self.projection(padded), src_key_padding_mask=padding_mask)
        return {"name": batch["name"], "embedding": states[:, 0].cpu().numpy()}


class IdleActor:
    def __init__(self):
        importlib.import_module("torch")

    def __call__(self, batch):
        return batch


def start_idle_actors(mode):
    import ray

    if mode == "actors":
        actors = [ray.remote(IdleActor).remote() for _ in range(2)]
        ray.get([actor.__call__.remote(None) for actor in actors])
    else:
        import ray.data

        ray.data.range(2).map_batches(IdleActor, batch_size=1, **_build_actor_options()).take_all()


def _build_actor_options():
    import ray.data

    return {"compute": ray.data.ActorPoolStrategy(size=2), "num_cpus": 0.4}


def run_pipeline(input_directory, output_directory):
    import ray.data

    has_gpu = "GPU" in ray.cluster_resources()
    device_options = {"batch_size": 1024, "num_gpus": 0.5} if has_gpu else {"batch_size": 64}
    paths = sorted(map(str, Path(input_directory).absolute().rglob("*.conllu*")))
    trees = ray.data.read_binary_files(paths).flat_map(featurize_file)
    trees.map_batches(EncoderActor, **_build_actor_options(), **device_options).write_parquet(
        output_directory
    )


if __name__ == "__main__":
    with open_ray_session(None):
        if len(sys.argv) > 2:
            run_pipeline(*sys.argv[1:])
        else:
            start_idle_actors(*sys.argv[1:])
