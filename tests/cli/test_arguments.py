import argparse

import pytest

import treeembed
from treeembed.cli.arguments import parse_arguments
from treeembed.cli.flag_names import translate_keywords
from treeembed.cli.spec_arguments import add_spec_arguments
from treeembed.config.base import Spec, declare_option


def test_new_spec_field_becomes_a_flag_with_its_default_in_the_help():
    class ExampleSpec(Spec):
        retry_count: int = declare_option(7, "attempts after `strict` fails")

    parser = argparse.ArgumentParser()
    add_spec_arguments(parser, ExampleSpec)
    assert parser.parse_args(["--retry-count", "3"]).retry_count == 3
    assert "attempts after --strict fails; default: 7" in parser.format_help()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("embed a --out s", {}),
        ("embed a --out s --no-text --no-exclude", {"text": False, "exclude": []}),
        ("embed a --out s --exclude x --exclude y", {"exclude": ["x", "y"]}),
        ("embed a --out s --column code=b --column id=k", {"columns": {"code": "b", "id": "k"}}),
        ("compare a --out s --sample all --explain x y", {"sample": "all", "explain": ["x", "y"]}),
        ("compare a --out s --sample 9 --regularization 1", {"sample": 9, "regularization": 1.0}),
    ],
)
def test_only_the_passed_options_are_parsed(arguments, expected):
    required = {"command": arguments.split()[0], "inputs": ["a"], "out": "s"}
    assert parse_arguments(arguments.split()) == required | expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`min_overlap` or `k`", "--min-overlap or -k"),
        ('`prune=True`, `text=False`, `engine="local"`', "--prune, --no-text, --engine local"),
        ("`inputs`, `unknown`, `treeembed index`", "`inputs`, `unknown`, `treeembed index`"),
    ],
)
def test_keywords_translate_to_flags(message, expected):
    assert translate_keywords(message) == expected


def test_error_names_the_option_as_each_caller_writes_it(run_cli, tmp_path):
    with pytest.raises(treeembed.TreeembedError, match=r"^`update_baseline` requires `baseline`$"):
        treeembed.clones(".", update_baseline=True)
    assert "--update-baseline requires --baseline" in run_cli("clones", ".", "--update-baseline")[2]
    (tmp_path / "job.yaml").write_text("clones: {inputs: ., update_baseline: true}")
    assert "`update_baseline` requires `baseline`" in run_cli("run", "job.yaml")[2]
