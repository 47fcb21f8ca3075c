"""Knob values carried from pass to pass, for as long as inotify vouches for them.

Loops look at quotas and limits many times a second, and only a write changes one. Every full pass
starts afresh, so a lost event costs one interval at most.
"""

from typing import Any

from cgroupfs.knobs import CgroupKnob, Target, changed_by
from cgroupfs.layout import Layout
from cgroupfs.watch import CgroupEvents, Location, Watcher


class KnobCache:
    def __init__(self, layout: Layout, watcher: Watcher) -> None:
        self.locations: set[Location] = set()
        """The cgroups that must stay watched."""
        self._layout = layout
        self._watcher = watcher
        self.by_place: dict[str, dict[Any, Any]] = {}

    def facts(self, target: Target) -> dict[Any, Any] | None:
        """Where to keep what is learnt of this target. None: it has to be read every pass."""
        knob = target.knob
        if not (isinstance(knob, CgroupKnob) and knob.only_writes_change):
            return None
        facts = self.by_place.setdefault(target.place, {})
        if knob.controller not in facts:
            home = self._layout.hierarchy(knob.controller)
            # The watch comes first, or a write just after the read would be missed.
            facts[knob.controller] = home and self._watcher.follow_too((home, target.place))
            if home and facts[knob.controller]:
                self.locations.add((home, target.place))
        return facts if facts[knob.controller] else None

    def forget(self, events: CgroupEvents) -> dict[Target, object]:
        """Returns the kept values that the writes put in doubt."""
        doubted = {}
        for place, files in events.written.items():
            if (knobs := changed_by(files)) is None:
                dropped = self.by_place.pop(place, {}).items()
                doubted.update({key[1]: value for key, value in dropped if key[0] == "read"})
            else:
                for target in (Target(knob, place) for knob in knobs):
                    if (value := self.forget_value(target)) is not None:
                        doubted[target] = value
        for place in list(filter(events.is_reshaped, self.by_place)) if events.reshaped else ():
            del self.by_place[place]
        return doubted

    def forget_value(self, target: Target) -> object:
        return self.by_place.get(target.place, {}).pop(("read", target), None)

    def clear(self) -> None:
        self.by_place.clear()
        self.locations.clear()
