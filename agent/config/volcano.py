"""Turn the ConfigMap of Volcano's agent into our config, and say what does not carry over."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.config.features import select
from agent.config.load import LIMIT_BYTES, parse
from agent.config.overlay import merged
from basics.errors import InputError
from basics.textfile import parse_json, read_text
from basics.yamltext import parse_yaml

DATA_KEY = "colocation-config"

# Volcano's section: the feature that its `enable` turns on, and the default.
_SWITCHES = {
    "cpuqosconfig": ("CPUQoS", False),
    "memoryqosconfig": ("MemoryQoS", False),
    "networkqosconfig": ("NetworkQoS", False),
    "cpuburstconfig": ("CPUBurst", False),
    "cputhrottlingconfig": ("CPUThrottle", False),
    "memoryqosv2config": ("MemoryQoSV2", False),
    "oversubscriptionconfig": ("OverSubscription", True),
}
_KEYS = {
    "evictingconfig.evictingcpuhighwatermark": "eviction.cpuHighWatermark",
    "evictingconfig.evictingcpulowwatermark": "eviction.cpuLowWatermark",
    "evictingconfig.evictingmemoryhighwatermark": "eviction.memoryHighWatermark",
    "evictingconfig.evictingmemorylowwatermark": "eviction.memoryLowWatermark",
    "cputhrottlingconfig.cputhrottlingthreshold": "cpuSuppress.threshold",
    "cputhrottlingconfig.cpujitterlimitpercent": "cpuSuppress.jitterPercent",
    "cputhrottlingconfig.cpurecoverlimitpercent": "cpuSuppress.recoverPercent",
    "networkqosconfig.onlinebandwidthwatermarkpercent": "preemption.net.waterlinePercent",
    "networkqosconfig.offlinelowbandwidthpercent": "preemption.net.lowPercent",
    "networkqosconfig.offlinehighbandwidthpercent": "preemption.net.highPercent",
    "oversubscriptionconfig.oversubscriptiontypes": "overSubscription.resource",
}
_OF_THE_NODE = "carried over, but now a percent of the node, not of the last value"
_LABELS_DECIDE = "not carried over: it has no effect in Volcano either, as node labels decide"
_EVICTS = "carried over, and so evicts offline work that does no harm; remove it to evict by need"
_REMARKS = {
    "evictingconfig.evictingcpuhighwatermark": _EVICTS,
    "evictingconfig.evictingmemoryhighwatermark": (
        "carried over, and so bounds what is lent; remove it for slackwater's default of 85"
    ),
    "cputhrottlingconfig.cpujitterlimitpercent": _OF_THE_NODE,
    "cputhrottlingconfig.cpurecoverlimitpercent": _OF_THE_NODE,
    "networkqosconfig.qoscheckinterval": "not carried over: the kernel shapes each packet",
    "nodelabelconfig.nodecolocationenable": _LABELS_DECIDE,
    "nodelabelconfig.nodeoversubscriptionenable": _LABELS_DECIDE,
}


@dataclass
class Import:
    path: Path
    supported_features: str
    notes: list[str] = field(default_factory=list)

    def config(self) -> dict[str, Any]:
        top = self._fields(_payload(self.path), "the config")
        if "globalconfig" not in top and "nodesconfig" not in top:
            raise InputError(f"{self.path}: neither globalConfig nor nodesConfig is in it")
        switches = dict(_SWITCHES.values())
        start = {"agent": {"requireNodeLabels": True}, "overSubscription": {"policy": "ratio"}}
        config = merged(
            start, self._sections(top.pop("globalconfig", ("", {}))[1], "globalConfig", switches)
        )
        items = top.pop("nodesconfig", ("", []))[1]
        if not isinstance(items, list):
            raise InputError(f"{self.path}: nodesConfig must be a list")
        overrides = [
            self._override(item, f"nodesConfig[{n}]", switches) for n, item in enumerate(items)
        ]
        if any(overrides):
            config["nodeOverrides"] = list(filter(None, overrides))
        self.notes += [f"{key}: not carried over: unknown key" for key, _ in top.values()]
        self.notes.append(
            "overSubscription.policy is ratio, as in Volcano; its flag --oversubscription-ratio "
            "is overSubscription.ratio here"
        )
        try:
            parse(json.dumps(config), self.path)
        except InputError as error:
            raise InputError(f"{error}\n(as it would be named in slackwater's config)") from error
        return config

    def _override(self, item: Any, where: str, switches: dict[str, bool]) -> dict[str, Any] | None:
        fields = self._fields(item, where)
        if "selector" not in fields:
            self.notes.append(f"{where}: not carried over: without a selector it matches no node")
            return None
        selector = fields.pop("selector")[1]
        return {
            "selector": selector,
            "config": self._sections(dict(fields.values()), where, dict(switches)),
        }

    def _sections(self, sections: Any, where: str, switches: dict[str, bool]) -> dict[str, Any]:
        """Updates `switches`, which an override then starts from."""
        config: dict[str, Any] = {}
        for section, (section_name, keys) in self._fields(sections, where).items():
            for key, (key_name, value) in self._fields(keys, f"{where}.{section_name}").items():
                name, shown = f"{section}.{key}", f"{where}.{section_name}.{key_name}"
                if key == "enable" and section in _SWITCHES:
                    if not isinstance(value, bool):
                        raise InputError(f"{self.path}: {shown} must be true or false")
                    switches[_SWITCHES[section][0]] = value
                elif name in _KEYS:
                    config = merged(config, _nested(_KEYS[name], value))
                elif name not in _REMARKS:
                    self.notes.append(f"{shown}: not carried over: unknown key")
                if name in _REMARKS:
                    self.notes.append(f"{shown}: {_REMARKS[name]}")
        wanted = [name for name, on in switches.items() if on] + ["Resources", "Eviction"]
        features = select(wanted, self.supported_features, ())
        return merged({"agent": {"enabledFeatures": [f.name for f in features]}}, config)

    def _fields(self, section: Any, where: str) -> dict[str, tuple[str, Any]]:
        """Each key as written and its value, by the key in lower case. Nulls are left out."""
        if not isinstance(section, dict):
            raise InputError(f"{self.path}: {where} must be an object")
        return {
            str(k).lower(): (str(k), value) for k, value in section.items() if value is not None
        }


def _nested(dotted: str, value: Any) -> dict[str, Any]:
    if dotted == "overSubscription.resource" and isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    *sections, last = dotted.split(".")
    nested = {last: value}
    for section in reversed(sections):
        nested = {section: nested}
    return nested


def _payload(path: Path) -> Any:
    """From a ConfigMap as kubectl prints it, alone or in a list, or from its JSON by itself."""
    text = read_text(path, limit_bytes=LIMIT_BYTES)
    is_json = text.lstrip().startswith("{")
    documents = (
        [parse_json(text, source=str(path))] if is_json else parse_yaml(text, source=str(path))
    )
    objects = [document for document in documents if isinstance(document, dict)]
    for listing in [each["items"] for each in objects if isinstance(each.get("items"), list)]:
        objects += [item for item in listing if isinstance(item, dict)]
    maps = [each["data"] for each in objects if isinstance(each.get("data"), dict)]
    found = [data[DATA_KEY] for data in maps if isinstance(data.get(DATA_KEY), str)]
    if len(found) == 1:
        return parse_json(found[0], source=f"{path}: data.{DATA_KEY}")
    if len(objects) != 1 or "kind" in objects[0]:
        raise InputError(
            f"{path}: expected one ConfigMap with the key {DATA_KEY}, found {len(found)}"
        )
    return objects[0]
