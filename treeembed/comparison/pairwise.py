"""Distributes the sets and pairs of one sampling design over an executor."""

import base64
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from treeembed.common.array_backend import has_gpu
from treeembed.common.arrays import Int64Array
from treeembed.common.formatting import format_duration
from treeembed.common.progress import Progress
from treeembed.common.threads import get_core_count
from treeembed.comparison import set_samples
from treeembed.comparison.checkpoint import ComparisonCheckpoint
from treeembed.comparison.ground_metric import GroundMetric
from treeembed.comparison.pair_statistics import PairResult, PairStatistics, compare_pairs
from treeembed.comparison.sampling_design import SamplingDesign
from treeembed.comparison.set_samples import EstimationParameters, SetStatistics
from treeembed.comparison.sign_flips import compute_permutation_count
from treeembed.comparison.tree_sample import TreeSet
from treeembed.config.specs import CompareSpec
from treeembed.execution.executor import Executor

# Each Ray task deserializes the samples of all sets, so a task takes several pairs if many remain.
_MAX_PAIRS_PER_TASK = 24
_MIN_CPU_TASK_COUNT = 1000
_ETA_WARMUP_SECONDS = 5.0
_MIN_REPORTED_ETA_SECONDS = 60.0


@dataclass(frozen=True)
class PairwiseEstimates:
    """The dictionaries are keyed by set index, or by a pair of them in ascending order."""

    design: SamplingDesign
    regularization: float
    permutation_count: int
    self_distances: dict[int, float]
    pairs: dict[tuple[int, int], PairResult]


@dataclass(frozen=True)
class PairwiseEstimator:
    """`points` maps each tree in the pool of each of `sets` to a point of `metric`."""

    spec: CompareSpec
    sets: Sequence[TreeSet]
    points: Sequence[Int64Array]
    metric: GroundMetric

    def estimate_pairs(
        self,
        design: SamplingDesign,
        executor: Executor,
        checkpoint: ComparisonCheckpoint,
        progress: Progress,
    ) -> PairwiseEstimates:
        samples, parameters = self._run_set_tasks(design, executor, progress)
        return PairwiseEstimates(
            design,
            parameters.regularization,
            parameters.permutation_count,
            {set_index: sample.self_distance for set_index, sample in samples.items()},
            self._run_pair_tasks(samples, parameters, executor, checkpoint, progress),
        )

    def _run_set_tasks(
        self, design: SamplingDesign, executor: Executor, progress: Progress
    ) -> tuple[dict[int, SetStatistics], EstimationParameters]:
        tasks = [
            set_samples.draw_set_task(self.sets[index], self.points[index], design, self.spec)
            for index in design.set_indices
        ]
        halves = [task.sample.distance_halves[0] for task in tasks]
        samples = {}
        with (
            progress.track_step("floors", len(tasks), "sets") as advance,
            _limit_blas_threads(len(tasks)),
        ):
            costs = list(executor.map_tasks(set_samples.measure_set_costs, halves, self.metric))
            parameters = EstimationParameters(
                design,
                self.spec.regularization
                * set_samples.compute_cost_scale(halves, costs, self.metric),
                compute_permutation_count(len(tasks)),
                self.spec.uses_features,
                set_samples.select_landmarks([task.sample for task in tasks]),
            )
            results = executor.map_tasks(
                set_samples.compute_set_statistics, tasks, self.metric, parameters, on_gpus=True
            )
            for set_index, sample in zip(design.set_indices, results, strict=True):
                samples[set_index] = sample
                advance(1)
        return samples, parameters

    def _run_pair_tasks(
        self,
        samples: dict[int, SetStatistics],
        parameters: EstimationParameters,
        executor: Executor,
        checkpoint: ComparisonCheckpoint,
        progress: Progress,
    ) -> dict[tuple[int, int], PairResult]:
        is_matched = parameters.design.is_matched
        all_pairs = list(combinations(samples, 2))
        completed = {
            (a, b): PairResult(
                PairStatistics(*values), np.frombuffer(base64.b64decode(text), "<f4")
            )
            for record_is_matched, a, b, text, *values in checkpoint.records
            if record_is_matched == is_matched
        }
        if completed:
            progress.write_message(
                f"resuming: {len(completed):,} of {len(all_pairs):,} pairs are complete"
            )
        # The set with the lower hash contributes its first half, so input order has no effect.
        pending_pairs = [
            sorted(pair, key=lambda set_index: self.sets[set_index].hash)
            for pair in all_pairs
            if pair not in completed
        ]
        task_size = _MAX_PAIRS_PER_TASK
        if not has_gpu():
            task_size = min(task_size, 1 + len(pending_pairs) // _MIN_CPU_TASK_COUNT)
        tasks = [
            pending_pairs[start : start + task_size]
            for start in range(0, len(pending_pairs), task_size)
        ]
        eta_reporter = _EtaReporter(progress, len(pending_pairs), checkpoint.is_enabled)
        with (
            progress.track_step("comparing", len(pending_pairs), "pairs") as advance,
            _limit_blas_threads(len(tasks)),
        ):
            results = executor.map_tasks(
                compare_pairs, tasks, samples, self.metric, parameters, on_gpus=True
            )
            for task, task_results in zip(tasks, results, strict=True):
                for pair, result in zip(task, task_results, strict=True):
                    a, b = sorted(pair)
                    completed[a, b] = result
                    text = base64.b64encode(result.replicates.astype("<f4").tobytes()).decode()
                    checkpoint.append_record([is_matched, a, b, text, *result.statistics])
                advance(len(task))
                eta_reporter.record_pairs(len(task))
        return {pair: completed[pair] for pair in all_pairs}


class _EtaReporter:
    """Writes one estimate of the remaining time, if that is long."""

    def __init__(self, progress: Progress, pair_count: int, can_resume: bool) -> None:
        self._progress = progress
        self._pair_count = pair_count
        self._can_resume = can_resume
        self._start_time = time.monotonic()
        self._completed_count = 0
        self._has_reported = False

    def record_pairs(self, pair_count: int) -> None:
        self._completed_count += pair_count
        elapsed_seconds = time.monotonic() - self._start_time
        eta_seconds = elapsed_seconds * (self._pair_count / self._completed_count - 1)
        is_long = elapsed_seconds > _ETA_WARMUP_SECONDS and eta_seconds > _MIN_REPORTED_ETA_SECONDS
        if is_long and not self._has_reported:
            message = f"the remaining pairs will take about {format_duration(eta_seconds)}"
            if self._can_resume:
                message += "; after an interruption, run the same command to resume"
            self._progress.write_message(message)
            self._has_reported = True


@contextlib.contextmanager
def _limit_blas_threads(task_count: int) -> Iterator[None]:
    """Limit NumPy's threads so that `task_count` concurrent tasks share the cores evenly."""
    with threadpool_limits(max(1, get_core_count() // max(task_count, 1)), "blas"):
        yield
