"""Sweeps on a Dask cluster of real processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Client, LocalCluster

import byoc
from byoc import cache, rtl
from byoc.accelerators.vadd import Vadd
from byoc.errors import InputError
from byoc.explore import sweep
from byoc.explore.sweeps import cluster
from tests.support.sweeps import is_running, profile_of, small_model, wait_until, write_adder
from tests.support.toy_target import Toy

TOOLS = cache.root() / "tools"

# Without `host`, Dask would look for an outside address to listen on.
_WORKER = """
import asyncio, sys, distributed
async def serve():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], nthreads=1, local_directory=".", **loopback) as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def two_workers(tmp_path):
    """The scheduler's address, and workers that have a folder and a cache of their own."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            LocalCluster(n_workers=0, host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0")
        )
        workers = []
        for number in range(2):
            home = tmp_path / f"worker {number}"
            home.mkdir()
            (home / "tools").symlink_to(TOOLS)
            environment = {**os.environ, "BYOC_CACHE_DIR": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
            command = [sys.executable, "-c", _WORKER, scheduler.scheduler_address]
            workers.append(stack.enter_context(subprocess.Popen(command, cwd=home, env=environment)))
            stack.callback(workers[-1].kill)
        with Client(scheduler, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler.scheduler_address, workers


def test_workers_need_none_of_the_clients_files_and_one_may_die(project, two_workers, tmp_path, monkeypatch):
    address, workers = two_workers
    (project.folder / "cluster_costs.py").write_text("LATENCY = 10\n")
    (project.folder / "extra.txt").write_text("0")
    (project.folder / "data").mkdir()
    (project.folder / "data" / "k.txt").write_text("0")
    (project.folder / "secret.txt").write_text("not the target's")
    project.target.write_text(
        project.target.read_text().replace("LATENCY = 10", "from cluster_costs import LATENCY")
        + """
class Tabled(Toy):
    table: Path
    def compile(self, region):
        assert self.table.read_text() == (Path(__file__).parent / "data" / "k.txt").read_text() == "0"
        return super().compile(region)
"""
    )
    gate, hidden = tmp_path / "gate", tmp_path / "hidden"
    grid = {
        "lanes": "1..6",
        "fault": ["none"],
        "log": project.log,
        "gate": gate,
        "table": project.folder / "extra.txt",
    }
    run_on_cluster = cluster.run_on_cluster

    def with_the_clients_disk_gone(*arguments):
        project.folder.rename(hidden)
        try:
            yield from run_on_cluster(*arguments)
        finally:
            hidden.rename(project.folder)

    monkeypatch.setattr("byoc.explore.sweeps.tally.run_on_cluster", with_the_clients_disk_gone)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sweep, project.model, project.target, grid, cluster=address)
        try:
            wait_until(lambda: running.done() or sum(lanes > 2 for lanes, _, _ in project.runs()) == 2)
            workers[0].kill()
        finally:
            gate.touch()
        found = running.result()

    assert [point.reason for point in found] == [None] * 6
    assert [point.cycles for point in found] == [
        profile_of(small_model(), Toy(lanes=n)).cycles for n in range(1, 7)
    ]
    assert all(file.startswith(str(tmp_path / "worker ")) for _, _, file in project.runs())
    assert not list(tmp_path.glob("worker */**/secret.txt"))
    wait_until(lambda: not any(is_running(pid) for _, pid, _ in project.runs()))
    assert sweep(project.model, project.target, grid, resume=True).reused == 6


@pytest.mark.system
def test_workers_build_the_users_verilog_from_their_own_copy(two_workers, tmp_path):
    rtl.tool("verilator")
    two_workers[1][0].kill()  # One build from nothing takes long enough.
    target = write_adder(tmp_path / "my adder")
    found = sweep(small_model(), target, {"bandwidth": [2, 16]}, cluster=two_workers[0], fresh=True)
    assert [point.counters for point in found] == [
        profile_of(small_model(), byoc.target(target, bandwidth=each)).counters for each in (2, 16)
    ]
    assert list(tmp_path.glob("worker */workloads/**/my adder/rtl/mark.svh"))
    assert list(tmp_path.glob("worker */builds/*/model.so"))


def test_a_class_from_a_notebook_is_sent_with_its_verilog(tmp_path, monkeypatch):
    folder = write_adder(tmp_path).parent

    class Mine(Vadd):
        def design(self):
            return rtl.Design("rtl/vadd.sv", root=folder)

    def sent(workload, *_):
        raise LookupError(sorted(workload.files))

    monkeypatch.setattr("byoc.explore.sweeps.tally.run_on_cluster", sent)
    with pytest.raises(LookupError) as raised:
        sweep(small_model(), [Mine, "vadd"], cluster=object())
    assert raised.value.args[0] == [str(folder / "rtl" / name) for name in ("mark.svh", "vadd.sv")]


def test_a_scheduler_that_is_not_there_is_named(project, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach a Dask scheduler at {address}"):
            sweep(project.model, project.target, cluster=address)


def test_too_many_bytes_are_refused_before_connecting(project, monkeypatch):
    monkeypatch.setattr(cluster, "MOST_BYTES", 100)
    with pytest.raises(InputError, match=r"sends at most .*target\.py passes that"):
        sweep(project.model, project.target, cluster=object())
