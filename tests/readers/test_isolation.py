import subprocess
import sys

import pytest

FORK_SCRIPT = """
import os
from treeembed.readers import isolation
from treeembed.readers.chunks import Chunk, ReadOptions

chunks = [(Chunk(content=b"def f(): pass"), "a.py")]
isolation.parse_in_subprocess(chunks, ReadOptions())
if os.fork() == 0:
    os._exit(isolation._idle_processes.qsize())
inherited_count = os.waitstatus_to_exitcode(os.wait()[1])
print(isolation._idle_processes.qsize(), inherited_count)
isolation.stop_parser_processes()
"""


@pytest.mark.slow
def test_forked_process_does_not_inherit_idle_parsers():
    output = subprocess.check_output([sys.executable, "-c", FORK_SCRIPT], text=True, timeout=120)
    parent_count, inherited_count = map(int, output.split())
    assert (parent_count, inherited_count) == (1, 0)
