"""memoryProtection on a pod of a real kubelet, whose ancestors systemd owns."""

import json

import pytest

from tests.node.machine import V2, Cgroup, sh, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not V2, reason="stock cgroup v1 has no memory.low"),
]

MIB = 1 << 20
RATIOS = {"memoryQos": {"highRatio": 75, "lowRatio": 50, "minRatio": 25}}


def test_ratios_reach_every_ancestor_outlast_a_reload_and_are_undone(run_pod, start_agent):
    pod = run_pod(
        "cache",
        annotations={"volcano.sh/colocation-config": json.dumps(RATIOS)},
        resources={"requests": {"memory": "64Mi"}, "limits": {"memory": "128Mi"}},
    )
    container = pod.container_cgroup()
    parts = container.path.split("/")
    lineage = [Cgroup("/".join(parts[: depth + 1])) for depth in range(len(parts))]

    def values():
        protection = [(each.read("memory.low"), each.read("memory.min")) for each in lineage]
        return container.read("memory.high"), protection

    before = values()
    wanted = (str(96 * MIB), [(str(32 * MIB), str(16 * MIB))] * 4)
    agent = start_agent({"agent": {"enabledFeatures": ["memoryProtection"]}})
    wait_for(lambda: values() == wanted, "the ratios")

    sh("systemctl", "daemon-reload")
    wait_for(lambda: values() == wanted, "the ratios to return")

    agent.stop()
    agent.restore()
    assert values() == before == ("max", [("0", "0")] * 4)
