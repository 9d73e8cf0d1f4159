"""Credentials and cancellation, against `git http-backend` on the loopback interface."""

import base64
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import psutil
import pytest

import treeembed
from tests.samples import commit_all
from treeembed import TreeembedError
from treeembed.common.urls import redact_argument, redact_credentials
from treeembed.readers import git
from treeembed.readers.sources import parse_source, parse_sources, resolve_input

SECRET = "S3CR3T"


class GitHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                server.command_lines.append(" ".join(process.cmdline()))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = base64.b64encode(server.credentials.encode()).decode()
        if self.headers.get("Authorization") != f"Basic {token}":
            self.wfile.write(
                b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n'
            )
            return
        path, _, query = self.path.partition("?")
        environment = os.environ | {
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        response = subprocess.check_output(["git", "http-backend"], input=body, env=environment)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + response)

    def do_POST(self):
        self.do_GET()


@pytest.fixture(autouse=True)
def global_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GIT_ASKPASS", raising=False)
    return tmp_path / "gitconfig"


@pytest.fixture
def server(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), GitHandler) as server:
        server.commit = commit_all(project)
        server.root = project.parent
        server.host = f"127.0.0.1:{server.server_port}"
        server.command_lines = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("userinfo", "credentials"),
    [
        (f"user:{SECRET}", f"user:{SECRET}"),
        (f"me@example.org:a {SECRET}@$(b)'\\n", f"me@example.org:a {SECRET}@$(b)'\\n"),
        (f"user:{quote(f'1/#?%{SECRET}', safe='')}", f"user:1/#?%{SECRET}"),
        (SECRET, f"{SECRET}:"),
        (f":{SECRET}", f":{SECRET}"),
    ],
)
def test_credentials_reach_only_the_server(server, global_config, tmp_path, userinfo, credentials):
    server.credentials = credentials
    global_config.write_text(
        f"[credential]\nhelper = store --file={tmp_path}/saved\n"
        f'[url "file:///missing/"]\ninsteadOf = http://{server.host}/\n'
    )
    (source,) = parse_sources([f"name=http://{userinfo}@{server.host}/project@main"])
    assert git.resolve_remote_commit(source) == server.commit
    with git.fetch_checkout(source) as directory:
        assert "main.py" in os.listdir(directory)
    assert any("remote-http" in line for line in server.command_lines)
    assert SECRET not in repr([server.command_lines, source, source.location])
    assert not (tmp_path / "saved").exists()


def test_credentials_from_a_url_rewrite_are_not_in_arguments(server, global_config):
    server.credentials = f"user:{SECRET}"
    global_config.write_text(
        f'[url "http://{server.credentials}@{server.host}/"]\ninsteadOf = http://{server.host}/\n'
    )
    assert git.resolve_remote_commit(parse_source(f"http://{server.host}/project")) == server.commit
    assert SECRET not in repr(server.command_lines)


def test_configuration_of_the_working_directory_is_not_used(project, monkeypatch):
    commit = commit_all(project)
    with (project / ".git/config").open("a") as stream:
        stream.write('[protocol "file"]\nallow = never\n')
    monkeypatch.chdir(project)
    assert git.resolve_remote_commit(parse_source(f"file://{project}")) == commit


def test_user_name_selects_a_password_from_the_users_helper(server, global_config, tmp_path):
    server.credentials = f"alice:{SECRET}"
    (tmp_path / "saved").write_text(
        f"http://bob:x@{server.host}\nhttp://alice:{SECRET}@{server.host}\n"
    )
    global_config.write_text(f"[credential]\nhelper = store --file={tmp_path}/saved\n")
    assert (
        git.resolve_remote_commit(parse_source(f"http://alice@{server.host}/project"))
        == server.commit
    )


@pytest.mark.parametrize("userinfo", [SECRET, f"user:a {SECRET}"])
def test_authentication_error_omits_credentials(server, userinfo):
    server.credentials = "user:other"
    with pytest.raises(TreeembedError, match="Authentication failed") as error:
        git.resolve_remote_commit(parse_source(f"http://{userinfo}@{server.host}/project"))
    assert SECRET not in repr([error.value, server.command_lines])


def test_store_and_output_omit_credentials(server, run_cli, out, tmp_path):
    server.credentials = f"user:a @{SECRET}"
    inputs = [
        f"http://{server.credentials}@{server.host}/project",
        f"denied=http://user:b {SECRET}@{server.host}/project",
        f"query=http://{server.host}/project?token={SECRET}",
    ]
    (tmp_path / "list").write_text("\n".join(inputs))
    result = run_cli("embed", "@list", "--out", out)
    assert len(treeembed.Store(out).info().sources) == 3
    assert "cannot have a query" in result[2]
    assert SECRET not in repr([result, server.command_lines])
    assert not any(
        SECRET.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file()
    )


PASSWORDS = [
    "{}",
    "123/{}",
    "123#{}",
    "123?{}",
    "/{}",
    "a {}",
    "{}@a",
    "a@b.c/{}",
    "{}/a@b",
    "{}=*",
    "1/a/{}",
    "{}: a",
    "{}\n",
    "[{}",
    "{}://a",
]
URL_FORMS = [
    "http://u:{}@host.invalid/a/b",
    "git+https://u:{}@host.invalid:8/a/b.git@main",
    "name=ssh://u:{}@host.invalid/a/b#main",
    "@https://u:{}@host.invalid/list",
    "ftp://u:{}@host.invalid/a",
    "s3://u:{}@bucket/a",
    "https:/u:{}@host.invalid/a",
    "u:{}@host/a",
    "name=u:{}@host/a",
]


@pytest.mark.parametrize(
    "arguments",
    [
        *([form.format(text.format(SECRET)) for text in PASSWORDS] for form in URL_FORMS),
        [
            f"https://{SECRET}@host.invalid/a/b",
            f"https://{SECRET}/x@host.invalid/a/b",
            f"{SECRET}@host.invalid/a/b",
            f"me@example.org:{SECRET}@host.invalid/a",
            f"https://host.invalid/a/b?token=a {SECRET}",
            f"https://host.invalid/a/b?token=a@{SECRET}",
            f"s3://bucket/a?X-Amz-Signature={SECRET}",
        ],
    ],
)
def test_sources_and_errors_omit_password(arguments, tmp_path):
    for argument in arguments:
        assert SECRET not in redact_argument(argument)
        assert SECRET not in redact_argument(f"--against={argument}")
        for use_job_directory in (False, True):
            try:
                (source,) = parse_sources(
                    [resolve_input(argument, tmp_path) if use_job_directory else argument]
                )
                visible_text = f"{source!r} {source.location}"
            except TreeembedError as error:
                visible_text = str(error)
            assert SECRET not in visible_text, argument


@pytest.mark.parametrize(
    "userinfo", ["u:{}", "{}", "u:123/{}", "u:a {}", "u:{}@a", "u:a#{}", "u:a?{}"]
)
def test_redact_credentials_preserves_surrounding_text(userinfo):
    template = "cannot read 'http://{0}host/a/b' or http://{0}other/c: ask me@example.org"
    assert redact_credentials(template.format(userinfo.format(SECRET) + "@")) == template.format("")


@pytest.mark.parametrize(
    "text",
    [
        "https://host.invalid/a/b@feature/x",
        "http://localhost:3000/b@v1",
        "http://[::1]:3000/a/b.git@feature/x",
        "name=git@host.invalid:a/b@feature/x",
        "file:///a@b/c",
        "s3://bucket/a@b/c#d/part-?.parquet",
        "node_modules/@types/a.ts:12",
        "package@1.2.3/src",
        "@repositories.txt",
        "--min-nodes=5",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert redact_credentials(text) == redact_argument(text) == text
    assert parse_source(text).name


def test_existing_path_that_resembles_credentials_is_accepted(tmp_path):
    (tmp_path / "a:b@c").mkdir()
    assert parse_source("a:b@c", tmp_path).location == f"{tmp_path}/a:b@c"


@pytest.fixture
def stalled_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}/a/b"


def wait_for_disconnect(connection):
    """Raise TimeoutError if git-remote-http, a descendant of git, keeps its socket open."""
    connection.settimeout(5)
    with connection:
        while connection.recv(4096):
            pass


@pytest.mark.slow
def test_timeout_terminates_descendants(stalled_server, monkeypatch, tmp_path):
    listener, url = stalled_server
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(git, "GIT_TIMEOUT_SECONDS", 1)
    with (
        pytest.raises(TreeembedError, match="timed out after 1 s"),
        git.fetch_checkout(parse_source(url)),
    ):
        pass
    wait_for_disconnect(listener.accept()[0])
    assert not os.listdir(tmp_path / "temporary")


@pytest.mark.slow
def test_interrupt_terminates_git_and_removes_the_checkout(stalled_server, tmp_path, out):
    listener, url = stalled_server
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "treeembed", "embed", url, "--out", out]
    # A test run in the background inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, preexec_fn=restore_sigint
    ) as process:
        try:
            connection, _ = listener.accept()
            assert list(tmp_path.glob("treeembed-*"))
            process.send_signal(signal.SIGINT)
            wait_for_disconnect(connection)
            assert process.wait(10) == 128 + signal.SIGINT
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert not list(tmp_path.glob("treeembed-*"))


def test_ssh_inherits_process_group_and_receives_no_password(tmp_path, monkeypatch):
    script = tmp_path / "ssh.py"
    script.write_text(
        f"import os, sys; open('{tmp_path}/call', 'w').write(repr((os.getpgrp(), sys.argv[1])))"
    )
    monkeypatch.setenv("GIT_SSH_COMMAND", f"{sys.executable} {script}")
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    with pytest.raises(TreeembedError):
        git.resolve_remote_commit(parse_source(f"ssh://git:{SECRET}@127.0.0.1/a/b"))
    assert (tmp_path / "call").read_text() == repr((os.getpgrp(), "git@127.0.0.1"))
