"""The `compare` command: read the sets and estimate the statistics of each pair."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from treeembed.common.errors import TreeembedError
from treeembed.common.formatting import format_count
from treeembed.common.hashing import compute_checksum
from treeembed.common.progress import Progress
from treeembed.common.version import __version__
from treeembed.comparison import documents
from treeembed.comparison.alignment import NO_ALIGNMENT_REASON, Alignment
from treeembed.comparison.checkpoint import ComparisonCheckpoint
from treeembed.comparison.multiple_testing import adjust_benjamini_hochberg
from treeembed.comparison.pairwise import PairwiseEstimates, PairwiseEstimator
from treeembed.comparison.representation import Representation
from treeembed.comparison.sampling_design import create_sampling_design
from treeembed.comparison.tree_archive import TreeArchive
from treeembed.comparison.tree_sample import TreeSet
from treeembed.comparison.tree_sets import read_sets
from treeembed.comparison.views import ComparisonViewProvider
from treeembed.config.specs import CompareSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.inline_sets import InlineSet
from treeembed.readers.set_metadata import SetLabel, read_metadata
from treeembed.results.comparison import Comparison, SetInfo, SetPair

_RECORDED_OPTIONS = {
    "metric",
    "seed",
    "drop",
    "min_length",
    "max_length",
    "by",
    "parser",
    "unit",
    "paired",
}
_MIN_SETS_FOR_CHECKPOINT = 6


class ComparisonRun(NamedTuple):
    """The result of `compare_sets`. The caller discards `checkpoint` after writing the reports."""

    comparison: Comparison
    set_labels: dict[str, SetLabel]
    checkpoint: ComparisonCheckpoint


def compare_sets(
    spec: CompareSpec, progress: Progress, inline_sets: Mapping[int, InlineSet] | None = None
) -> ComparisonRun:
    """Compare `spec.inputs`. Each of `inline_sets` replaces the input at its index."""
    representation = Representation.from_spec(spec)
    metadata = read_metadata(spec.metadata) if spec.metadata else None
    archive = TreeArchive()
    with ExecutorProvider(spec) as executors:
        executor = executors.get_executor()
        sets = read_sets(spec, executors, progress, archive, inline_sets)
        set_names = [tree_set.name for tree_set in sets]
        set_labels = metadata.select_labels(set_names) if metadata else {}
        if unknown_names := set(spec.explain or ()) - set(set_names):
            raise TreeembedError(f'`explain` names "{min(unknown_names)}": no such set')
        designs = [create_sampling_design(sets, spec, is_matched=False)]
        if spec.match_lengths:
            designs.append(create_sampling_design(sets, spec, is_matched=True))
        alignment = Alignment(sets, trusts_ids=spec.paired)
        if spec.paired and not alignment.is_aligned.any():
            raise TreeembedError(f"`paired` requires translations, but {NO_ALIGNMENT_REASON}")
        sets = documents.link_documents(alignment.unify_keys())
        settings = spec.model_dump(mode="json", include=_RECORDED_OPTIONS)
        settings |= representation.get_settings()
        settings |= {"annotation": list(sets[0].annotation), "version": __version__}
        is_long_running = len(sets) >= _MIN_SETS_FOR_CHECKPOINT or spec.sample == "all"
        checkpoint = ComparisonCheckpoint(
            _compute_checkpoint_key(spec, settings, sets) if is_long_running else None
        )
        metric, points = representation.build_metric(sets, executor, checkpoint, progress)
        estimator = PairwiseEstimator(spec, sets, points, metric)
        estimates_by_design = [
            estimator.estimate_pairs(design, executor, checkpoint, progress) for design in designs
        ]
    *unmatched, comparison = (
        _build_comparison(estimator, estimates, settings, archive, alignment)
        for estimates in estimates_by_design
    )
    comparison.unmatched = unmatched[0] if unmatched else None
    return ComparisonRun(comparison, set_labels, checkpoint)


def _compute_checkpoint_key(
    spec: CompareSpec, settings: dict[str, Any], sets: list[TreeSet]
) -> str:
    set_hashes = [
        compute_checksum(
            tree_set.hash.encode()
            + tree_set.pool.keys.tobytes()
            + tree_set.pool.documents.tobytes()
            + tree_set.pool.forest.hash_labels()[tree_set.pool.forest.labels].tobytes()
        )
        for tree_set in sets
    ]
    # Two installations of one version can differ, and their results must not be mixed.
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    source_hashes = [compute_checksum(path.read_bytes()) for path in source_paths]
    sampling_options = spec.sample, spec.trials, spec.regularization
    key_parts = [settings, sampling_options, set_hashes, source_hashes]
    return compute_checksum(json.dumps(key_parts).encode())


def _build_comparison(
    estimator: PairwiseEstimator,
    estimates: PairwiseEstimates,
    settings: dict[str, Any],
    archive: TreeArchive,
    alignment: Alignment,
) -> Comparison:
    design, sets = estimates.design, estimator.sets
    sample: int | Literal["all"] = "all" if estimator.spec.sample == "all" else design.sample_size
    set_infos = {
        index: SetInfo(
            sets[index].name,
            sets[index].tree_count,
            sets[index].hash,
            float(sets[index].pool.forest.tree_sizes.mean()),
            self_distance,
            documents.count_documents(sets[index].pool),
        )
        for index, self_distance in estimates.self_distances.items()
    }
    p_values = np.array([result.statistics.p_value for result in estimates.pairs.values()], float)
    pairs = []
    for ((a, b), result), p_adjusted in zip(
        estimates.pairs.items(), adjust_benjamini_hochberg(p_values).tolist(), strict=True
    ):
        is_tested = result.statistics.p_value is not None
        pairs.append(
            SetPair(
                sets[a].name,
                sets[b].name,
                sample=sample,
                p_adjusted=p_adjusted if is_tested else None,
                untested_reason=None
                if is_tested
                else _describe_untested(set_infos[a], set_infos[b]),
                is_aligned=bool(alignment.is_aligned[a, b]),
                **result.statistics._asdict(),
            )
        )
    statistic = (
        "label frequencies and order" if estimator.spec.uses_features else "the mean vectors"
    )
    if estimator.spec.metric == "ted":
        statistic = "the mean distances to landmark trees"
    test_description = f"permutation test of {statistic}"
    if design.is_matched:
        test_description += " within lengths"
    elif not estimator.spec.uses_features:
        test_description += ", overall and within lengths"
    if any(info.documents for info in set_infos.values()):
        test_description += ", which exchanges whole documents"
    largest_pool_size = max(len(sets[index].pool) for index in set_infos)
    settings = settings | {
        "match_lengths": design.is_matched,
        "sample": sample,
        "trials": design.trial_count,
        "divergence_sample": design.sample_size,
        "regularization": estimator.spec.regularization,
        "epsilon": estimates.regularization,
        "test": test_description,
        "test_samples": [min(design.max_test_size, largest_pool_size)],
        "permutations": estimates.permutation_count,
        "adjustment": "Benjamini-Hochberg",
    }
    views = ComparisonViewProvider(estimator, estimates, archive, pairs, alignment)
    return Comparison(pairs, list(set_infos.values()), design.excluded_sets, settings, views)


def _describe_untested(*set_infos: SetInfo) -> str:
    """Return the reason why a pair of sets has no p-value."""
    requirement = f"a test needs at least {documents.MIN_TEST_DOCUMENTS}"
    info = min(set_infos, key=lambda info: info.documents or info.trees)
    count, unit = (info.documents, "document") if info.documents else (info.trees, "tree")
    if count < documents.MIN_TEST_DOCUMENTS:
        return f"{info.name} has {format_count(count, unit)}, and {requirement} in each set"
    return f"too few documents of {info.name} have comparable trees in the sample; {requirement}"
