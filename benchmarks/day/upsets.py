"""What an audited day goes through, so that its accounts have something to get wrong."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.day.kubelet import Kubelet
from benchmarks.day.manifests import PODS_PATH
from benchmarks.day.programs import Programs
from kube.errors import NotFoundError


class Upsets:
    """Two restarts of the agent, two rounds of its own evictions, and two evictions by a drain."""

    def __init__(
        self,
        programs: Programs,
        kubelet: Kubelet,
        config: dict[str, Any],
        moved: Callable[[bool], None],
    ) -> None:
        """`moved` is called after a restart, with whether the agent is to pass for a new pod."""
        self.drained: set[str] = set()
        self._programs, self._kubelet, self._config, self._moved = programs, kubelet, config, moved
        self._share, self._evictions = 0.0, 0
        self._script = self._play()

    def step(self, share: float, evictions: int) -> None:
        """`share`: of the day that has passed. `evictions`: so far."""
        self._share, self._evictions = share, evictions
        next(self._script, None)

    def _play(self) -> Iterator[None]:
        for start, as_new_pod in ((0.1, False), (0.5, True)):
            yield from self._until(start)
            yield from self._drain()
            yield from self._until(start + 0.1)
            self._programs.restart_agent()
            self._moved(as_new_pod)
            yield from self._until(start + 0.2)
            yield from self._tighten()

    def _until(self, share: float) -> Iterator[None]:
        while self._share < share or not self._kubelet.jobs():
            yield

    def _drain(self) -> Iterator[None]:
        """The youngest job, which is the least likely to finish first."""
        before = self._evictions
        while self._evictions == before:
            for name in set(self._kubelet.jobs()[-1:]) - self.drained:
                body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
                try:
                    self._programs.cluster.request("POST", f"{PODS_PATH}/{name}/eviction", body)
                except NotFoundError:
                    continue
                self.drained.add(name)
            yield

    def _tighten(self) -> Iterator[None]:
        """A threshold that the node is always above."""
        before, agent = self._evictions, self._config["agent"]
        features = {"enabledFeatures": [*agent["enabledFeatures"], "cpuevict"]}
        tight = {"agent": agent | features, "cpuevict": {"threshold": 1}}
        self._programs.configure_agent(self._config | tight)
        while self._evictions == before:
            yield
        self._programs.configure_agent(self._config)
