"""The features, and which of them a config and a command line turn on."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from policies.classify import BOOLEANS
from policies.policy import Policy

COLOCATION = "volcano.sh/colocation"
OVERSUBSCRIPTION = "volcano.sh/oversubscription"


@dataclass(frozen=True)
class Feature:
    name: str
    section: str | None
    """The config section that is handed to its policy."""
    policy: str
    """`module:Class`, imported only when enabled."""
    aliases: tuple[str, ...] = ()
    """Volcano's names for it."""
    label: str | None = COLOCATION
    """The node label that allows it."""

    def load(self, settings: object) -> Policy[Any, Any]:
        module, _, name = self.policy.partition(":")
        policy: Policy[Any, Any] = getattr(import_module(f"policies.{module}"), name)(settings)
        return policy


FEATURES = (
    Feature("preemption.cpu", "preemption", "cpu_priority:CpuPriority", ("CPUQoS",)),
    Feature("preemption.memory", "preemption", "memory_priority:MemoryPriority", ("MemoryQoS",)),
    Feature("preemption.net", "preemption", "net_priority:NetPriority", ("NetworkQoS",)),
    Feature("quotaTurbo", "quotaTurbo", "quota_turbo:Turbo"),
    Feature("quotaBurst", "quotaBurst", "quota_burst:Burst", ("CPUBurst",)),
    Feature(
        "cpuSuppress",
        "cpuSuppress",
        "cpu_suppress:Suppress",
        ("CPUThrottle",),
        label=OVERSUBSCRIPTION,
    ),
    Feature("dynMemory", "dynMemory", "fssr:Fssr"),
    Feature("memoryProtection", None, "memory_protection:MemoryProtection", ("MemoryQoSV2",)),
    Feature("dynCache", "dynCache", "cache_limit:CacheLimit"),
    Feature("cpi", None, "cpi:Cpi"),
    Feature("ioCost", "ioCost", "io_cost:IoCost"),
    Feature("ioLimit", None, "io_limit:IoLimit"),
    Feature("overSubscription", "overSubscription", "offer:BatchOffer", label=OVERSUBSCRIPTION),
    Feature("resources", None, "batch_limits:BatchLimits", label=None),
    Feature("eviction", "eviction", "eviction:EvictionByNeed", label=OVERSUBSCRIPTION),
    Feature("psi", "psi", "pressure_evict:PressureEvict"),
    Feature("cpuevict", "cpuevict", "usage_evict:CpuEviction"),
    Feature("memoryevict", "memoryevict", "usage_evict:MemoryEviction"),
)

PREEMPTION = "preemption"  # Stands for one feature per entry of `preemption.resource`.
_SPELLINGS = {PREEMPTION: PREEMPTION} | {
    spelling.lower(): feature.name
    for feature in FEATURES
    for spelling in (feature.name, *feature.aliases)
}


def canonical(name: str) -> str:
    """The feature's own name, from any of its names in any letter case."""
    folded = name.strip().lower()
    if folded in _SPELLINGS:
        return _SPELLINGS[folded]
    near = difflib.get_close_matches(folded[:100], _SPELLINGS, n=1)
    hint = (
        f"did you mean {_SPELLINGS[near[0]]}?"
        if near
        else f"the features are {', '.join(feature.name for feature in FEATURES)}"
    )
    raise ValueError(f"unknown feature {name[:100]!r}; {hint}")


def _expand(names: Iterable[str], resources: Iterable[str]) -> set[str]:
    found = set(map(canonical, names))
    if PREEMPTION in found:
        found |= {f"{PREEMPTION}.{resource}" for resource in resources}
    return found - {PREEMPTION}


def _allowed(flag: str, resources: Sequence[str]) -> set[str]:
    """Volcano's syntax: `*` is all, `-Name` excludes, and the first entry naming one decides."""
    entries = [entry.strip() for entry in flag.split(",") if entry.strip()]
    verdicts: dict[str, bool] = {}
    for entry in entries:
        if entry != "*":
            excluded = entry.startswith("-")
            meant = ("cpu", "memory", "net") if excluded else resources
            for name in _expand([entry.removeprefix("-")], meant):
                verdicts.setdefault(name, not excluded)
    return {feature.name for feature in FEATURES if verdicts.get(feature.name, "*" in entries)}


def select(
    listed: Sequence[str] | None, flag: str | None, resources: Sequence[str]
) -> tuple[Feature, ...]:
    """The config's list, narrowed by the flag; without a list the flag's; else preemption."""
    if listed is None and flag is not None:
        names = _allowed(flag, resources)
    else:
        names = _expand([PREEMPTION] if listed is None else listed, resources)
        if flag is not None:
            names &= _allowed(flag, ("cpu", "memory", "net"))
    if "overSubscription" in names:  # What is lent is always limited.
        names.add("resources")
    return tuple(feature for feature in FEATURES if feature.name in names)


def allowed_by(feature: Feature, labels: Mapping[str, str], *, required: bool) -> bool:
    """Volcano's node labels: oversubscription implies colocation. We never write either."""

    def says(label: str) -> bool | None:
        return BOOLEANS.get(labels[label].strip().lower(), False) if label in labels else None

    if feature.label is None or says(OVERSUBSCRIPTION):
        return True
    if feature.label == OVERSUBSCRIPTION and (required or OVERSUBSCRIPTION in labels):
        return False
    return not required if says(COLOCATION) is None else bool(says(COLOCATION))
