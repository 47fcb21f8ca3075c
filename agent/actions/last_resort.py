"""At the critical memory watermark victims are killed on the node, and Kubernetes is told after.

No grace period, disruption budget, cooldown or API server is waited for. The kubelet takes a second
or more to report the pod's end, and by then it is marked as a disruption.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from agent.actions import removal
from agent.actions.api_access import ApiAccess
from agent.actions.background import BackgroundTask
from agent.actions.eviction_log import EvictionLog
from cgroupfs.tree import Tree
from policies.api.actions import Pressure, Use
from policies.api.policy import Problem
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.eviction.victims import candidates, choose, identity, justify, still_needed

FREEING_S = 2  # A victim counts as relief to come until its memory has not fallen for this long.
RETRY_S = 1


@dataclass
class _Victim:
    feature: str
    workload: Workload
    reason: str
    held_bytes: int
    relief_until_s: float
    told: bool = False
    """Kubernetes or systemd knows that it is to stay away."""
    fault: str = ""


class LastResort:
    def __init__(self, access: ApiAccess, tree: Tree, log: EvictionLog) -> None:
        self._refusal: tuple[str, Problem] | None = None
        """Why the last victim could not be killed."""
        self._access, self._tree, self._log = access, tree, log
        self._victims: dict[str, _Victim] = {}
        self._telling: BackgroundTask[bool] = BackgroundTask("disruption", access.wake)
        self._retry_s = 0.0

    def run(
        self, feature: str, pressure: Pressure, earlier: Sequence[Use]
    ) -> list[Workload] | None:
        """Those that it has killed. None: it cannot help, so an eviction must."""
        now_s, (dying, dead) = pressure.measured_s, self._follow(pressure)
        need, uses = still_needed(pressure, earlier, dying), candidates(pressure, dying | dead)
        killed = []
        while need > 0 and (chosen := choose(need, uses, pressure.enough)):
            use = chosen[0]
            uses.remove(use)
            if self._kill(feature, use.workload):
                need -= use.amount
                reason = f"{justify(use, pressure, uses)}; it was killed at once"
                victim = _Victim(feature, use.workload, reason, use.amount, now_s + FREEING_S)
                self._victims[identity(use.workload)], self._retry_s = victim, now_s
                killed.append(victim)
        for victim in killed:
            self._log.note(feature, "memory", "evicted", victim.workload, victim.reason)
        return [victim.workload for victim in killed] if killed or dying else None

    def _kill(self, feature: str, workload: Workload) -> bool:
        try:
            return removal.kill(self._tree, workload)
        except (OSError, ValueError) as error:
            why = f"cannot kill it at once ({error}); run with the capability KILL"
            self._refusal = feature, Problem(why, workload)
            return False

    def tell(self, view: NodeView) -> None:
        """Again and again, since the API server may be away."""
        self.collect()
        present = {identity(workload) for workload in view.offline}
        self._victims = {w: v for w, v in self._victims.items() if w in present or not v.told}
        refused = self._refusal and self._refusal[1].workload
        if refused and identity(refused) not in present:
            self._refusal = None
        untold = [victim for victim in self._victims.values() if not victim.told]
        if untold and not self._telling.busy and view.now_s >= self._retry_s:
            self._retry_s = view.now_s + RETRY_S
            self._telling.start(partial(self._tell, untold))

    def collect(self, *, wait: bool = False) -> None:
        self._telling.collect(wait=wait)

    def problems(self) -> Iterator[tuple[str, Problem]]:
        yield from filter(None, [self._refusal])
        for victim in self._victims.values():
            if victim.fault:
                why = f"killed for memory, but not yet ended as a disruption: {victim.fault}"
                yield victim.feature, Problem(why, victim.workload, "EvictionRefused")

    @property
    def is_idle(self) -> bool:
        return all(victim.told for victim in self._victims.values())

    def _follow(self, pressure: Pressure) -> tuple[set[str], set[str]]:
        """The victims that are giving memory back, and those that have no more to give."""
        dying, dead = set[str](), set[str]()
        for use in pressure.uses:
            if victim := self._victims.get(who := identity(use.workload)):
                if use.amount < victim.held_bytes:
                    victim.relief_until_s = pressure.measured_s + FREEING_S
                victim.held_bytes = use.amount
                if pressure.measured_s < victim.relief_until_s:
                    dying.add(who)
                elif not removal.is_restarted(victim.workload, use.workload):
                    dead.add(who)  # What it holds is in a tmpfs, and goes with the pod.
        return dying, dead

    def _tell(self, victims: list[_Victim]) -> bool:
        for victim in victims:
            answer = removal.disrupt(
                self._access.client, self._tree, victim.workload, victim.reason
            )
            victim.told = answer.outcome in ("evicted", "gone")
            victim.fault = "" if victim.told else answer.detail
        return True
