import logging
import re
import shutil

import pytest

import treeembed
from tests.samples import generate_treebank

TIMING = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]+ INFO stage (.+): [\d.]+ s$", re.MULTILINE)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.conllu").write_text(generate_treebank(5) + "1\tbroken\n\n")
    return tmp_path / "corpus"


@pytest.mark.parametrize("position", [0, 4])
def test_verbose_logs_stage_timings_to_standard_error(run_cli, corpus, out, position):
    arguments = ["index", corpus, "--out", out]
    arguments.insert(position, "--verbose")
    status, stdout, stderr = run_cli(*arguments)
    assert (status, "INFO" in stdout) == (0, False)
    assert set(TIMING.findall(stderr)) >= {"parse", "embed", "write", "index", "whole index"}
    assert "INFO" not in run_cli("index", corpus, "--out", out)[2]


def test_verbose_logs_a_traceback_without_credentials(run_cli):
    status, _, stderr = run_cli("info", "https://user:SECRET@127.0.0.1:9/a", "-v")
    assert (status, "DEBUG Traceback" in stderr, "SECRET" in stderr) == (2, True, False)


def test_quiet_keeps_the_results_and_omits_warnings(run_cli, corpus):
    _, expected_stdout, warnings = run_cli("clones", corpus, "--format", "jsonl", "--min-nodes", 1)
    assert warnings
    actual = run_cli("clones", corpus, "--format", "jsonl", "--min-nodes", 1, "--quiet")
    assert actual == (0, expected_stdout, "")


def test_quiet_still_explains_a_failure(run_cli, corpus, out):
    assert run_cli("index", corpus, "--out", out, "-q")[2] == ""
    shutil.rmtree(corpus)
    status, _, stderr = run_cli("index", corpus, "--out", out, "-q")
    assert (status, "stale" in stderr) == (1, True)
    status, _, stderr = run_cli("info", "absent", "-q")
    assert (status, "is not a store" in stderr) == (2, True)


def test_api_logs_through_the_standard_logger_and_adds_no_handler(run_cli, corpus, out, caplog):
    run_cli("info", "absent", "-v")
    logger = logging.getLogger("treeembed")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)
    caplog.set_level(logging.INFO, "treeembed")
    treeembed.embed(corpus, out)
    assert "stage embed:" in caplog.text
