"""Runs the spec of a job step and writes its reports. The API, the CLI and jobs all call this.

Each command imports its implementation on first use.
"""

from typing import TYPE_CHECKING, Any

from treeembed.common.progress import Progress
from treeembed.config.specs import ClonesSpec, CompareSpec, EmbedSpec, IndexSpec, TrainSpec
from treeembed.results.comparison import Comparison
from treeembed.results.core import Clones, Deduplication
from treeembed.storage import outputs

if TYPE_CHECKING:
    from treeembed.loading.inline_sets import InlineSet
    from treeembed.store.snapshot import StoreSnapshot

StepSpec = EmbedSpec | ClonesSpec | CompareSpec | TrainSpec
STEP_SPECS: dict[str, type[StepSpec]] = {
    "embed": EmbedSpec,
    "index": IndexSpec,
    "clones": ClonesSpec,
    "compare": CompareSpec,
    "train": TrainSpec,
}


def run_spec(spec: StepSpec, progress: Progress) -> Any:
    """Run the command that `spec` describes, log its stage timings, and return its result."""
    command = next(name for name, spec_type in STEP_SPECS.items() if type(spec) is spec_type)
    try:
        with progress.time_stage(f"whole {command}"):
            return _dispatch_spec(spec, progress)
    finally:
        progress.log_stage_timings()


def _dispatch_spec(spec: StepSpec, progress: Progress) -> Any:
    if isinstance(spec, EmbedSpec):
        from treeembed.ingest.update import update_store

        return update_store(spec, progress)
    if isinstance(spec, ClonesSpec):
        return run_clones(spec, progress)
    if isinstance(spec, CompareSpec):
        return run_compare(spec, progress)
    from treeembed.training.train import train_model

    return train_model(spec, progress)


def run_clones(
    spec: ClonesSpec, progress: Progress, store: "StoreSnapshot | None" = None
) -> Clones[Any] | Deduplication:
    """Detect clones and write the HTML report. `store` is the input, if it is already open."""
    from treeembed.clone_detection.detection import find_clones

    if spec.report:
        outputs.require_output_file(spec.report)
    result, align_members = find_clones(spec, progress, store)
    if spec.report and isinstance(result, Clones):
        from treeembed.reports import clone_page

        page = clone_page.render_clone_page(
            result, align_members(clone_page.select_aligned_members(result))
        )
        outputs.write_output(spec.report, page.encode())
    return result


def run_compare(
    spec: CompareSpec, progress: Progress, inline_sets: "dict[int, InlineSet] | None" = None
) -> Comparison:
    """Compare sets and write the reports. Each of `inline_sets` replaces the input at its index."""
    from treeembed.comparison.compare import compare_sets
    from treeembed.reports import comparison_files

    comparison_files.validate_output_paths(spec)
    comparison, set_labels, checkpoint = compare_sets(spec, progress, inline_sets)
    comparison_files.write_comparison_files(comparison, spec, set_labels, progress)
    checkpoint.discard()
    return comparison
