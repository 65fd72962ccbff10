import platform
import subprocess
import sys

import pytest

# Each thread frees 64 MiB in small blocks, behind a block that stays allocated.
PROGRAM = """
import resource, threading
from streamsel.runtime.memory import release_free_memory, share_one_heap

def get_resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()

def allocate_blocks(is_freed):
    blocks = [b"x" * 2**16 for _ in range(1024)]
    retained.append(blocks.pop())
    del blocks
    is_freed.set()
    stopping.wait()

share_one_heap()
retained, stopping, start = [], threading.Event(), get_resident_bytes()
for _ in range(4):
    threading.Thread(target=allocate_blocks, args=[is_freed := threading.Event()]).start()
    is_freed.wait()
print(get_resident_bytes() - start)
release_free_memory()
print(get_resident_bytes() - start)
stopping.set()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_threads_reuse_freed_memory_and_it_is_released(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    output = subprocess.check_output([sys.executable, "-c", PROGRAM])
    shared_bytes, released_bytes = map(int, output.split())
    assert shared_bytes < 2**27
    assert released_bytes < 2**24
