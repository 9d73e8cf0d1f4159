"""The training loop of one worker. It runs in rounds, and can resume after any round."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from treeembed.common.devices import enable_mixed_precision
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.search_recipe import SearchRecipe

Recipe = SearchRecipe | PaperRecipe
_STATE_FILE = "state.safetensors"
_PROGRESS_FILE = "progress.json"
_MAX_GRADIENT_NORM = 1.0


class Trainer:
    """Optimizes a recipe: a module that wraps an encoder, yields its batches and returns the loss.

    `prepare_model` moves the recipe to its device, and wraps it for data-parallel training.
    """

    def __init__(
        self,
        recipe: Recipe,
        total_steps: int,
        seed: int,
        prepare_model: Callable[[nn.Module], nn.Module] | None = None,
    ) -> None:
        self.recipe = recipe
        self.completed_steps = 0
        self.loss = float("nan")
        self._prepared_recipe = prepare_model(recipe) if prepare_model else recipe
        self._total_steps = total_steps
        self._seed = seed
        self._optimizer = torch.optim.AdamW(recipe.get_parameter_groups(), fused=True)

    def run_round(self, step_count: int, rank: int = 0, worker_count: int = 1) -> None:
        """Run `step_count` steps. Sampling depends on the seed, the step index and `rank`."""
        step_indices = range(self.completed_steps, self.completed_steps + step_count)
        steps = self.recipe.iter_steps(step_indices, self._seed, rank, worker_count)
        loss = torch.stack([self.run_step(step) for step in steps]).mean()
        if worker_count > 1:
            torch.distributed.all_reduce(loss)
        self.loss = loss.item() / worker_count

    def run_step(self, step: object) -> torch.Tensor:
        with enable_mixed_precision(self.recipe.encoder.tokens.device):
            loss = self._prepared_recipe(step)
        loss.backward()
        nn.utils.clip_grad_norm_(self.recipe.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        factor = self.recipe.compute_learning_rate_factor(self.completed_steps, self._total_steps)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.completed_steps += 1
        return loss.detach()

    def save_checkpoint(self, directory: Path) -> None:
        tensors = {f"recipe/{name}": value for name, value in self.recipe.state_dict().items()}
        for parameter_index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{parameter_index}/{name}": value for name, value in moments.items()}
        safetensors.torch.save_file(tensors, directory / _STATE_FILE)
        progress = {"step": self.completed_steps, "loss": self.loss}
        (directory / _PROGRESS_FILE).write_text(json.dumps(progress))

    def load_checkpoint(self, directory: Path) -> None:
        state_dicts = _read_state_dicts(directory)
        self.recipe.load_state_dict(state_dicts.pop("recipe"))
        optimizer_state = {int(index): moments for index, moments in state_dicts.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_state})
        self.completed_steps, self.loss = read_progress(directory)


def export_weights(recipe_state: dict[str, torch.Tensor]) -> bytes:
    """Return the contents of model.safetensors: the encoder's weights in float16."""
    weights = {
        name.removeprefix("encoder."): value.half()
        for name, value in recipe_state.items()
        if name.startswith("encoder.")
    }
    return safetensors.torch.save(weights)


def read_weights(checkpoint_directory: Path) -> dict[str, torch.Tensor]:
    return _read_state_dicts(checkpoint_directory)["recipe"]


def _read_state_dicts(checkpoint_directory: Path) -> dict[str, dict[str, torch.Tensor]]:
    """Return the tensors by key prefix: "recipe", or a parameter's index in the optimizer."""
    state_dicts: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in safetensors.torch.load_file(checkpoint_directory / _STATE_FILE).items():
        prefix, _, name = key.partition("/")
        state_dicts.setdefault(prefix, {})[name] = tensor
    return state_dicts


def read_progress(checkpoint_directory: Path) -> tuple[int, float]:
    """Return the number of completed steps, and the mean loss of the last round."""
    progress = json.loads((checkpoint_directory / _PROGRESS_FILE).read_bytes())
    return progress["step"], progress["loss"]


def find_latest_step(output_directory: Path) -> int:
    """Return the step of the latest checkpoint, or 0. Partially written ones are ignored."""
    steps = [0]
    for path in output_directory.glob(f"*/*/{_PROGRESS_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            steps.append(read_progress(path.parent)[0])
    return max(steps)
