"""In-process training with the `paper` recipe, for experiments."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import xxhash
from torch import nn

from treeembed.common.arrays import FloatArray
from treeembed.common.devices import enable_mixed_precision, select_device
from treeembed.common.errors import TreeembedError
from treeembed.config.specs import LearnerSpec
from treeembed.models.config import CONFIG_FILE, WEIGHTS_FILE, ModelConfig, build_paper_architecture
from treeembed.readers.sources import escape_path
from treeembed.results.core import Scores
from treeembed.storage import outputs
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.trainer import Trainer, export_weights
from treeembed.trees.forest import Forest


class Learner:
    """A model trained in this process on named classes of trees, with its prediction heads.

    The constructor trains it. Trees of more than 255 nodes are excluded from training and scoring.

    Args:
        classes: The training trees, by class name.
        network: A factory, called as `network(width, layers)`, for a module that replaces the
            Transformer. The module maps (node states, parent rows, tree sizes) to node states.
        cache: A directory of trained weights. They are reused for the same trees, options and
            `repr` of the network.
        **options: The options of the `paper` recipe, `steps` and `seed`.

    Raises:
        TreeembedError: If an option is invalid, or a class has no tree of at most 255 nodes.
    """

    def __init__(
        self,
        classes: Mapping[str, Forest],
        *,
        network: Callable[[int, int], nn.Module] | None = None,
        cache: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        spec = LearnerSpec.validate_options(**options)
        architecture = build_paper_architecture(spec, len(classes))
        window = architecture.window
        forests = [
            forest.take(np.flatnonzero(forest.tree_sizes < window)) for forest in classes.values()
        ]
        if not forests or not all(map(len, forests)):
            raise TreeembedError(f"each of `classes` must have a tree of fewer than {window} nodes")
        if network:
            architecture = architecture.model_copy(update={"layers": 0, "pooling": "mean"})
        step_count = spec.steps or spec.compute_step_count(sum(map(len, forests)))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(spec.seed)
            module = network(architecture.width, spec.layers) if network else None
            self._recipe = PaperRecipe(architecture, spec, forests, module).to(select_device())
        self._class_names = list(classes)
        digests = [forest.compute_digests() for forest in forests]
        cache_key = xxhash.xxh3_128_hexdigest(repr((spec, module, digests)).encode())
        cache_path = Path(cache, f"{cache_key}.safetensors") if cache else None
        if cache_path and cache_path.exists():
            self._recipe.load_state_dict(safetensors.torch.load(cache_path.read_bytes()))
        else:
            Trainer(self._recipe, step_count, spec.seed).run_round(step_count)
        if cache_path and not cache_path.exists():
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            weights = safetensors.torch.save(self._recipe.state_dict())
            outputs.write_output(str(cache_path.absolute()), weights)
        self._recipe.eval()

    def save(self, directory: str | PathLike[str]) -> Path:
        """Write the encoder as a model directory, which the `model` option accepts.

        Args:
            directory: The output directory. It is created if necessary.

        Returns:
            The path of `directory`.

        Raises:
            TreeembedError: If `directory` already contains a model, or `network` was passed.
        """
        path = Path(directory)
        if self._recipe.network:
            raise TreeembedError("cannot save a model that has a custom `network`")
        if (path / CONFIG_FILE).exists():
            raise TreeembedError(f"{path} already contains a model")
        path.mkdir(parents=True, exist_ok=True)
        architecture = self._recipe.encoder.architecture
        config = ModelConfig(name=escape_path(path.name), architecture=architecture)
        weights = export_weights(self._recipe.state_dict())
        outputs.write_output(str(path.absolute() / WEIGHTS_FILE), weights)
        config_json = config.model_dump_json(indent=1)
        outputs.write_output(str(path.absolute() / CONFIG_FILE), config_json.encode())
        return path

    def encode(self, forest: Forest) -> FloatArray:
        """Embed trees with the trained encoder.

        Args:
            forest: The trees, of any size.

        Returns:
            A float32 array with one row per tree.
        """
        with enable_mixed_precision(select_device()):
            return self._recipe.embed_forest(forest)

    def scores(self, classes: Mapping[str, Forest]) -> Scores:
        """Measure the accuracy of the prediction heads.

        Args:
            classes: The validation trees, for all or some of the training classes.

        Returns:
            The position, parent and class accuracies, macro-averaged over `classes`.

        Raises:
            TreeembedError: If a class is unknown, or there is no tree of at most 255 nodes.
        """
        if unknown_names := classes.keys() - set(self._class_names):
            raise TreeembedError(f'the model has no class "{min(unknown_names)}"')
        forests = [classes.get(name, Forest.concat([])) for name in self._class_names]
        with enable_mixed_precision(select_device()):
            return self._recipe.compute_scores(forests)
