"""A node on a fake kernel with a fake API server, and the ways in which it can go wrong."""

import errno
import shutil
import time
from collections import Counter

from agent.actions.api_access import ApiAccess
from agent.write import journal, statedir
from tests.support.busynode import CPU, MEMORY, FakeApi
from tests.support.load import GIB, Load, set_memory
from tests.support.rig import OFFLINE, STATE_DIR, TIERS, Rig, container

FEATURES = (
    *("quotaTurbo", "quotaBurst", "cpuSuppress", "dynMemory", "memoryProtection"),
    *("overSubscription", "resources", "eviction", "cpuevict", "memoryevict"),
)
ASKS = (
    {},
    {"volcano.sh/quota-turbo": "true"},
    {"volcano.sh/enable-quota-burst": "true"},
    {"volcano.sh/colocation-config": '{"memoryQos": {"lowRatio": 50}}'},
    {"volcano.sh/quota-turbo": "perhaps"},
)
MAX_PODS = 6
BACKWARDS = -10_000  # Percent of CPU use. A short step of it undoes a whole window of real use.


class Killed(BaseException):
    pass


class Api(FakeApi):
    """While it is away, a running agent keeps the pods that it knew, and a new one has none."""

    def __init__(self):
        self.served = None
        super().__init__(machine=None)

    def publish(self):
        self.changed()

    def pods(self):
        if not self.error:
            self.served = super().pods()
        return self.served


class World:
    def __init__(self, fs, flavour, chance, monkeypatch):
        self.chance, self.faults, self._features = chance, Counter(), FEATURES
        self.rig = Rig(fs, flavour, self._config(FEATURES))
        self.kernel, self.load = self.rig.kernel, Load(self.rig)
        self.api = self.rig.cluster = Api()
        self.offline, self.specs, self.expected, self.pids = set(), {}, {}, {}
        self.tier_weights, self.scores = set(), {}
        self.refused, self.disk_is_full, self.blind = [], False, False
        self.has_met_every_file = False
        self.journal_has_been_writable = True  # Since the last full pass.
        self._made, self._fuse, self._trap, self._skew_s = 0, None, False, 0
        self._landing = False  # A blocking write is under way, on what would be another thread.
        self.rig.tick = self._tick
        self._hook(monkeypatch)
        self.start()

    def start(self):
        self.api.served, self.has_met_every_file = None, False
        self.rig.start(access=ApiAccess(client=self.api))
        if self.rig.engine.journal.is_lost:
            self._configure(self._features)

    def step(self, seconds):
        """Work runs for a while and the agent makes a pass. False: it was killed."""
        chance = self.chance
        set_memory(0 if self.blind else 16 * GIB, chance.choice([1, 8, 8, 12]) * GIB)
        names = list(self.specs)
        try:
            self.load.run(
                seconds,
                BACKWARDS if self.blind else chance.choice([30, 30, 30, 35, 70, 95]),
                cores={name: chance.random() / 3 for name in names},
                throttled_ms={name: chance.randrange(50) for name in names},
            )
        except Killed:
            self._fuse, self._trap = None, False
            self.start()
            return False
        finally:
            self._fuse, self._trap = None, False
        self.journal_has_been_writable |= seconds >= 5 and not self.disk_is_full
        self.has_met_every_file |= seconds >= 5 and self.is_well()
        return True

    def is_well(self):
        return not (self.refused or self.disk_is_full or self.api.error)

    def heal(self):
        for group, file in self.refused:
            if group in self.rig.groups.values():
                self.kernel.allow(group, file)
        self.refused, self.disk_is_full, self.blind = [], False, False
        self.api.error, self.api.refusals = None, {}

    def pods(self):
        return list(self.api.manifests)

    # The faults. One that finds nothing to act on returns False.

    def pod_starts(self):
        if len(self.pods()) >= MAX_PODS or self.api.error:
            return False
        chance, self._made = self.chance, self._made + 1
        name, kind = f"pod-{self._made}", chance.choice(["online", "online", "offline", "batch"])
        limits = {"cpu": f"{chance.randrange(1, 9)}00m"}
        if kind == "batch":
            limits = {CPU: "200", MEMORY: "64Mi"}
        group = self.rig.add_pod(
            name,
            namespace=chance.choice(["default", "default", "kube-system"]),
            qos="BestEffort" if kind == "batch" else chance.choice(["Guaranteed", "Burstable"]),
            annotations=chance.choice(ASKS) | (OFFLINE if kind == "offline" else {}),
            containers=[
                container(limits=limits, requests={} if kind == "batch" else {"memory": "1Gi"})
            ],
        )
        self.kernel.set(group, "memory.current" if self.rig.v2 else "memory.usage_in_bytes", GIB)
        qos = self.api.manifests[name]["status"]["qosClass"]
        score = self.scores[name] = {"Guaranteed": -997, "Burstable": 938, "BestEffort": 1000}[qos]
        self.pids[name] = self.kernel.spawn(self.rig.groups[f"{name}/main"], oom_score_adj=score)
        self.offline |= set() if kind == "online" else {name}
        self.specs |= {each: self.rig.quota(each) for each in (name, f"{name}/main")}
        files = self.kernel.snapshot()
        own = (group, f"/proc/{self.pids[name]}/")
        self.expected[name] = {path: files[path] for path in files if any(o in path for o in own)}
        self._note_tiers()
        return True

    def pod_ends(self, name=None):
        if not self.pods():
            return False
        name = name or self.chance.choice(self.pods())
        self.refused = [item for item in self.refused if self.rig.groups[name] not in item[0]]
        self.rig.remove_pod(name)
        for each in (name, f"{name}/main"):
            del self.specs[each], self.rig.groups[each]
        del self.expected[name], self.pids[name]
        self.offline.discard(name)
        self._note_tiers()
        return True

    def cgroup_vanishes_mid_write(self):
        self._trap = True
        return False  # Counted if a write springs the trap.

    def sigkill(self):
        self._fuse = self.chance.randrange(4)
        return False  # Likewise.

    def writes_refused(self):
        if not self.specs:
            return False
        group = self.rig.groups[self.chance.choice(list(self.specs))]
        v2, v1 = ("cpu.max", "memory.max"), ("cpu.cfs_quota_us", "memory.limit_in_bytes")
        file = self.chance.choice(["cpu.idle", *(v2 if self.rig.v2 else v1)])
        self.kernel.refuse(group, file, self.chance.choice([errno.EBUSY, errno.EROFS, errno.EIO]))
        self.refused.append((group, file))
        return True

    def outside_reset(self):
        """As `systemctl daemon-reload` and the kubelet's refresh do."""
        for name in self.offline:
            if self.rig.read(name, "cpu.idle") == "1":
                self.kernel.write(self.rig.groups[name], "cpu.idle", 0)
        self.rig.refresh_tiers()
        self._note_tiers()
        return True

    def outside_resize(self):
        # A resize that no agent saw can fall inside a journalled range: see docs/architecture.md.
        limited = [name for name in self.pods() if self.specs[name] and self.specs[name] < 300_000]
        if self.api.error or not (limited and self.has_met_every_file):
            return False
        name = self.chance.choice(limited)
        quota_us = self.specs[name] * 5 // 2 // 100 * 100 + 100
        resources = self.api.manifests[name]["spec"]["containers"][0]["resources"]
        resources["requests"].setdefault("cpu", resources["limits"]["cpu"])
        resources["limits"]["cpu"] = f"{quota_us // 100}m"
        self.api.publish()
        for each in (name, f"{name}/main"):
            self.rig.set_quota(self.rig.groups[each], quota_us)
            self.specs[each] = quota_us
            file = "cpu.max" if self.rig.v2 else "cpu.cfs_quota_us"
            self.expected[name][self.kernel.path(self.rig.groups[each], file)] = self.rig.read(
                each, file
            )
        return True

    def api_outage(self):
        self.api.error, self.api.refusals = "the API server is away", {"/": 503}
        return True

    def state_disk_full(self):
        self.disk_is_full, self.journal_has_been_writable = True, False
        return True

    def state_removed(self):
        shutil.rmtree(STATE_DIR, ignore_errors=True)
        return self._after_loss()

    def journal_damaged(self):
        STATE_DIR.mkdir(exist_ok=True)
        (STATE_DIR / journal.FILE).write_text(self.chance.choice(["", '{"version": 1, "bo', "[]"]))
        return self._after_loss()

    def _after_loss(self):
        """Half of the time the agent is killed before it can mend that."""
        if self.chance.random() < 0.5:
            self.start()
        return True

    def readings_fail(self):
        self.blind = True
        return True

    def clock_jump(self):
        self._skew_s = self.chance.choice([-1, 1]) * self.chance.randrange(86400 * 400)
        self.rig.now_s += self.chance.choice([0, 3600])  # The steady clock only goes forward.
        return True

    def reload(self):
        self._configure(self.chance.sample(FEATURES, self.chance.randrange(4, 11)))
        return True

    def _configure(self, features):
        """Without `resources`, an agent that rebuilds takes batch limits for another agent's."""
        self._features = {*features, "resources"} if self.rig.engine.journal.is_lost else features
        self.rig.reload(self._config(sorted(self._features)))

    @staticmethod
    def _config(features):
        return {"agent": {"enabledFeatures": ["preemption", *features]}}

    def _tick(self, seconds):
        """Each blocking write takes any number of passes, while the world moves on."""
        writes = self.rig.blocking_writes
        self._landing = True
        writes.land([each[0] for each in writes.pending if self.chance.random() < 0.4])
        self._landing = False
        self.rig.run_pass(seconds)

    def _note_tiers(self):
        file = "cpu.weight" if self.rig.v2 else "cpu.shares"
        self.tier_weights |= {(tier, file, self.rig.read(tier, file)) for tier in TIERS.values()}

    def _hook(self, monkeypatch):
        write, save, now = self.kernel.handle_write, statedir.replace, time.time

        def burn():
            if self._fuse is not None and not self._landing:
                self._fuse -= 1
                if self._fuse < 0:
                    self.faults["sigkill"] += 1
                    raise Killed

        def handle_write(file, text):
            burn()
            owners = [name for name in self.pods() if self.rig.groups[name] in file.location]
            if self._trap and owners and not self._landing:
                self._trap = False
                self.faults["cgroup_vanishes_mid_write"] += 1
                self.pod_ends(owners[0])
                raise OSError(errno.ENODEV, "No such device")
            write(file, text)

        def replace(path, data):
            burn()
            if self.disk_is_full:
                raise OSError(errno.ENOSPC, "No space left on device")
            save(path, data)

        monkeypatch.setattr(self.kernel, "handle_write", handle_write)
        monkeypatch.setattr(statedir, "replace", replace)
        monkeypatch.setattr(time, "time", lambda: now() + self._skew_s)
        self._note_tiers()
