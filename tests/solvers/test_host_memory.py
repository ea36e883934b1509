"""Limits that containers and schedulers set, read from a made-up /proc and /sys."""

import psutil
import pytest

from solvers.host_memory import available_bytes

UNLIMITED = str(2**63 - 4096)
SYSTEMS = {
    "version 2, limited by the job above the step": {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "9000",
        "sys/fs/cgroup/job/memory.current": "5000",
        "sys/fs/cgroup/job/memory.stat": "anon 4000\ninactive_file 600\nactive_file 400",
    },
    "version 1": {
        "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/job\n0::/",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": UNLIMITED,
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "8000",
        "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "4000",
        "sys/fs/cgroup/memory/job/memory.stat": "total_inactive_file 1000",
    },
    "version 1, in a container that sees only its own group": {
        "proc/self/cgroup": "4:memory:/docker/1f2e",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": "2000",
    },
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_room_under_a_limit(tmp_path, system):
    for name, text in SYSTEMS[system].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_bytes(tmp_path) == 5000


def test_without_control_groups(tmp_path):
    assert available_bytes(tmp_path) == pytest.approx(psutil.virtual_memory().available, rel=0.5)
