"""The training loop on Ray Train."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data
import ray.train
import torch
from ray.train.torch import TorchTrainer, prepare_model

from treeembed.common.arrays import split_by_budget
from treeembed.config.specs import TrainSpec
from treeembed.execution.ray_executor import RayExecutor, use_quiet_data_context
from treeembed.execution.ray_session import list_worker_nodes, require_gpus
from treeembed.models.config import Architecture
from treeembed.training.corpus import TrainingCorpus
from treeembed.training.trainer import Trainer
from treeembed.trees.forest import Forest

_CHECKPOINT_DIRECTORY_NAME = "checkpoints"
_MAX_RESTARTS = 3
_DATASET_NAME = "trees"
_MAX_BLOCK_NODES = 1 << 20


def _run_worker_loop(config: dict[str, Any]) -> None:
    spec = config["spec"]
    tables_by_class = defaultdict(list)
    # Every worker loads all trees, because each batch is sampled from the whole corpus.
    for batch in ray.train.get_dataset_shard(_DATASET_NAME).iter_batches(
        batch_size=None, batch_format="pyarrow"
    ):
        for class_index in batch["class"].unique().to_pylist():
            tables_by_class[class_index].append(batch.filter(pc.field("class") == class_index))
    tables = (
        pa.concat_tables(tables_by_class[class_index]).sort_by("tree_index")
        for class_index in sorted(tables_by_class)
    )
    forests = [Forest.from_arrow(table) for table in tables]
    forests = [forest.recode_labels(sorted(forest.vocabulary)) for forest in forests]
    corpus = replace(config["corpus"], forests=forests)
    context = ray.train.get_context()
    rank, worker_count = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(config["threads"])
    pa.set_cpu_count(config["threads"])
    trainer = Trainer(
        corpus.build_recipe(spec, config["architecture"]), spec.steps, spec.seed, prepare_model
    )
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as directory:
            trainer.load_checkpoint(Path(directory))
    while trainer.completed_steps < spec.steps:
        step_count = min(spec.checkpoint_every, spec.steps - trainer.completed_steps)
        trainer.run_round(step_count, rank, worker_count)
        with tempfile.TemporaryDirectory() as directory:
            if rank == 0:
                trainer.save_checkpoint(Path(directory))
            checkpoint = ray.train.Checkpoint.from_directory(directory) if rank == 0 else None
            ray.train.report({"step": trainer.completed_steps, "loss": trainer.loss}, checkpoint)


def _build_dataset(forests: Sequence[Forest]) -> ray.data.Dataset:
    """Convert `forests` to a dataset. Labels are strings, as dictionaries would differ by block."""
    blocks = []
    for class_index, forest in enumerate(forests):
        for block_slice in split_by_budget(forest.tree_sizes, _MAX_BLOCK_NODES):
            tree_indices = np.arange(block_slice.start, block_slice.stop)
            rows = pa.table(forest.take(tree_indices).to_arrow())
            labels = rows["labels"].cast(pa.large_list(pa.string()))
            columns = {
                "labels": labels,
                "class": np.full(len(tree_indices), class_index),
                "tree_index": tree_indices,
            }
            blocks.append(
                pa.table({name: rows[name] for name in ("parents", "positions")} | columns)
            )
    with use_quiet_data_context():
        return ray.data.from_arrow(blocks)


def run_training(
    spec: TrainSpec, architecture: Architecture, corpus: TrainingCorpus, output_directory: Path
) -> Path:
    """Train from the latest checkpoint, if any, and return the directory of the final one."""
    resources = ray.cluster_resources()
    cpu_count = max(resources.get("CPU", 0), 1)
    use_gpu = (spec.gpus or resources.get("GPU", 0)) > 0
    if use_gpu:
        require_gpus(spec.workers)
        RayExecutor(spec.gpus).require_usable_gpu()
    min_node_cpus = min((node["CPU"] for node in list_worker_nodes().values()), default=1)
    config = {
        "spec": spec,
        "architecture": architecture,
        "corpus": replace(corpus, forests=[], held_out_forests=[]),
        "threads": max(1, int(min(min_node_cpus, cpu_count / spec.workers))),
    }
    # Ray hangs without an error if the workers reserve all CPUs.
    worker_resources = {
        "CPU": min(min_node_cpus / 2, 1.0, max(round(cpu_count / spec.workers / 2, 2), 0.01)),
        "GPU": int(use_gpu),
    }
    trainer = TorchTrainer(
        _run_worker_loop,
        train_loop_config=config,
        datasets={_DATASET_NAME: _build_dataset(corpus.forests)},
        dataset_config=ray.train.DataConfig(datasets_to_split=[]),
        scaling_config=ray.train.ScalingConfig(
            num_workers=spec.workers, use_gpu=use_gpu, resources_per_worker=worker_resources
        ),
        run_config=ray.train.RunConfig(
            name=_CHECKPOINT_DIRECTORY_NAME,
            storage_path=str(output_directory),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(max_failures=_MAX_RESTARTS),
        ),
    )
    return Path(trainer.fit().checkpoint.path)
