"""Loading and sampling of the training corpus."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from treeembed.common.errors import TreeembedError
from treeembed.common.hashing import compute_checksum
from treeembed.common.progress import Progress
from treeembed.common.skipped import merge_skipped_reports, report_skipped
from treeembed.config.specs import TrainSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.loader import InputLoader
from treeembed.loading.planning import build_read_options
from treeembed.loading.sampling import BottomKSampler, create_row_sampler, is_held_out
from treeembed.loading.scanning import ScanSettings
from treeembed.models.config import PAPER_WINDOW, Architecture, Model
from treeembed.models.encoder import create_encoder
from treeembed.models.torch_embedder import load_encoder
from treeembed.readers import languages
from treeembed.readers.sources import parse_sources
from treeembed.store.rows import FOREST_COLUMNS
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.search_recipe import MAX_TRAINING_NODES, SearchRecipe
from treeembed.training.trainer import Recipe
from treeembed.trees.forest import Forest

MAX_TREES_PER_LANGUAGE = 200_000
TREES_PER_CLASS = 10_000
HELD_OUT_TREES_PER_CLASS = 1000
_CODE_SAMPLING_WEIGHT = 0.6


@dataclass(frozen=True)
class TrainingCorpus:
    """The training trees, grouped by class.

    For the `search` recipe a class is a language. For `paper` it is the programming language of
    code, and the source of other trees.

    Attributes:
        forests: The training trees of each class.
        sampling_weights: The fraction of the batches that is drawn from each class.
        description: The tree counts, digest and sources that model.json records.
        held_out_forests: The validation trees of each class, for `paper` only.
        initial_model: The model to fine-tune, if any.
    """

    forests: list[Forest]
    sampling_weights: list[float]
    description: dict[str, Any]
    held_out_forests: list[Forest]
    initial_model: Model | None = None

    def build_recipe(self, spec: TrainSpec, architecture: Architecture) -> Recipe:
        """Return the recipe with its initial weights, which are identical on every worker."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(spec.seed)
            if spec.recipe == "paper":
                return PaperRecipe(architecture, spec, self.forests)
            model = self.initial_model
            encoder = load_encoder(model) if model else create_encoder(architecture)
            return SearchRecipe(
                encoder, self.forests, self.sampling_weights, spec.groups, model is not None
            )


@merge_skipped_reports()
def read_corpus(spec: TrainSpec, progress: Progress) -> TrainingCorpus:
    """Sample the training trees from `spec.inputs`.

    `search` deduplicates them and excludes those held out for evaluation. `paper` keeps duplicates.
    """
    is_paper = spec.recipe == "paper"
    max_nodes = PAPER_WINDOW - 1 if is_paper else MAX_TRAINING_NODES
    max_trees = TREES_PER_CLASS + HELD_OUT_TREES_PER_CLASS if is_paper else MAX_TREES_PER_LANGUAGE
    settings = ScanSettings(build_read_options(spec, spec.unit), keeps_text=False)
    key_column = "id" if is_paper else "digest"
    samplers: dict[str, BottomKSampler[pa.Table]] = defaultdict(
        lambda: create_row_sampler(max_trees, key_column=key_column)
    )
    tree_counts: Counter[str] = Counter()
    with ExecutorProvider(spec) as executors:
        sources = parse_sources(spec.inputs)
        loader = InputLoader(sources, settings, executors=executors, progress=progress)
        for batch in loader:
            if batch.rows is None:
                continue
            rows = batch.rows.filter(pc.field("size") <= max_nodes)
            report_skipped({f"trees over {max_nodes:,} nodes": len(batch.rows) - len(rows)})
            if not is_paper:
                held_out_mask = is_held_out(rows)
                report_skipped({"trees held out for evaluation": int(held_out_mask.sum())})
                rows = rows.filter(~held_out_mask)
            tree_counts.update(rows["source"].to_pylist())
            is_code = pc.is_in(rows["language"], pa.array(languages.LANGUAGE_NAMES))
            class_names = pc.if_else(
                is_code, rows["language"], rows["source" if is_paper else "language"]
            )
            rows = rows.select(["id", "digest", *FOREST_COLUMNS])
            for name in class_names.unique().to_pylist():
                samplers[name].add_batch(rows.filter(pc.equal(class_names, name)))
    log_rejected(loader.rejected)
    if not samplers:
        raise TreeembedError(f"the inputs have no training trees of at most {max_nodes} nodes")
    forests = {name: _build_forest(samplers[name]) for name in sorted(samplers)}
    held_out_forests = []
    if is_paper:
        for name, forest in forests.items():
            held_out_count = min(HELD_OUT_TREES_PER_CLASS, len(forest) // 10)
            held_out_forests.append(forest.take(range(held_out_count)).to_shapes())
            forests[name] = forest.take(range(held_out_count, len(forest))).to_shapes()
    digests = b"".join(digest for forest in forests.values() for digest in forest.compute_digests())
    commits = {status.source: status.commit for status in loader.source_statuses}
    description = {
        "trees": {name: len(forest) for name, forest in forests.items()},
        "digest": compute_checksum(digests),
        "sources": {
            name: {"trees": tree_counts[name], "commit": commits.get(name)}
            for name in sorted(tree_counts)
        },
    }
    sampling_weights = _compute_sampling_weights(forests)
    return TrainingCorpus(list(forests.values()), sampling_weights, description, held_out_forests)


def _build_forest(sampler: BottomKSampler[pa.Table]) -> Forest:
    forest = Forest.from_arrow(sampler.get_sample())
    return forest.recode_labels(sorted(forest.vocabulary))


def _compute_sampling_weights(forests: dict[str, Forest]) -> list[float]:
    """Split the weight between code and other trees, then by the square root of the tree count."""
    weights = np.sqrt([len(forest) for forest in forests.values()])
    is_code = np.array([language in languages.LANGUAGE_NAMES for language in forests])
    for mask, total in ((is_code, _CODE_SAMPLING_WEIGHT), (~is_code, 1 - _CODE_SAMPLING_WEIGHT)):
        weights[mask] *= total / max(weights[mask].sum(), 1)
    return list(weights / weights.sum())
