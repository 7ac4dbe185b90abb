"""A sweep on a real Ray cluster of two nodes, on loopback."""

import json
from contextlib import suppress
from importlib.util import find_spec

import psutil
import pytest

from slotwise_runtime.evaluation.runner import evaluate
from slotwise_runtime.scenario.load import load_scenario

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # On any system, this keeps Ray to 127.0.0.1.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with no dashboard and no usage reports, this process would query cloud metadata addresses.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    # A token would be written to the user's home.
    cluster = Cluster(enable_token_auth=False)
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
        cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
        yield cluster
    finally:
        ray_processes = psutil.Process().children(recursive=True)
        ray_processes = [
            process for process in ray_processes if any("raylet" in p.name() for p in process.parents())
        ]
        cluster.shutdown()
        for process in ray_processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def find_busy_worker(node):
    for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "execute_job" in " ".join(process.cmdline()):
                return process
    return None


def test_job_of_a_lost_node_is_retried(cluster, trace_scenario, start_sweep, wait_until, tmp_path):
    scenario, out = load_scenario(trace_scenario), tmp_path / "out"
    sweep = start_sweep(f"cell.toml --out out --seeds 3 --minutes 0.04 --episodes 4 --ray {cluster.address}")
    wait_until(lambda: [*out.glob("jobs/*baselines*/result.json")], sweep)
    # From here on, a worker has only what travels with its job.
    trace_scenario.unlink()
    (tmp_path / "drive.csv").unlink()
    (node,) = cluster.worker_nodes
    wait_until(lambda: find_busy_worker(node), sweep).kill()
    cluster.remove_node(node, allow_graceful=True)

    outcome = json.loads(sweep.communicate(timeout=300)[0])
    assert (sweep.returncode, outcome["finished"], outcome["failed"]) == (0, 4, {})
    # The node may be given one more job in the moment before it goes.
    assert outcome["lost_workers"] in (1, 2)
    rows = [row for row in outcome["results"] if row["preference"] == 0.5]
    assert [row["seed"] for row in rows] == [0, 1, 2]
    for row in rows:
        (expected,) = evaluate(scenario, [str(out / "jobs" / row["job"] / "model")], episodes=4)
        assert expected.figures["throughput_mbps"] == row["throughput_mbps"] > 0
        assert (out / "jobs" / row["job"] / "run/best.pt").is_file()
