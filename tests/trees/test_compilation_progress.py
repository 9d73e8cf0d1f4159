import sys

import numba

import treeembed.trees  # noqa: F401 (installs the listener)
from treeembed.common.progress import Progress


def test_bar_on_a_terminal_says_that_it_is_compiling(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "120")
    increment = numba.njit(lambda value: value + 1)
    with Progress().track_step("working", 10, "items") as advance:
        advance(increment(0))
    assert "compiling (first run only)" in capsys.readouterr().err
    with Progress().track_step("working", 10, "items") as advance:
        advance(increment(1))
    assert capsys.readouterr().err == ""
