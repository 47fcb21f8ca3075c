"""The parsers that we wrote give a result or their own error, whatever they are fed."""

import contextlib
import copy
import json
import os
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent.config.load import parse
from agent.config.model import ConfigFile
from agent.config.volcano import Import
from basics.errors import InputError
from cgroupfs.layout import parse_mounts
from cgroupfs.stats import parse_flat
from host.procstat import parse_meminfo, parse_stat
from kube.podfile import read_pod_file
from kube.quantity import parse_quantity
from policies.disk import blkio_annotation
from resctrl import schemata
from scheduler import config as scheduler_config
from scheduler.offline import snapshot
from scheduler.offline.explain import explain
from scheduler.state import State
from slackwater.backtest.usage import read_usage
from tests.support import scheduling
from tests.support.pods import pod_manifest

EXAMPLES = 60 * int(os.environ.get("SLACKWATER_SOAK_SEEDS", "2"))
fuzz = settings(
    max_examples=EXAMPLES, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
AWKWARD = (
    "",
    " ",
    "-1",
    "1e999",
    "9" * 400,
    "../..",
    "\0",
    "\ud800",
    "²",
    "1Gi",
    "50%",
    "max",
    "*",
)
SCALARS = st.sampled_from([None, True, 0, -1, 2**64, 1e308, 0.5, *AWKWARD]) | st.text(max_size=6)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@st.composite
def spoiled_document(draw, document):
    """A good document with one or two values replaced."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        found = list(slots(document))
        holder, key = found[draw(st.integers(0, len(found) - 1))]
        holder[key] = draw(VALUES)
    return json.dumps(document)


@st.composite
def spoiled_text(draw, text):
    """A good text with a piece of it replaced."""
    start = draw(st.integers(0, len(text)))
    patch = draw(st.sampled_from([*AWKWARD, *"\n\t,;:=\"'[{&!"]) | st.text(max_size=4))
    return text[:start] + patch + text[start + draw(st.integers(0, 8)) :]


def explain_all(path):
    saved = snapshot.read(path)
    cluster, _ = saved.cluster()
    for pod in list(cluster.pods.values()):
        explain(cluster, saved.state.history, saved.time, pod)


CONFIG = ConfigFile().model_dump(mode="json") | {
    "workloads": [{"unit": "a", "offline": True, "annotations": {"a": "b"}}],
    "nodeOverrides": [
        {"selector": {"matchLabels": {"a": "b"}}, "config": {"psi": {"interval": 20}}}
    ],
}
VOLCANO = {
    "globalConfig": {
        "cpuQosConfig": {"enable": True},
        "evictingConfig": {"evictingCPUHighWatermark": 70},
    },
    "nodesConfig": [{"selector": {}, "overSubscriptionConfig": {"overSubscriptionTypes": "cpu"}}],
}
PODS = {"kind": "List", "items": [pod_manifest("a", annotations={"a": "b"})]}
SCHEDULER = {
    "plugins": [
        {"name": "resource-strategy-fit", "arguments": {"resources": {"cpu": {"weight": 2}}}}
    ],
    "queues": [
        {"name": "a", "guarantee": {"cpu": "2"}, "capability": "50%"},
        {"name": "b", "parent": "a"},
    ],
    "qos": [
        {"name": "low"},
        {"name": "high", "priority": 9, "preempt": ["low"], "graceTime": "1m"},
    ],
    "users": [{"name": "u", "shares": 2, "allowedQos": ["low"]}],
    "requests": {"step": {"cpu": "100m"}},
}
OBJECTS = {
    "Node": [scheduling.node("n", 2)],
    "Pod": [scheduling.pod("a", on="n"), scheduling.pod("b", 2, queue="q", limit=60)],
    "Queue": [scheduling.queue("q", weight=1, capability={"cpu": "4"})],
}
SNAPSHOT = json.loads(snapshot.Snapshot(scheduling.NOW, State(), OBJECTS, "").dumps())
USAGE = "timestamp,cpu_percent,memory_percent\n" + "".join(
    f"2024-01-01 00:{minute:02}:00,{minute}.5,40\n" for minute in range(0, 20, 5)
)
FILES = {
    "config.json": (CONFIG, lambda path: parse(path.read_text(errors="replace"), path)),
    "volcano.json": (VOLCANO, lambda path: Import(path, "*").config()),
    "pods.json": (PODS, read_pod_file),
    "pods.yaml": (yaml.safe_dump(PODS), read_pod_file),
    "scheduler.json": (SCHEDULER, scheduler_config.load),
    "scheduler.yaml": (yaml.safe_dump(SCHEDULER), scheduler_config.load),
    "snapshot.json": (SNAPSHOT, explain_all),
    "usage.csv": (USAGE, read_usage),
}


@pytest.mark.parametrize("name", FILES)
def test_spoiled_file_loads_or_is_refused_by_name(tmp_path, name):
    good, read = FILES[name]
    path = Path(tmp_path, name)
    path.write_text(good if isinstance(good, str) else json.dumps(good))
    read(path)

    @fuzz
    @given(spoiled_text(good) if isinstance(good, str) else spoiled_document(good))
    def check(text):
        path.write_text(text, errors="surrogatepass")
        try:
            read(path)
        except InputError as error:
            assert name in str(error)

    check()


@pytest.mark.parametrize(
    ("read", "good"),
    [
        (parse_quantity, "1.5e3"),
        (parse_quantity, "128Mi"),
        (parse_mounts, "37 36 0:33 / /sys/fs/cgroup/a\\040b rw - cgroup cgroup rw,cpu\n"),
        (parse_flat, "nr_periods 1\nnr_throttled 2\n"),
        (parse_stat, "cpu  1 2 3 4 5 6 7 8 0 0\ncpu0 1 2 3 4\n"),
        (parse_meminfo, "MemTotal: 20 kB\nMemAvailable: 10 kB\n"),
        (schemata.parse, "    L3:0=7ff;1=7ff\n    MB:0=100;1=100\n"),
        (blkio_annotation.parse, '{"device_read_bps": [{"device": "8:0", "value": "10"}]}'),
    ],
)
def test_spoiled_text_gives_a_value_or_a_value_error(read, good):
    assert read(good)

    @fuzz
    @given(spoiled_text(good))
    def check(text):
        with contextlib.suppress(ValueError):
            read(text)

    check()
