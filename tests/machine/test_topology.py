from dataclasses import replace

import pytest

from orchestrator.config import Overrides, load_suite
from orchestrator.machine import Machine
from orchestrator.machine.cgroups import available_memory, cpu_quota
from orchestrator.machine.gpu import Gpu
from orchestrator.machine.topology import read_topology
from orchestrator.planning import lanes_for, plan_lanes


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.fixture
def server(tmp_path):
    """Two nodes of three cores. CPUs 2k and 2k + 1 are one core's two threads."""
    for cpu in range(12):
        core, node = f"{cpu & ~1}-{cpu | 1}", cpu // 6
        files = {"topology/thread_siblings_list": core, f"node{node}/x": ""}
        caches = [(1, "Data", 32, core), (1, "Instruction", 64, core), (3, "Unified", 8192, node)]
        for at, values in enumerate(caches):
            level, kind, size, sharers = values
            cache = {"level": level, "type": kind, "size": f"{size}K", "shared_cpu_list": sharers}
            files |= {f"cache/index{at}/{name}": value for name, value in cache.items()}
        write(tmp_path / f"sys/devices/system/cpu/cpu{cpu}", files)
    return tmp_path


def lanes(topology, threads, gpu=None, **settings):
    suite = load_suite("smoke", Overrides(threads=threads, keyword="op_take"))
    return plan_lanes(replace(suite, **settings), Machine("cpu", topology, gpu))


def test_physical_cores_come_first_and_within_one_node(server):
    topology = read_topology(server, range(12))
    assert topology.pick(3) == (0, 2, 4)
    assert topology.pick(7) == (0, 2, 4, 6, 8, 10, 1)


def test_the_affinity_mask_decides_which_node_fits(server):
    assert read_topology(server, [0, 1, 7, 8, 9]).pick(2) == (7, 8)


def test_shared_caches_count_once(server):
    topology = read_topology(server, range(12))
    assert topology.cache_sizes() == {"L1d": 32 << 10, "L3": 8 << 20}
    assert topology.cache_bytes([0, 1, 2]) == (64 << 10) + (8 << 20)


def test_without_sysfs_every_cpu_is_a_core(tmp_path):
    assert read_topology(tmp_path, [3, 5]).pick(2) == (3, 5)


@pytest.mark.parametrize(
    ("line", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu:/hidden", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 0.5),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
    ],
)
def test_cpu_quotas(tmp_path, line, files, quota):
    write(tmp_path, {"proc/self/cgroup": line})
    write(tmp_path / "sys/fs/cgroup", files)
    assert cpu_quota(tmp_path) == quota


def test_a_memory_limit_counts_the_page_cache_as_free(tmp_path):
    write(tmp_path, {"proc/self/cgroup": "0::/"})
    files = {"memory.max": 9000, "memory.current": 8000, "memory.stat": "inactive_file 500"}
    write(tmp_path / "sys/fs/cgroup", files)
    assert available_memory(tmp_path) == 1500


def test_a_sweep_ends_at_the_quota_and_more_is_skipped(server):
    topology = replace(read_topology(server, range(12)), quota=6.5)
    assert [lane.threads for lane in lanes_for(["cpu"], lanes(topology, "sweep"))] == [1, 2, 4, 6]
    fits, too_many, _ = lanes(topology, "6,max,8")
    assert fits.skipped is None and len(fits.cpus) == 6
    assert "CPU quota allows 6" in too_many.skipped


def test_who_has_cells_on_which_device(server):
    topology = read_topology(server, [0])

    def cells(devices, planned):
        return [(at.device, at.cache, bool(at.skipped)) for at in lanes_for(devices, planned)]

    without, card = lanes(topology, "1"), lanes(topology, "1", Gpu("card", 1))
    assert cells(["cpu", "cuda"], without) == [("cpu", "warm", False)]
    assert cells(["cuda"], without) == [("cuda", "cold", True)]
    assert cells(["cpu", "cuda"], card) == [("cpu", "warm", False), ("cuda", "cold", False)]
    only_gpu = lanes(topology, "1", Gpu("card", 1), devices=("cuda",))
    assert cells(["cpu"], only_gpu) == [("cpu", "warm", True)]
