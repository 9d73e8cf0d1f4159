import treeembed
from tests.samples import commit_all, generate_treebank


def test_embed_reports_skipped_files_of_unchanged_repository(tmp_path, run_cli, out):
    repository = tmp_path / "repository"
    repository.mkdir()
    (repository / "a.conllu").write_text(generate_treebank(3))
    (repository / "b.jsonl.lz4").touch()
    commit_all(repository)
    for _ in range(2):
        status, _, stderr = run_cli("embed", f"file://{repository}", "--out", out)
        assert status == 0
        assert stderr.count("skipped: files of unsupported types 1 (.jsonl.lz4 1)") == 1


def test_embed_keeps_trees_of_mount_point_with_only_a_placeholder(tmp_path, out):
    directory = tmp_path / "disk"
    directory.mkdir()
    (directory / "a.conllu").write_text(generate_treebank(3))
    treeembed.embed(directory, out, progress=False)
    (directory / "a.conllu").rename(directory / "README")
    run = treeembed.embed(directory, out, progress=False).run
    assert (run.trees, list(run.stale)) == (3, ["disk"])


def test_api_functions_log_one_skipped_report_for_several_inputs(tmp_path, caplog, out):
    directory = tmp_path / "corpus"
    directory.mkdir()
    (directory / "a.conllu").write_text(generate_treebank(3))
    (directory / "b.md").touch()
    store = treeembed.index(directory, out, progress=False)
    caplog.clear()
    store.search([directory, directory])
    treeembed.distance(directory, directory)
    treeembed.parsers(directory, directory)
    treeembed.read([directory, directory])
    assert caplog.messages == ["skipped: files of unsupported types 2 (.md 2)"] * 4
