"""`workers="auto"` counts the cores that the process may really use."""

import os

import pytest

from flowline.model import cores

V1 = {"cpu/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "300000 100000\n"}, 3),
        ("0::/as/the:host/sees/it\n", {"cpu.max": "400000 100000\n"}, 4),
        ("4:memory:/job\n3:cpu,cpuacct:/job\n", {**V1, "cpu/job/cpu.cfs_quota_us": "250000\n"}, 3),
        ("3:cpu,cpuacct:/job\n", {**V1, "cpu/job/cpu.cfs_quota_us": "-1\n"}, None),
        ("2:cpuset:/job\n", {**V1, "cpu/job/cpu.cfs_quota_us": "100000\n"}, None),
        ("\nunknown\n0::\n0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "200000 0\n"}, None),
        ("0::/\n", {}, None),
        (None, {}, None),
    ],
)
def test_the_tightest_cgroup_quota_is_rounded_up_to_cores(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    assert cores.cgroup_quota(tmp_path / "membership", tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 6), (4, 4), (9, 6)])
def test_the_lesser_of_affinity_and_quota_counts(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)), raising=False)
    monkeypatch.setattr(cores, "cgroup_quota", lambda: quota)
    assert cores.usable_cores() == expected
