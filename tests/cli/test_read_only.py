import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

import treeembed
from tests.conftest import skip_unless_ci
from treeembed.common.private_directory import find_private_directory
from treeembed.common.user_cache import create_cache_directory

PACKAGE = Path(treeembed.__file__).parent
DIRECTORY_NAME = f"treeembed-cache-{os.geteuid()}"
MOUNT_SCRIPT = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'


def run_read_only(script, temporary_directory):
    """Run Python `script` with the package, which is also the home directory, mounted read-only."""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_SCRIPT, PACKAGE]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        skip_unless_ci("requires user and mount namespaces")
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(PACKAGE.parent),
        "HOME": str(PACKAGE),
        "TMPDIR": str(temporary_directory),
    }
    command = [*prefix, sys.executable, "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def copy_compiled_functions(cache_directory):
    """Copy the package's numba cache to `cache_directory`, which saves compiling it again."""
    for path in PACKAGE.glob("**/__pycache__/*.nb[ic]"):
        subdirectory = UserProvidedCacheLocator.get_suitable_cache_subpath(str(path.parent))
        (cache_directory / subdirectory).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, cache_directory / subdirectory)


@pytest.mark.slow
def test_search_and_clones_work_in_a_read_only_installation(run_cli, project, out, tmp_path):
    shutil.copy(project / "main.py", project / "copy.py")
    treeembed.index(project, out, progress=False)
    commands = [
        ["search", str(out), f"{project}/main.py:1", "--format", "jsonl"],
        ["clones", str(project), "--min-nodes", "5", "--format", "jsonl"],
    ]
    expected = "".join(run_cli(*command)[1] for command in commands)
    # The user id is 0 inside the namespace.
    (tmp_path / "treeembed-cache-0").mkdir(mode=0o700)
    copy_compiled_functions(tmp_path / "treeembed-cache-0" / "numba")
    script = f"from treeembed.cli.main import main; exit(max(map(main, {commands})))"
    assert "copy.py" in expected
    assert run_read_only(script, tmp_path) == expected


@pytest.mark.slow
def test_functions_run_without_any_cache_directory(tmp_path):
    script = (
        "import treeembed.common.private_directory as module\n"
        "module.find_private_directory = lambda: None\n"
        "from treeembed.trees.traversal import compute_subtree_sizes\n"
        "import numpy as np\n"
        "print(compute_subtree_sizes(np.array([0, 3]), np.array([-1, 0, 1], np.int32)).tolist())"
    )
    assert json.loads(run_read_only(script, tmp_path)) == [3, 2, 1]


def imports_trees_package(path):
    """Return True if importing the module at `path` imports `treeembed.trees`."""
    if path.parent.name == "trees" or "\nfrom treeembed import trees" in path.read_text():
        return True
    modules = re.findall(r"^from treeembed\.([\w.]+) import", path.read_text(), re.MULTILINE)
    paths = (PACKAGE / f"{module.replace('.', '/')}.py" for module in modules)
    return "trees" in modules or any(imports_trees_package(path) for path in paths if path.exists())


def test_every_cached_function_is_defined_after_the_fallback_is_installed():
    paths = [path for path in PACKAGE.rglob("*.py") if "cache=True" in path.read_text()]
    assert paths
    assert [path for path in paths if not imports_trees_package(path)] == []


def test_private_directory_is_created_once_with_mode_700(tmp_path):
    directory = find_private_directory([str(tmp_path)])
    assert directory == find_private_directory([str(tmp_path)]) == tmp_path / DIRECTORY_NAME
    assert directory.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fault", ["mode", "symlink", "file", "owner", "parent_mode"])
def test_directory_that_another_user_could_have_prepared_is_skipped(tmp_path, fault):
    unsafe_parent, safe_parent = tmp_path / "unsafe", tmp_path / "safe"
    unsafe_parent.mkdir(mode=0o700)
    safe_parent.mkdir(mode=0o700)
    directory = unsafe_parent / DIRECTORY_NAME
    if fault == "symlink":
        directory.symlink_to(safe_parent)
    elif fault == "file":
        directory.touch(mode=0o700)
    else:
        directory.mkdir(mode=0o700)
    if fault == "mode":
        directory.chmod(0o777)
    elif fault == "parent_mode":
        unsafe_parent.chmod(0o777)
    elif fault == "owner":
        if os.geteuid() != 0:
            pytest.skip("requires root")
        os.chown(directory, 12345, -1)
    assert find_private_directory([str(unsafe_parent)]) is None
    actual = find_private_directory([str(unsafe_parent), str(safe_parent)])
    assert actual == safe_parent / DIRECTORY_NAME


def test_working_cache_falls_back_to_the_private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert create_cache_directory("compare", "key") == tmp_path / DIRECTORY_NAME / "compare" / "key"
