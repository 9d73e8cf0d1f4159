"""Validation and writing of a command's output files, on disk or in a bucket."""

from collections.abc import Callable

from treeembed.common.disk import add_path_to_errors
from treeembed.common.errors import TreeembedError
from treeembed.common.urls import expand_path, is_object_url
from treeembed.storage.atomic import open_atomically
from treeembed.storage.backend import StorageBackend, open_storage


def require_output_file(location: str) -> None:
    """Raise if no file can be created at `location`, so that a command fails before it computes."""
    if "://" in location:
        open_storage(location.rpartition("/")[0])
        return
    path = expand_path(location)
    if path.is_dir():
        raise TreeembedError(f"{location}: expected an output file, got a directory")
    if not path.absolute().parent.is_dir():
        raise TreeembedError(f"{location}: the parent directory does not exist")


def write_output(location: str, content: bytes) -> None:
    """Replace the file at `location` atomically and durably."""
    if is_object_url(location):
        prefix, _, name = location.rpartition("/")
        open_storage(prefix).write_bytes(name, content)
        return
    path = expand_path(location)
    # A pipe or a device must not be replaced by a regular file.
    if path.exists() and not path.is_file():
        with add_path_to_errors(path):
            path.write_bytes(content)
        return
    with open_atomically(path.resolve()) as file:
        file.write(content)


def require_output_directory(
    storage: StorageBackend, is_previous_output: Callable[[], bool]
) -> None:
    """Raise unless `storage` is empty, or contains the previous output of the same command.

    Args:
        storage: The output directory or bucket prefix.
        is_previous_output: Recognizes the command's own files. It is called only if there are any.
    """
    if not storage.is_empty() and not is_previous_output():
        raise TreeembedError(
            f"the output directory {storage.location} contains other files; use another `out`"
        )
