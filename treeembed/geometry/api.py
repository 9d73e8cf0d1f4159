"""The functions of the `geometry` commands. They import torch and the plotting code lazily."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.skipped import merge_skipped_reports
from treeembed.common.validation import convert_to_paths, require_path
from treeembed.config import defaults
from treeembed.config.specs import ProbeSpec, ProbeUseSpec
from treeembed.results.probing import Fit, ProbeScore, RelationDistance
from treeembed.storage import outputs

if TYPE_CHECKING:
    from treeembed.loading.treebank import Treebank
    from treeembed.probing.fitting import FittedProbe

Location = str | os.PathLike[str]
_IMAGE_FORMATS = ("svg", "png")


def fit(
    treebank: Location,
    model: Location,
    out: Location,
    *,
    layer: int | Literal["all"] = "all",
    progress: bool = True,
    **options: int,
) -> Fit:
    """Train structural probes on a model's hidden states, and score them on held-out sentences.

    Args:
        treebank: A CoNLL-U input, or CoNLL-U text. Files with `train`, `dev` or `test` in their
            paths are those splits. A missing split is a random 10% of the training split.
        model: A Hugging Face name or directory with safetensors weights, or a treeembed model:
            `"paper"`, `"search"` or a directory.
        out: The local directory for the weights, `probe.json`, `layers.svg` and `layers.png`.
        layer: The layer to probe, or `"all"`. Layer 0, the input layer, is always probed too.
        progress: Whether to show progress on standard error.
        **options: `rank`, the dimension of the probe's output (default 128); `epochs` (default 6,
            or up to 30 for a small treebank); and `seed` (default 0).

    Returns:
        The scores of each layer on the test and dev splits, and the probe's default layer.

    Raises:
        TreeembedError: An option is invalid, the model cannot be loaded or has no such `layer`, the
            treebank has fewer than 10 training sentences or a sentence of over 2,000 words, or
            `out` contains other files.
    """
    spec = ProbeSpec.validate_options(
        treebank=treebank, model=model, out=out, layer=layer, **options
    )
    from treeembed.probing.fitting import fit_probes
    from treeembed.reports.geometry_figures import render_layer_chart

    result = fit_probes(spec, Progress(progress))
    for image_format in _IMAGE_FORMATS:
        path = os.path.join(spec.out, f"layers.{image_format}")
        outputs.write_output(path, render_layer_chart(result.scores, image_format))
    return result


@merge_skipped_reports()
def score(
    probe: Location, treebanks: Location | Sequence[Location], **options: Any
) -> list[ProbeScore]:
    """Score a fitted probe on treebanks.

    It uses a treebank's test split if there is one, and excludes the probe's training sentences.

    Args:
        probe: A directory that `fit` wrote.
        treebanks: One or more CoNLL-U inputs or texts.
        **options: `layer` (default: the probe's default layer); `model`, the current location of
            the probed model (default: its location during `fit`); and `progress` (default True).

    Returns:
        For each treebank, the scores of the chain baseline, of layer 0 and of `layer`.

    Raises:
        TreeembedError: `probe` is not a probe or lacks `layer`, the model's weights have changed,
            or a treebank is unreadable or has no held-out sentence.
    """
    spec = ProbeUseSpec.validate_options(probe=probe, **options)
    from treeembed.probing import applications, sentences

    loaded_treebanks = list(map(sentences.load_treebank, convert_to_paths("treebanks", treebanks)))
    fitted = _load_probe(spec)
    return [
        probe_score
        for treebank in loaded_treebanks
        for probe_score in applications.score_probe(fitted, treebank)
    ]


def relations(
    probe: Location, treebank: Location, out: Location | None = None, **options: Any
) -> list[RelationDistance]:
    """Measure the mean squared distance between dependent and head for each relation.

    It uses the treebank's test split if there is one, and excludes the probe's training sentences.

    Args:
        probe: A directory that `fit` wrote.
        treebank: A CoNLL-U input, or CoNLL-U text.
        out: An `.svg` or `.png` file for a chart of the results. By default none is written.
        **options: `layer`, `model` and `progress`, as for `score`.

    Returns:
        The relations that occur in at least five sentences, by ascending mean.

    Raises:
        TreeembedError: As for `score`; or `out` has another extension, or no relation occurs in
            five sentences.
    """
    spec = ProbeUseSpec.validate_options(probe=probe, **options)
    image_format = _validate_output_format(out, _IMAGE_FORMATS) if out else None
    from treeembed.probing import applications
    from treeembed.reports.geometry_figures import render_relation_chart

    loaded_treebank = _load_treebank(treebank)
    distances = applications.measure_relations(_load_probe(spec), loaded_treebank)
    if out and image_format:
        outputs.write_output(os.fspath(out), render_relation_chart(distances, image_format))
    return distances


def export(probe: Location, treebank: Location, **options: Any) -> Iterator[str]:
    """Predict each sentence's tree as the minimum spanning tree of its words under a probe.

    The root is the word with the lowest predicted depth. Punctuation is attached to the nearest
    word as `punct`, and all other relations are `dep`.

    Args:
        probe: A directory that `fit` wrote.
        treebank: A CoNLL-U input, or CoNLL-U text. All its sentences are exported.
        **options: `layer`, `model` and `progress`, as for `score`.

    Returns:
        An iterator over the CoNLL-U text of each sentence.

    Raises:
        TreeembedError: `probe` is not a probe or lacks `layer`, the model's weights have changed,
            or `treebank` is unreadable.
    """
    spec = ProbeUseSpec.validate_options(probe=probe, **options)
    from treeembed.probing import applications

    loaded_treebank = _load_treebank(treebank)
    return applications.export_trees(_load_probe(spec), loaded_treebank)


def plot(probe: Location, treebank: Location, out: Location, **options: Any) -> None:
    """Plot a PCA projection of a sentence's words under a probe, next to reference embeddings.

    Args:
        probe: A directory that `fit` wrote.
        treebank: A CoNLL-U input, or CoNLL-U text.
        out: An `.svg` or `.png` file for one sentence, or an `.html` file for a gallery.
        **options: `sentences`, the `sent_id` of each sentence to plot; otherwise `count`, how many
            to select from the test split (default 12 for HTML, and 1 for an image); `seed`, for the
            random reference embeddings (default 0); and `layer`, `model` and `progress`, as for
            `score`.

    Raises:
        TreeembedError: As for `export`; or `out` has another extension, an image would contain
            several sentences, a `sent_id` does not exist, or a sentence has over 120 words.
    """
    spec = ProbeUseSpec.validate_options(probe=probe, **options)
    output_format = _validate_output_format(out, (*_IMAGE_FORMATS, "html"))
    is_gallery = output_format == "html"
    if not is_gallery and max(len(spec.sentences), spec.count or 1) > 1:
        raise TreeembedError("an image contains one sentence; for several, `out` must end in .html")
    from treeembed.probing import applications
    from treeembed.reports.geometry_figures import render_gallery_page, render_sentence_figure

    loaded_treebank = _load_treebank(treebank)
    count = spec.count or (defaults.GALLERY_SENTENCE_COUNT if is_gallery else 1)
    indices = applications.select_sentences(loaded_treebank, spec.sentences, count)
    projections = list(
        applications.project_sentences(_load_probe(spec), loaded_treebank, indices, spec.seed)
    )
    content = (
        render_gallery_page(projections)
        if is_gallery
        else render_sentence_figure(projections[0], output_format)
    )
    outputs.write_output(os.fspath(out), content)


def _load_probe(spec: ProbeUseSpec) -> "FittedProbe":
    from treeembed.probing.fitting import FittedProbe

    return FittedProbe(spec.probe, spec.layer, spec.model, Progress(spec.progress))


def _load_treebank(treebank: Location) -> "Treebank":
    from treeembed.probing.sentences import load_treebank

    require_path("treebank", treebank)
    return load_treebank(treebank)


def _validate_output_format(out: Location, allowed_formats: Sequence[str]) -> str:
    """Return the extension of `out`. Raise if it is not allowed or `out` is not writable."""
    require_path("out", out)
    extension = os.fspath(out).rpartition(".")[2].lower()
    if extension not in allowed_formats:
        raise TreeembedError(f"`out` must end in .{' or .'.join(allowed_formats)}")
    outputs.require_output_file(os.fspath(out))
    return extension
