import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import treeembed

URL = "http://user:SECRET@127.0.0.1:9/a"
CONSOLE_SCRIPT = "from treeembed.cli.main import run; run()"
MODULE_SCRIPT = "import runpy; runpy.run_module('treeembed', run_name='__main__')"
DRIVER_SCRIPT = "import runpy; runpy.run_module('treeembed.cli.driver', run_name='__main__')"


def build_command(module_name, statements, entry_point=CONSOLE_SCRIPT):
    """Return a command that executes `statements` when `module_name` is imported."""
    script = (
        "import os, sys\n"
        "class Finder:\n"
        "    def find_spec(self, name, path, target=None):\n"
        f"        if name == {module_name!r}:\n"
        f"{textwrap.indent(textwrap.dedent(statements), ' ' * 12)}\n"
        f"sys.meta_path.insert(0, Finder())\n{entry_point}"
    )
    return [sys.executable, "-c", script, "info", "absent.store"]


def run_process(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def restore_default_signals():
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("error_type", [RuntimeError, MemoryError, ImportError, RecursionError])
def test_unexpected_error_exits_2_with_a_redacted_traceback(run_cli, monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type(f"failed at {URL}")

    monkeypatch.setattr("treeembed.jobs.commands.run_spec", raise_error)
    status, _, stderr = run_cli("clones", ".", "--fail-on-new")
    assert status == 2
    assert "Traceback" in stderr
    assert f"{error_type.__name__}: failed at http://127.0.0.1:9/a" in stderr
    assert "SECRET" not in stderr


@pytest.mark.parametrize("error_type", [ZeroDivisionError, BrokenPipeError])
def test_aborted_job_exits_2_and_publishes_that_status(run_cli, monkeypatch, tmp_path, error_type):
    def raise_error(*arguments):
        raise error_type

    monkeypatch.setattr("treeembed.jobs.runner.run_spec", raise_error)
    (tmp_path / "job.yaml").write_text("clones: {inputs: .}\nmetrics: {file: job.prom}")
    assert run_cli("run", "job.yaml")[0] == 2
    assert 'treeembed_exit_status{job_name="job"} 2.0' in (tmp_path / "job.prom").read_text()


@pytest.mark.parametrize(
    ("module_name", "statement"),
    [
        ("signal", "raise ImportError('broken')"),
        ("pydantic", "raise ImportError('broken')"),
        ("argparse", "raise BaseException('panic')"),
        ("argparse", "sys.stderr.close(); raise MemoryError"),
        ("treeembed.cli.commands", "sys.exit(1)"),
        pytest.param(
            "argparse",
            "import ctypes; ctypes.CDLL(None).exit(1)",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="requires Linux"),
        ),
    ],
)
def test_failure_during_imports_exits_2(module_name, statement):
    result = run_process(build_command(module_name, statement))
    assert result.returncode == 2
    assert "is not a store" not in result.stderr


def test_driver_import_failure_exits_2(tmp_path):
    command = build_command("pydantic", "raise ImportError('broken')", DRIVER_SCRIPT)
    search_path = os.path.dirname(treeembed.__path__[0])
    result = run_process(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": search_path})
    assert (result.returncode, "ImportError: broken" in result.stderr) == (2, True)


@pytest.mark.parametrize("entry_point", [CONSOLE_SCRIPT, MODULE_SCRIPT])
@pytest.mark.parametrize("module_name", ["treeembed.cli.termination", "argparse", "pydantic"])
def test_interrupt_during_imports_exits_130_silently(entry_point, module_name):
    command = build_command(module_name, "os.kill(os.getpid(), 2)", entry_point)
    result = run_process(command, preexec_fn=restore_default_signals)
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize(
    "statements",
    [
        """
        try:
            os.kill(os.getpid(), 2)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None
        """,
        """
        import time
        class Resource:
            def __del__(self):
                os.kill(os.getpid(), 2)
                time.sleep(30)
        Resource()
        time.sleep(100)
        """,
    ],
    ids=["converted", "discarded"],
)
def test_interrupt_that_a_library_intercepts_exits_130(statements):
    result = run_process(build_command("argparse", statements), preexec_fn=restore_default_signals)
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_unwinds_the_command_despite_a_duplicate(tmp_path, signal_number):
    statements = f"""
        import tempfile, time
        with tempfile.TemporaryDirectory(dir={str(tmp_path)!r}):
            try:
                print("ready", flush=True)
                time.sleep(60)
            finally:
                os.kill(os.getpid(), {int(signal_number)})
                print("cleaned up")
        """
    with subprocess.Popen(
        build_command("argparse", statements),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_default_signals,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal_number)
        assert process.communicate(timeout=30) == ("cleaned up\n", "")
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal_number, [])


def test_ignored_sighup_stays_ignored():
    result = run_process(
        build_command("argparse", "os.kill(os.getpid(), 1)"),
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert (result.returncode, "is not a store" in result.stderr) == (2, True)


def test_api_installs_no_signal_handler(run_cli):
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    expected = list(map(signal.getsignal, numbers))
    run_cli("info", "absent.store")
    with contextlib.suppress(treeembed.TreeembedError):
        treeembed.Store("absent.store")
    assert list(map(signal.getsignal, numbers)) == expected
