"""Runs the fenced blocks of each documentation page in order, on small generated inputs.

`BLOCK_CHECKERS` maps each fence language to its check, and any other language fails. An example
that matches `NOT_RUNNABLE` is validated instead of executed.
"""

import ast
import glob
import inspect
import logging
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

import treeembed
from tests.conftest import PROJECT
from tests.docs.markdown import PAGES, extract_blocks, get_page_name
from tests.samples import (
    commit_all,
    format_jsonl,
    generate_function_families,
    generate_python_module,
    generate_treebank,
    run_git,
)
from treeembed.cli.arguments import parse_arguments
from treeembed.cli.main import main
from treeembed.jobs.commands import STEP_SPECS
from treeembed.jobs.job_file import read_job

pytestmark = pytest.mark.xdist_group("documentation")

# These need the network, a cluster, a GPU, Ray Train, or a model that is not shipped.
NOT_RUNNABLE = re.compile(
    r"://|--address|--gpus|--engine ray|treeembed[ .]train\b|--parser |--model \S+/\S"
)
SENTENCE_COUNT = 120
TREEBANK_NAMES = ["UD_English-EWT", "UD_Japanese-GSD", "UD_Catalan-AnCora"]


def generate_input_files():
    """Return the content of each input file that the examples name, by path."""
    english, japanese, catalan = (generate_treebank(SENTENCE_COUNT, seed) for seed in range(3))
    clone_families = "".join(generate_function_families(4, 3))
    files = {
        # The README queries line 120 of this file, which must be inside a function.
        "src/billing.py": "\n" * 119 + clone_families,
        "src/orders.py": generate_python_module(SENTENCE_COUNT),
        "src/shapes.cpp": "\n".join(map(generate_cpp_function, range(SENTENCE_COUNT))),
        "repositories/json/tool.py": clone_families,
        "repositories/logging/config.py": clone_families,
        "repositories/http/client.py": generate_python_module(5),
        "repositories.txt": "repositories/json\nrepositories/logging\nrepositories/http\n",
        "programs.jsonl": format_jsonl(
            *({"code": generate_cpp_function(n), "task": n % 4} for n in range(SENTENCE_COUNT))
        ),
        "the-stack/part.jsonl": format_jsonl(
            {"hexsha": "a1", "lang": "Python", "content": clone_families, "max_stars_repo_name": ""}
        ),
        "corpus/part.conllu": english,
        "UD_English-EWT/part.conllu": english,
        "UD_Japanese-GSD/part.conllu": japanese,
        "gsd.conllu": japanese,
    }
    for name, content in zip(TREEBANK_NAMES, (english, japanese, catalan), strict=True):
        files[f"treebanks/{name}/part.conllu"] = content
    for name in ("ewt", "treebank", "test", "gold", "a", "b"):
        files[f"{name}.conllu"] = english
    return files


def generate_cpp_function(index):
    """Return a function whose operators spell `index` in binary, so that its AST is unique."""
    terms = "".join(f" {'+-'[int(bit)]} a" for bit in f"{index:b}")
    return f"int f{index}(int a) {{ return a{terms}; }}"


@pytest.fixture(scope="module")
def workspace_and_snapshot(tmp_path_factory):
    """A git checkout with the inputs, stores and models that the examples assume, and its copy."""
    workspace = tmp_path_factory.mktemp("workspace")
    for path, content in generate_input_files().items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(content)
    shutil.copytree(PROJECT / "jobs", workspace / "jobs")
    commit = commit_all(workspace)
    run_git(workspace, "update-ref", "refs/remotes/origin/main", commit)
    # These two stand in for the results of examples that match `NOT_RUNNABLE`.
    shutil.copytree(PROJECT / "treeembed/models/shipped/search", workspace / "tuned")
    treeembed.geometry.fit(workspace / "UD_English-EWT", "search", workspace / "probe", epochs=1)
    for store_name, input_path in {
        "code": "src",
        "company": "@repositories.txt",
        "gpl": "repositories",
        "corpus": "corpus",
        "train": "ewt.conllu",
        "test": "test.conllu",
    }.items():
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(workspace)
            treeembed.index(input_path, f"{store_name}.store", progress=False)
    snapshot = shutil.copytree(workspace, tmp_path_factory.mktemp("snapshot") / "workspace")
    return workspace, snapshot


class ExampleRunner:
    """Checks the blocks of one page. Its Python blocks share a namespace."""

    def __init__(self, capsys):
        self._capsys = capsys
        self._namespace = {}

    def run_shell(self, text):
        for line in text.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [None]
            if program == "treeembed":
                self._run_command(arguments)
            elif program is not None:
                validate_external_command(program, arguments)

    def run_python(self, text):
        if NOT_RUNNABLE.search(text):
            validate_api_calls(text)
        else:
            exec(text, self._namespace)

    def check_yaml(self, text):
        """Run the commands of a CI configuration, apply an index profile, or validate a job."""
        document = yaml.safe_load(text)
        if isinstance(document, list):
            commands = [step["run"] for step in document if "treeembed " in step.get("run", "")]
            assert commands
            self.run_shell("\n".join(commands))
        elif "repos" in document:
            self.run_shell(document["repos"][0]["hooks"][0]["entry"])
        elif document.keys() <= treeembed.Profile.model_fields.keys():
            treeembed.Profile(**document)
        else:
            # The pages call their example job by this name, and run it in a later block.
            Path("nightly.yaml").write_text(text)
            read_job(Path("nightly.yaml"))

    def check_text(self, text):
        """Check the flags of a synopsis against `--help`. Other text is output or data."""
        for synopsis in re.findall(r"^treeembed (\w+ .*)", text, re.MULTILINE):
            help_text = self._execute_command([synopsis.split()[0], "--help"])
            for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", synopsis):
                assert re.search(rf"{flag}(?![\w-])", help_text), flag

    def check_csv(self, text):
        """Save the block for the `compare --metadata` example that follows it."""
        assert text.startswith("name,")
        Path("metadata.csv").write_text(text)

    def check_mermaid(self, text):
        """Check that the diagram names every package, and no package that does not exist."""
        actual = set(re.findall(r"\b([a-z_]+)/", text))
        expected = {path.parent.name for path in PROJECT.glob("treeembed/*/__init__.py")}
        assert actual == expected

    def _run_command(self, arguments):
        """Run or validate `treeembed ARGUMENTS`, with support for globs and `>`."""
        output_path = None
        if ">" in arguments:
            *arguments, _, output_path = arguments
        arguments = [path for word in arguments for path in sorted(glob.glob(word)) or [word]]
        if NOT_RUNNABLE.search(shlex.join(["treeembed", *arguments])):
            validate_command(arguments)
        elif output_path:
            stdout = self._execute_command(arguments)
            assert stdout
            Path(output_path).write_text(stdout)
        else:
            self._execute_command(arguments)

    def _execute_command(self, arguments):
        """Run `treeembed ARGUMENTS` in this process, and return its standard output."""
        self._capsys.readouterr()
        exit_status = main(arguments)
        stdout, stderr = self._capsys.readouterr()
        assert exit_status == 0, (arguments, stderr)
        return stdout


BLOCK_CHECKERS = {
    "sh": ExampleRunner.run_shell,
    "python": ExampleRunner.run_python,
    "yaml": ExampleRunner.check_yaml,
    "text": ExampleRunner.check_text,
    "csv": ExampleRunner.check_csv,
    "mermaid": ExampleRunner.check_mermaid,
}


def validate_command(arguments):
    """Parse `arguments`, and validate the spec or the job file that they describe."""
    options = parse_arguments(arguments)
    if spec_class := STEP_SPECS.get(options["command"]):
        spec_class.validate_options(
            **{name: value for name, value in options.items() if name in spec_class.model_fields}
        )
    elif "job" in options:
        read_job(Path(options["job"]))


def validate_api_calls(source):
    """Bind each `treeembed.FUNCTION(...)` call in `source` to the function's signature."""
    calls = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and re.fullmatch(r"treeembed\.\w+", ast.unparse(node.func))
    ]
    assert calls
    for call in calls:
        signature = inspect.signature(getattr(treeembed, call.func.attr))
        signature.bind(*call.args, **{keyword.arg: keyword.value for keyword in call.keywords})


def validate_external_command(program, arguments):
    """Check that the targets, extras, files and flags in another program's command exist."""
    match program, arguments:
        case "make", [target, *_]:
            assert re.search(rf"^{target}:", (PROJECT / "Makefile").read_text(), re.MULTILINE)
            if target == "bench":
                validate_module_flags("benchmarks", arguments)
        case "pip", ["install", requirement]:
            project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
            extras = project["optional-dependencies"]
            assert requirement in [".", *(f".[{extra}]" for extra in extras)]
        case "python", ["-m", module, *module_arguments]:
            validate_module_flags(module, module_arguments)
        case ".venv/bin/pre-commit", ["install"]:
            assert yaml.safe_load((PROJECT / ".pre-commit-config.yaml").read_text())["repos"]
        case "ray", ["up" | "dashboard", config_path, *_]:
            assert (PROJECT / config_path).is_file()
        case _:
            pytest.fail(f"no check is defined for the command {shlex.join([program, *arguments])}")


def validate_module_flags(module, arguments):
    source = (PROJECT / module / "__main__.py").read_text()
    for flag in re.findall(r"--[a-z-]+", " ".join(arguments)):
        assert f'"{flag}"' in source, flag


@pytest.fixture
def example_runner(workspace_and_snapshot, capsys, monkeypatch):
    # A store records the absolute paths of its sources, so every page uses the same directory.
    workspace, snapshot = workspace_and_snapshot
    shutil.rmtree(workspace)
    shutil.copytree(snapshot, workspace)
    monkeypatch.chdir(workspace)
    # One example configures logging.
    logger = logging.getLogger("treeembed")
    previous_level = logger.level
    yield ExampleRunner(capsys)
    logger.setLevel(previous_level)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(extract_blocks, PAGES)), ids=get_page_name)
def test_page_examples_succeed(page, example_runner):
    for block in extract_blocks(page):
        try:
            assert block.language in BLOCK_CHECKERS, f"unknown fence language {block.language!r}"
            BLOCK_CHECKERS[block.language](example_runner, block.text)
        except BaseException as error:
            error.add_note(f"in the block at {block.location}")
            raise


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "treeembed info missing.store"),
        ("sh", "treeembed index src/ --out s3://bucket/store --no-such-flag"),
        ("sh", "treeembed train src/ --out model --steps 0"),
        ("sh", "make no-such-target"),
        ("sh", "no-such-program"),
        ("python", "treeembed.submit('job.yaml', url='http://localhost:8265')"),
        ("yaml", "index: {inputs: src/, output: code.store}"),
        ("text", "treeembed info STORE [--no-such-flag]"),
    ],
)
def test_invalid_example_fails(language, text, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    expected_errors = (
        AssertionError,
        SystemExit,
        TypeError,
        treeembed.TreeembedError,
        pytest.fail.Exception,
    )
    with pytest.raises(expected_errors):
        BLOCK_CHECKERS[language](ExampleRunner(capsys), text)
