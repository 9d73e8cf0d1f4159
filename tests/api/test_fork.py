import multiprocessing
import os
import subprocess
import sys

import pytest

from tests.samples import generate_function_families
from treeembed import TreeembedError
from treeembed.storage.object_storage import ObjectStorage

# A new interpreter isolates the test runner from a deadlock, and sets the OpenMP thread count.
SCRIPT = """
import multiprocessing
import sys
from pathlib import Path

import faiss
import numpy as np
import torch

import treeembed


def run_commands(store_name):
    source = Path(sys.argv[1])
    store = treeembed.index(source, source.with_name(store_name), progress=False)
    hits = store.search(source, 1, candidates=5, progress=False)
    vectors = treeembed.encode(source.read_text().split("\\n\\n\\n")[:-1], language="python")
    clones = store.clones(progress=False)
    faiss.knn(vectors, vectors, 1)
    torch.ones(1 << 20).sum()
    return len(store), [hit.edits for hit in hits], np.shape(vectors), len(clones)


expected = run_commands("parent.store")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(run_commands, ["child.store"]).get(timeout=60) == expected
    assert pool.apply(torch.get_num_threads) == torch.get_num_threads()
assert run_commands("after-fork.store") == expected
print(expected[0])
"""


@pytest.mark.slow
def test_commands_run_in_forked_worker_after_parent_used_openmp(tmp_path):
    (tmp_path / "source.py").write_text("".join(generate_function_families(10, 3)))
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "source.py"],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (process.returncode, process.stdout) == (0, "30\n"), process.stderr


def test_object_storage_raises_in_forked_worker_instead_of_hanging(bucket):
    storage = ObjectStorage(bucket)
    assert storage.is_empty()
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(TreeembedError, match="spawn"),
    ):
        pool.apply_async(storage.is_empty).get(timeout=60)
