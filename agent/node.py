"""The way to this node's kernel: its roots, and drivers and sensors loaded on first use."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from agent.config.model import Agent
from agent.drivers import BaseDriver
from basics.errors import RunError
from cgroupfs.knobs import Knob
from cgroupfs.layout import V1_CONTROLLERS, NoCgroupsError, detect
from cgroupfs.tree import Tree


class Node:
    def __init__(self, settings: Agent) -> None:
        self.settings = settings
        self.proc_root = Path(settings.proc_root)
        self.sys_root = Path(settings.sys_root)
        self.dev_root = Path(settings.dev_root)
        try:
            self.tree = Tree(detect(Path(settings.cgroup_root), self.proc_root))
        except NoCgroupsError as error:
            raise RunError(
                f"{error}; mount the host's /sys/fs/cgroup there, or set agent.cgroupRoot"
            ) from error
        self.cgroup_versions = {
            controller: hierarchy.version
            for controller in V1_CONTROLLERS
            if (hierarchy := self.tree.layout.hierarchy(controller))
        }
        self._drivers: dict[str, BaseDriver] = {}
        self._sensors: dict[str, Any] = {}
        self._pass_hooks: list[Callable[[], None]] = []
        self._support: dict[Knob, bool] = {}

    def driver(self, name: str) -> BaseDriver:
        if name not in self._drivers:
            self._drivers[name] = import_module(f"agent.drivers.{name}").Driver(self)
            self._pass_hooks.append(self._drivers[name].begin_pass)
        return self._drivers[name]

    def knob(self, driver: str, name: str) -> Knob | None:
        """A knob by the names in a journal. None: this release does not know it."""
        try:
            knobs = self.driver(driver).knobs if driver.isidentifier() else ()
        except (ImportError, AttributeError):
            return None
        return next((knob for knob in knobs if knob.name == name), None)

    def sensors(self, module: str) -> Any:
        """The module's `Sensors`, which live on between passes and may keep files open."""
        if module not in self._sensors:
            self._sensors[module] = import_module(f"agent.sensors.{module}").Sensors(self)
            if hook := getattr(self._sensors[module], "begin_pass", None):
                self._pass_hooks.append(hook)
        return self._sensors[module]

    def begin_pass(self) -> None:
        for hook in self._pass_hooks:
            hook()

    def supports(self, knob: Knob) -> bool:
        if knob not in self._support:
            self._support[knob] = self.driver(knob.driver).supports(knob)
        return self._support[knob]

    def forget_support(self) -> None:
        self._support.clear()
