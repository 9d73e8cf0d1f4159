"""The `train` command, from inputs to a model directory. A repeated command resumes."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from treeembed.common.disk import is_utf8_path
from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.urls import expand_path
from treeembed.config import defaults
from treeembed.config.specs import TrainSpec
from treeembed.execution.ray_session import open_ray_session
from treeembed.execution.shared_storage import create_sentinel_file
from treeembed.models.config import (
    CONFIG_FILE,
    SEARCH_ARCHITECTURE,
    WEIGHTS_FILE,
    Architecture,
    Model,
    ModelConfig,
    build_paper_architecture,
)
from treeembed.models.torch_embedder import load_encoder
from treeembed.results.core import Scores, Training
from treeembed.storage import outputs
from treeembed.storage.backend import LocalStorage
from treeembed.training.corpus import TrainingCorpus, read_corpus
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.trainer import (
    Recipe,
    export_weights,
    find_latest_step,
    read_progress,
    read_weights,
)

_PLAN_FILE = "plan.json"
_CHECKPOINT_POLL_SECONDS = 2


def train_model(spec: TrainSpec, progress: Progress) -> Training:
    start_time = time.perf_counter()
    if "://" in spec.out:
        raise TreeembedError("`out` must be a directory that every worker can write, not a URL")
    output_directory = expand_path(spec.out).absolute()
    if not is_utf8_path(output_directory):
        raise TreeembedError(
            f"`out` {output_directory} is not valid UTF-8, which training checkpoints require"
        )
    outputs.require_output_directory(LocalStorage(spec.out), (output_directory / _PLAN_FILE).exists)
    initial_model = Model.load(spec.init) if spec.init else None
    if initial_model and not load_encoder(initial_model).architecture.uses_labels:
        raise TreeembedError(
            f'`init` must be a model of the search recipe, but "{spec.init}" is not'
        )
    with open_ray_session(spec.address) if spec.address or spec.gpus else contextlib.nullcontext():
        corpus = replace(read_corpus(spec, progress), initial_model=initial_model)
        return _train_on_corpus(spec, corpus, output_directory, start_time, progress)


def _resolve_architecture(spec: TrainSpec, corpus: TrainingCorpus) -> Architecture:
    if spec.recipe == "paper":
        return build_paper_architecture(spec, len(corpus.forests))
    return corpus.initial_model.config.architecture if corpus.initial_model else SEARCH_ARCHITECTURE


def _train_on_corpus(
    spec: TrainSpec,
    corpus: TrainingCorpus,
    output_directory: Path,
    start_time: float,
    progress: Progress,
) -> Training:
    tree_count = sum(map(len, corpus.forests))
    initial_model = corpus.initial_model
    if spec.recipe == "paper":
        default_steps = spec.compute_step_count(tree_count)
    else:
        default_steps = (
            defaults.FINE_TUNING_STEPS if initial_model else defaults.SEARCH_TRAINING_STEPS
        )
    total_steps = spec.steps or default_steps
    spec = spec.model_copy(update={"steps": total_steps})
    recorded_keys = {"recipe", "steps", "checkpoint_every", "seed", "exclude", *spec.recipe_options}
    settings = spec.model_dump(mode="json", include=recorded_keys - {"epochs", "init"})
    if initial_model:
        settings["init"] = {"name": initial_model.config.name, "hash": initial_model.hash}
    config = ModelConfig(
        name=output_directory.name,
        architecture=_resolve_architecture(spec, corpus),
        training=settings | corpus.description,
    )
    _write_or_verify_plan(output_directory, config)
    with LocalStorage(spec.out).acquire_lock(), open_ray_session(spec.address):
        from treeembed.execution.ray_executor import RayExecutor
        from treeembed.training.ray_training import run_training

        with create_sentinel_file(LocalStorage(spec.out)) as path_check:
            RayExecutor().require_shared_paths([path_check])
        resumed_at = find_latest_step(output_directory)
        with (
            progress.track_step("training", total_steps - resumed_at, "steps") as advance,
            _track_checkpoints(output_directory, advance),
        ):
            checkpoint = run_training(spec, config.architecture, corpus, output_directory)
        weights = export_weights(read_weights(checkpoint))
        outputs.write_output(str(output_directory / WEIGHTS_FILE), weights)
        recipe = corpus.build_recipe(spec, config.architecture)
        scores = _compute_held_out_scores(recipe, corpus, checkpoint)
        if scores:
            config.training["scores"] = vars(scores)
        config_json = f"{config.model_dump_json(indent=1)}\n"
        outputs.write_output(str(output_directory / CONFIG_FILE), config_json.encode())
    _, loss = read_progress(checkpoint)
    elapsed_seconds = time.perf_counter() - start_time
    return Training(
        str(output_directory), tree_count, total_steps, resumed_at, loss, elapsed_seconds, scores
    )


def _compute_held_out_scores(
    recipe: Recipe, corpus: TrainingCorpus, checkpoint: Path
) -> Scores | None:
    if not isinstance(recipe, PaperRecipe) or not any(map(len, corpus.held_out_forests)):
        return None
    recipe.load_state_dict(read_weights(checkpoint))
    return recipe.eval().compute_scores(corpus.held_out_forests)


def _write_or_verify_plan(output_directory: Path, config: ModelConfig) -> None:
    """Record `config` for a new run, or raise if it differs from that of the existing run."""
    plan_path = output_directory / _PLAN_FILE
    if not plan_path.exists():
        output_directory.mkdir(parents=True, exist_ok=True)
        outputs.write_output(str(plan_path), config.model_dump_json(indent=1).encode())
        return
    stored_config = ModelConfig.model_validate_json(plan_path.read_bytes())
    if mismatch := _describe_mismatch(config, stored_config):
        raise TreeembedError(
            f"cannot resume training in {output_directory}: {mismatch}; "
            "repeat the original command, or choose another `out`"
        )


def _describe_mismatch(config: ModelConfig, stored_config: ModelConfig) -> str | None:
    """Describe the first difference that prevents resuming. Source names and commits may differ."""
    for key in config.training | stored_config.training:
        requested, stored = config.training.get(key), stored_config.training.get(key)
        if requested == stored or key == "sources":
            continue
        if key in ("trees", "digest"):
            return "the input trees differ from those of the checkpoint"
        return f"`{key}` is {requested!r}, but the checkpoint has {stored!r}"
    if config.architecture != stored_config.architecture:
        return "the architecture differs from that of the checkpoint"
    return None


@contextlib.contextmanager
def _track_checkpoints(output_directory: Path, advance: Callable[[int], object]) -> Iterator[None]:
    """Poll for new checkpoints in a thread, and pass the number of new steps to `advance`."""
    stop_event = threading.Event()

    def poll_checkpoints(reported_step: int) -> None:
        while not stop_event.wait(_CHECKPOINT_POLL_SECONDS):
            latest_step = max(reported_step, find_latest_step(output_directory))
            advance(latest_step - reported_step)
            reported_step = latest_step

    thread = threading.Thread(target=poll_checkpoints, args=(find_latest_step(output_directory),))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
