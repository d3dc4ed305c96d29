import os
import subprocess
import sys

import pytest
from result_builders import write_model

from depthsal import parallel


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "500000 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        (
            "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "50000"},
            4,
        ),
        (None, {}, 8),
    ],
)
def test_available_cores_respect_cgroup_quota(tmp_path, monkeypatch, cgroups, files, expected):
    for name, text in (files | ({"cgroup": cgroups} if cgroups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(parallel, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(parallel, "_CGROUP_ROOT", tmp_path)
    assert parallel.count_available_cores() == expected


def test_map_in_threads_preserves_order_and_bounds_prefetching():
    items = iter(range(1000))
    results = parallel.map_in_threads(str, items, jobs=2)
    assert next(results) == "0"
    first_unread = next(items)
    assert first_unread < 50
    assert list(results) == [str(item) for item in range(1, 1000) if item != first_unread]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads from /proc")
def test_predictor_threads_respect_cpu_affinity(tmp_path):
    program = """
import os, sys
cores = {min(os.sched_getaffinity(0))}
os.sched_setaffinity(0, cores)
import numpy, depthsal
predictor = depthsal.Predictor(sys.argv[1])
predictor(numpy.zeros((8, 8, 3), "uint8")).saliency
assert all(os.sched_getaffinity(int(thread)) == cores for thread in os.listdir("/proc/self/task"))
"""
    subprocess.run([sys.executable, "-c", program, write_model(tmp_path / "toy.onnx")], check=True)
