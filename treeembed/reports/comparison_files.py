"""Writes the HTML report of a comparison, and its figures and tables as files."""

import contextlib
import json
import logging
import re
from collections.abc import Mapping, Sequence

from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.urls import expand_path, is_object_url
from treeembed.config.specs import CompareSpec
from treeembed.readers.set_metadata import SetLabel
from treeembed.reports.comparison_tables import encode_sentences_csv
from treeembed.results.comparison import Comparison
from treeembed.results.keyness import Keyness
from treeembed.storage import outputs
from treeembed.storage.backend import open_storage

_METADATA_FILE_NAME = "comparison.json"
# The key in the metadata file that lists the other generated files.
_FILE_LIST_KEY = "treeembed_files"
_GENERATED_FILE_NAME = re.compile(r"[a-z-]+\.(csv|nwk|png|svg)")
_SENTENCE_FILE_NAME = "sentences.csv"
# The file takes about 50 bytes per node.
_MAX_SENTENCE_FILE_NODES = 5_000_000

_logger = logging.getLogger(__name__)


def validate_output_paths(spec: CompareSpec) -> None:
    """Check `spec.report` and `spec.out` before the comparison starts.

    Raises:
        TreeembedError: If writing would fail, or would overwrite unrelated files.
    """
    if spec.report and not (spec.out and expand_path(spec.report).parent == expand_path(spec.out)):
        outputs.require_output_file(spec.report)
    output_directory = spec.out
    if not output_directory:
        return
    if not is_object_url(output_directory):
        path = expand_path(output_directory).absolute()
        is_report_path = spec.report and expand_path(spec.report).absolute() == path
        existing_path = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
        if is_report_path or not existing_path.is_dir():
            raise TreeembedError(f"`out` must be a directory: {output_directory}")
    outputs.require_output_directory(
        open_storage(output_directory), lambda: bool(_list_generated_files(output_directory))
    )


def _list_generated_files(output_directory: str) -> set[str]:
    """Return the names of the files that a previous comparison wrote to `output_directory`."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        metadata = json.loads(open_storage(output_directory).read_bytes(_METADATA_FILE_NAME))
        return {name for name in metadata[_FILE_LIST_KEY] if _GENERATED_FILE_NAME.fullmatch(name)}
    return set()


def write_comparison_files(
    comparison: Comparison,
    spec: CompareSpec,
    set_labels: Mapping[str, SetLabel],
    progress: Progress,
) -> None:
    """Write the figures and tables to `spec.out` and the page to `spec.report`, if they are set."""
    if not (spec.report or spec.out):
        return
    from treeembed.reports import comparison_content, comparison_page

    content = comparison_content.build_report_content(
        comparison, spec.explain, set_labels, progress
    )
    files = dict(content.files)
    metadata = comparison.get_metadata()
    if comparison.unmatched:
        metadata["unmatched"] = comparison.unmatched.get_metadata()
    if spec.out:
        files |= _build_sentence_files(comparison, content.complete_keyness)
    metadata[_FILE_LIST_KEY] = sorted(files)
    content.files[_METADATA_FILE_NAME] = json.dumps(metadata, indent=1).encode()
    if spec.out:
        _write_output_directory(
            spec.out, {_METADATA_FILE_NAME: content.files[_METADATA_FILE_NAME]} | files
        )
    if spec.report:
        page = comparison_page.render_comparison_page(content, progress)
        outputs.write_output(spec.report, page.encode(errors="replace"))


def _build_sentence_files(comparison: Comparison, tables: Sequence[Keyness]) -> dict[str, bytes]:
    """Return the file with the trees behind the rows of `tables`, unless it would be too large."""
    names = {name for keyness in tables for name in (keyness.a, keyness.b)}
    sets = [info for info in comparison.sets if info.name in names]
    node_count = round(sum(info.trees * info.mean_length for info in sets))
    if node_count > _MAX_SENTENCE_FILE_NODES:
        _logger.warning(
            "%s is omitted: the sets have about %s nodes, and the limit is %s; "
            "Comparison.find_occurrences lists the trees of any construction",
            _SENTENCE_FILE_NAME,
            f"{node_count:,}",
            f"{_MAX_SENTENCE_FILE_NODES:,}",
        )
    elif sets:
        return {_SENTENCE_FILE_NAME: encode_sentences_csv(comparison, [info.name for info in sets])}
    return {}


def _write_output_directory(output_directory: str, files: Mapping[str, bytes]) -> None:
    """Write `files`, and delete stale files that could be mistaken for results of this run."""
    for name in _list_generated_files(output_directory) - files.keys():
        open_storage(output_directory).delete_file(name)
    if not is_object_url(output_directory):
        expand_path(output_directory).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        outputs.write_output(f"{output_directory.rstrip('/')}/{name}", content)
