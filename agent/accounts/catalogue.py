"""The accounts that the agent keeps. Each is a counter, with a limit on its series."""

from dataclasses import dataclass

OTHER = "(other)"
"""In place of the names that an account has no room for."""
KINDS = {"resource": "cpu", "cause": "evicted"}
"""The labels that hold no name but one of a few words, with the commonest of those."""

# Not `namespace`: a scrape in Kubernetes sets that to the agent's own.
_NAMESPACE = ("workload_namespace",)
_SERVICE = (*_NAMESPACE, "workload")


@dataclass(frozen=True, eq=False)
class Account:
    name: str
    text: str
    labels: tuple[str, ...] = ()
    limit: int = 20
    """Of its series with names."""
    sparse: bool = False
    """It rises seldom, so a series' first rise may be all that there is to see."""

    @property
    def metric(self) -> str:
        return f"slackwater_{self.name}_total"


ACCOUNTS = (
    ACCOUNTED := Account("accounted_seconds", "The time that these accounts cover."),
    CPU_CAPACITY := Account("node_cpu_capacity_seconds", "CPU time that the node had."),
    CPU_BUSY := Account("node_cpu_seconds", "CPU time that work of any class used."),
    MEMORY_CAPACITY := Account("node_memory_capacity_byte_seconds", "Memory that the node had."),
    MEMORY_BUSY := Account("node_memory_byte_seconds", "Memory in use, without page cache."),
    CPU_LENT := Account("lent_cpu_seconds", "CPU time on offer."),
    MEMORY_LENT := Account("lent_memory_byte_seconds", "Memory on offer."),
    CPU_REQUESTED := Account(
        "offline_requested_cpu_seconds", "CPU time that offline work requested.", _NAMESPACE
    ),
    MEMORY_REQUESTED := Account(
        "offline_requested_memory_byte_seconds", "Memory that offline work requested.", _NAMESPACE
    ),
    CPU_USED := Account("offline_cpu_seconds", "CPU time that offline work used.", _NAMESPACE),
    MEMORY_USED := Account(
        "offline_memory_byte_seconds",
        "Memory that offline work used, without page cache.",
        _NAMESPACE,
    ),
    PAUSED := Account(
        "offline_paused_seconds",
        "Time paused, summed over offline workloads.",
        _NAMESPACE,
        sparse=True,
    ),
    LOSSES := Account(
        "offline_losses",
        "Offline workloads that were evicted or killed.",
        (*_NAMESPACE, "cause"),
        sparse=True,
    ),
    CPU_LOST := Account(
        "offline_lost_cpu_seconds",
        "CPU time that those had used.",
        (*_NAMESPACE, "cause"),
        sparse=True,
    ),
    ONLINE := Account("online_seconds", "Time measured, summed over online workloads.", _NAMESPACE),
    WAITED := Account(
        "online_wait_seconds", "The part of it spent waiting.", (*_NAMESPACE, "resource"), 40
    ),
    ALONE := Account("online_alone_seconds", "Time measured while no offline work was there."),
    WAITED_ALONE := Account("online_alone_wait_seconds", "The part of it spent waiting for CPU."),
    SPELLS := Account(
        "service_spell_seconds",
        "Time in spells: intervals in which a service waited 1% of the time or more.",
        (*_SERVICE, "resource"),
        sparse=True,
    ),
    SPELL_WAITED := Account(
        "service_wait_seconds",
        "The part of it spent waiting.",
        (*_SERVICE, "resource"),
        sparse=True,
    ),
    WAITED_BESIDE := Account(
        "service_wait_beside_seconds",
        "That wait, by the job that used the most CPU meanwhile; empty if none ran.",
        (*_SERVICE, "offline_namespace", "offline_workload"),
        40,
        sparse=True,
    ),
)
