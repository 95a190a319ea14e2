import numpy as np
import pytest

from fastpls._utils import memory

LIMIT = 2**28


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": LIMIT}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": LIMIT}),
        ("0::/job/step", {"job/step/memory.max": LIMIT, "job/memory.max": 2 * LIMIT}),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": LIMIT}),
        ("4:cpu,memory:/hidden/by/container", {"memory/memory.limit_in_bytes": LIMIT}),
    ],
)
def test_cgroup_limits_are_found(tmp_path, membership, files):
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory.get_memory_limit(tmp_path) == LIMIT


def test_limit_without_cgroups_is_physical_memory(tmp_path):
    assert memory.get_memory_limit(tmp_path) >= memory.get_memory_limit() > LIMIT


def test_allocation_counts_copies(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: LIMIT)
    assert memory.allocate_square_matrix(3000, np.float64, "Hint.").shape == (3000, 3000)
    with pytest.raises(MemoryError, match=r"3000 x 3000.*Hint"):
        memory.allocate_square_matrix(3000, np.float64, "Hint.", copies=4)
