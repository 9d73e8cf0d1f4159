import io
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from pyarrow.fs import S3FileSystem

from benchmarks.nodes import find_free_ports
from tests.samples import generate_python_module
from treeembed.cli.main import main
from treeembed.readers.isolation import stop_parser_processes

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
# At their default niceness, Ray's workers would be starved by the concurrent tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
S3_KEY, S3_SECRET = "test-key", "test-secret"
PARSER_CLEANUP_TARGETS = (
    "treeembed.ingest.stages.stop_parser_processes",
    "treeembed.readers.isolation.stop_parser_processes",
)
PROJECT = Path(__file__).parent.parent


def pytest_make_parametrize_id(val, argname):
    """Omit bytes from test ids, which xdist workers must agree on: gzip data has a timestamp."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that start an S3 server or a browser as slow."""
    for item in items:
        if {"s3_endpoint", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def skip_unless_ci(reason):
    """Skip a test that lacks a tool or data. In CI, which installs them all, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def public_data():
    """A directory with `treebanks/` and `conllu-cases/`, which the project does not ship."""
    directory = Path(os.environ.get("TREEEMBED_DATA", PROJECT.parent / "shared"))
    if not (directory / "treebanks").is_dir():
        skip_unless_ci("set TREEEMBED_DATA to a directory of public treebanks")
    return directory


@pytest.fixture
def project(tmp_path):
    directory = tmp_path / "project"
    (directory / "package").mkdir(parents=True)
    for seed, path in enumerate(["main.py", "package/a.py", "package/b.py"]):
        (directory / path).write_text(generate_python_module(5, seed=seed))
    return directory


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.store"


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Return a function that runs a command in process: (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run_main


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a small input span many chunks and shards."""
    monkeypatch.setenv("TREEEMBED_CHUNK_BYTES", "8000")


@pytest.fixture(scope="session", autouse=True)
def persistent_parsers():
    """Reuse the parser subprocesses across commands, which saves a second of start-up for each."""
    with pytest.MonkeyPatch.context() as patch:
        for target in PARSER_CLEANUP_TARGETS:
            patch.setattr(target, lambda: None)
        yield
    stop_parser_processes()


@pytest.fixture
def fresh_parsers(monkeypatch):
    """Start and stop the parser subprocesses with each command, as in production."""
    stop_parser_processes()
    for target in PARSER_CLEANUP_TARGETS:
        monkeypatch.setattr(target, stop_parser_processes)


@pytest.fixture
def expire_parser_timeout(fresh_parsers, tmp_path_factory):
    """Return a function that makes every parse time out, until its `monkeypatch` is undone."""

    def install_site_module(monkeypatch):
        # The parser subprocesses inherit `sys.path`, and import this module at start-up.
        directory = tmp_path_factory.mktemp("site")
        (directory / "sitecustomize.py").write_text(
            "from treeembed.readers import syntax\nsyntax.PARSE_TIMEOUT_SECONDS = 0\n"
        )
        monkeypatch.syspath_prepend(directory)

    return install_site_module


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        skip_unless_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def spacy_model():
    path = next(PROJECT.glob(".tools/spacy/**/config.cfg"), None)
    return path.parent if path else skip_unless_ci("spaCy's English model is not installed")


def find_tool(name):
    """Return the path of the program `name`, from PATH or from .tools."""
    directories = [*PROJECT.glob(".tools/*/bin"), *PROJECT.glob(".tools/*/*/*bin")]
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, directories)]))
    return path or skip_unless_ci(f"{name} is not installed")


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    weed = find_tool("weed")
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    directory = tmp_path_factory.mktemp("seaweedfs")
    command = [weed, "server", "-s3", "-ip=127.0.0.1", f"-dir={directory}", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1000", "-volume.max=20"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(
            [*command, "-s3.config=s3.json"], stdout=log, stderr=log, cwd=directory
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while not create_bucket(endpoint):
                assert time.monotonic() < deadline, (directory / "log").read_text()[-500:]
                time.sleep(0.2)
            yield endpoint
        finally:
            server.kill()


def create_bucket(endpoint):
    keys = {"access_key": S3_KEY, "secret_key": S3_SECRET}
    s3 = S3FileSystem(**keys, endpoint_override=endpoint, allow_bucket_creation=True)
    try:
        s3.create_dir("trees")
        with s3.open_output_stream("trees/ready") as stream:
            return stream.write(b"x")
    except OSError:
        return False


def set_s3_environment(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_SECRET)


@pytest.fixture
def bucket(s3_endpoint, monkeypatch, tmp_path):
    """An empty prefix on a real S3 server."""
    set_s3_environment(monkeypatch, s3_endpoint)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://trees/{uuid.uuid4().hex}"
