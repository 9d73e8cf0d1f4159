import pytest

import treeembed
from tests.samples import format_jsonl, format_sentence, generate_treebank
from treeembed.common.formatting import UNSUPPORTED_TYPE_PREFIX, format_skipped
from treeembed.common.progress import Progress
from treeembed.comparison.tree_sets import read_sets
from treeembed.config.specs import CompareSpec, EvaluateSpec, TrainSpec
from treeembed.evaluation.evaluate import _read_partitions
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.treebank import read_treebank
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source
from treeembed.training.corpus import read_corpus

EXPECTED_UNSUPPORTED_SUMMARY = "files of unsupported types 2 (.csv.gz 1, .jsonl.lz4 1)"
NO_PROGRESS = Progress(False)


@pytest.fixture
def corpus(tmp_path):
    directory = tmp_path / "corpus"
    directory.mkdir()
    (directory / "a.conllu").write_text(generate_treebank(3))
    (directory / "b.jsonl.lz4").touch()
    (directory / "c.csv.gz").touch()
    return directory


def build_flat_sentence(word_count):
    return format_sentence(("w", 0, "root"), *[("w", 1, "obj")] * (word_count - 1))


@pytest.mark.parametrize(
    "read_input",
    [
        treeembed.read,
        treeembed.token_vectors,
        read_treebank,
        lambda corpus: treeembed.generate("context-free", corpus, 1),
        lambda corpus: treeembed.distance(corpus, corpus / "a.conllu"),
    ],
)
def test_unsupported_files_are_reported_once(corpus, caplog, read_input):
    read_input(corpus)
    assert caplog.messages == [f"skipped: {EXPECTED_UNSUPPORTED_SUMMARY}"]


def test_complete_read_logs_no_warning(corpus, caplog):
    assert len(treeembed.read(f"{corpus}/*.conllu")) == 3
    assert not caplog.messages


def test_compare_reports_length_limits(corpus, tmp_path, caplog):
    (corpus / "a.conllu").write_text("".join(map(build_flat_sentence, [2, 2, 4, 9])))
    (tmp_path / "other.conllu").write_text(build_flat_sentence(5))
    spec = CompareSpec.validate_options(
        inputs=[corpus, tmp_path / "other.conllu"], min_length=4, max_length=5
    )
    with ExecutorProvider(spec) as executors:
        read_sets(spec, executors, NO_PROGRESS)
    limits = "trees under `min_length` 2, trees over `max_length` 1"
    assert caplog.messages == [f"skipped: {limits}, {EXPECTED_UNSUPPORTED_SUMMARY}"]


def test_evaluate_reports_large_and_unlabelled_trees(corpus, caplog):
    (corpus / "a.conllu").unlink()
    records = [([-1, 0], "x"), ([-1, 0], None), ([-1] + [0] * 5000, "x")]
    content = format_jsonl(*({"parents": parents, "kind": kind} for parents, kind in records))
    (corpus / "a.jsonl").write_text(content)
    _read_partitions(EvaluateSpec.validate_options(inputs=corpus, classes="kind"), NO_PROGRESS)
    reasons = 'trees over 5,000 nodes 1, trees without a value for "kind" 1'
    assert caplog.messages == [f"skipped: {reasons}, {EXPECTED_UNSUPPORTED_SUMMARY}"]


def test_train_reports_large_and_rejected_trees(corpus, out, caplog):
    (corpus / "d.conllu").write_text(build_flat_sentence(5000) + format_sentence(("w", 1, "root")))
    read_corpus(TrainSpec.validate_options(inputs=corpus, out=out, recipe="paper"), NO_PROGRESS)
    rejection, summary = caplog.messages
    assert "d.conllu" in rejection
    assert summary.startswith("skipped: trees over ")
    assert summary.endswith(f" nodes 1, {EXPECTED_UNSUPPORTED_SUMMARY}")


def test_raw_text_follows_the_path_filters(corpus):
    (corpus / "a.conllu").unlink()
    for name in ("a.txt", "ignored.txt", "excluded.txt"):
        (corpus / name).touch()
    (corpus / ".gitignore").write_text("ignored.txt")
    options = ReadOptions(exclude=("excluded.txt",), parser="spacy:x")
    with list_source(parse_source(str(corpus)), options) as listing:
        assert [file.path for file in listing.files] == ["a.txt"]
        assert (listing.skipped["excluded files"], listing.skipped["ignored files"]) == (1, 1)


def test_extensions_and_nested_stores_are_counted(tmp_path):
    (tmp_path / "store").mkdir()
    for name in ("LICENSE", ".env", "a.b.MD", "v1.2.csv.gz", "a.zst", "store/.treeembed"):
        (tmp_path / name).touch()
    with list_source(parse_source(str(tmp_path)), ReadOptions()) as listing:
        counts = {
            key.removeprefix(UNSUPPORTED_TYPE_PREFIX): count
            for key, count in listing.skipped.items()
        }
    assert counts == {"(none)": 2, ".md": 1, ".csv.gz": 1, ".zst": 1, "stores": 1}
    assert not listing.has_candidates()


def test_summary_is_bounded_and_names_compressed_files():
    counts = {f"{UNSUPPORTED_TYPE_PREFIX}.x{index}": 10 for index in range(500)}
    counts |= {f"records in \n{index}": 2 for index in range(500)}
    counts |= {f"{UNSUPPORTED_TYPE_PREFIX}.jsonl.zst": 1, "ignored files": 1}
    line = format_skipped(counts)
    assert len(line) < 400
    assert line.isprintable()
    assert "ignored files 1" in line
    assert "types 5,001 (.jsonl.zst 1, .x0 10," in line
    assert line.endswith("other 4,950)")
