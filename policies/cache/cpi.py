"""cpi: cap the offline workload that slows an online one down."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from cgroupfs.knobs import CPU_QUOTA_US, Target
from cgroupfs.spelling import UNLIMITED
from policies.api.classify import quote
from policies.api.policy import Decision, Policy, Problem, Support, Want
from policies.api.quotas import groups_to_cap, quota_for
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.cache.cpi_statistics import SETTLED_SAMPLES, Baseline, Sample, culprits
from policies.readings.metering import Meter, read_meter
from policies.readings.perf import CYCLES, count, obstacle
from policies.readings.usage import CPU_USED_US

ANNOTATION = "volcano.sh/cpi"
ONLINE, OFFLINE = "online", "offline"

SAMPLE_FOR_S, SAMPLE_EVERY_S = 10, 60
JUDGE_EVERY_S, EVIDENCE_S = 300, 600
LEARN_EVERY_S = 1800
CAP_MILLICORES = 100


@dataclass(frozen=True)
class Record:
    role: str
    samples: tuple[Sample, ...] = ()
    baseline: Baseline = field(default_factory=Baseline)
    capped_because: str | None = None
    """Stands until the next verdict."""
    fault: str | None = None


@dataclass(frozen=True)
class State:
    sample_at_s: float
    judge_at_s: float
    learn_at_s: float
    records: Mapping[str, Record] = field(default_factory=dict)
    """By cgroup."""
    open_round: Meter | None = None
    """CPU use when the round began."""
    victims: int = 0


class Cpi(Policy[None, State]):
    interval_s = SAMPLE_FOR_S

    def probe(self, view: NodeView) -> Support:
        if missing := obstacle(view, CYCLES):
            return Support("unavailable", *missing)
        if not view.supports(CPU_QUOTA_US):
            remedy = "enable the cpu controller, on a kernel with CONFIG_CFS_BANDWIDTH"
            return Support("unavailable", "no cgroup has a CPU quota to lower", remedy)
        return Support("native", "the CPU counts each cgroup's cycles and instructions")

    def step(self, view: NodeView, state: State | None) -> State:
        now_s = view.now_s
        state = state or State(now_s, now_s + JUDGE_EVERY_S, now_s + LEARN_EVERY_S)
        state = replace(state, records=dict(_enrol(view, state.records)))
        soon_s = now_s + SAMPLE_FOR_S / 2  # Steps come a little early or late.
        if state.open_round is not None:
            state = _close_round(view, state, state.open_round)
        elif soon_s >= state.sample_at_s:
            state = _open_round(view, state)
        if soon_s >= state.judge_at_s:
            state = _judge(view, state)
        if soon_s >= state.learn_at_s:
            state = _learn(now_s, state)
        return state

    def decide(self, view: NodeView, state: State | None) -> Decision:
        records = dict(_enrol(view, state.records if state else {}))
        wants: list[Want] = []
        problems = []
        for workload in view.workloads:
            record = records.get(workload.cgroup)
            if _annotated(workload) not in ("", ONLINE, OFFLINE):
                text = quote(workload.annotations[ANNOTATION])
                outcome = f"it stays {record.role}" if record else "it takes no part"
                message = f"annotation {ANNOTATION}={text} is neither online nor offline; {outcome}"
                problems.append(Problem(message, workload, "BadAnnotation"))
            if record and record.fault:
                message = f"cycles cannot be counted: {record.fault}"
                problems.append(Problem(message, workload, "NotMeasured"))
            if record and record.capped_because:
                wants += _cap(view, workload, record.capped_because)
        watched = [record for record in records.values() if record.role == ONLINE]
        settled = sum(record.baseline.count > SETTLED_SAMPLES for record in watched)
        capped = sum(record.capped_because is not None for record in records.values())
        victims = state.victims if state else 0
        summary = (
            f"{settled} of {len(watched)} online workloads have a baseline, {victims} run slow; "
            f"{capped} of {len(records) - len(watched)} offline workloads are capped"
        )
        figures = {"baselines": settled, "victims": victims, "capped_workloads": capped}
        return Decision(wants, problems, summary, figures)


def _annotated(workload: Workload) -> str:
    return workload.annotations.get(ANNOTATION, "").strip().lower()


def _enrol(view: NodeView, old: Mapping[str, Record]) -> Iterator[tuple[str, Record]]:
    """A broken annotation changes nothing; a new role starts afresh."""
    for workload in view.workloads:
        role, record = _annotated(workload), old.get(workload.cgroup)
        if role in (ONLINE, OFFLINE) and (record is None or record.role != role):
            yield workload.cgroup, Record(role)
        elif role and record:
            yield workload.cgroup, record


def _watched(state: State) -> list[str]:
    return [cgroup for cgroup, record in state.records.items() if record.role == ONLINE]


def _open_round(view: NodeView, state: State) -> State:
    count(view, CYCLES, _watched(state))
    opened = read_meter(view, CPU_USED_US, state.records, None)
    return replace(state, open_round=opened, sample_at_s=view.now_s + SAMPLE_EVERY_S)


def _close_round(view: NodeView, state: State, opened: Meter) -> State:
    window = count(view, CYCLES, (group for group in _watched(state) if group in opened.counts))
    count(view, CYCLES, ())  # Open counters slow every context switch of the cgroup.
    records, rates = {}, read_meter(view, CPU_USED_US, state.records, opened).rates
    for cgroup, record in state.records.items():
        cores, cpi = rates[cgroup] / 1e6 if cgroup in rates else None, None
        for cycles, instructions in window.ratios.get(cgroup, ()):
            cpi = cycles / instructions if instructions else None
        taken = (cpi if record.role == ONLINE else cores) is not None
        samples = (*record.samples, Sample(view.now_s, cores, cpi)) if taken else record.samples
        records[cgroup] = replace(record, samples=samples, fault=window.faults.get(cgroup))
    return replace(state, records=records, open_round=None)


def _since(record: Record, time_s: float) -> tuple[Sample, ...]:
    return tuple(sample for sample in record.samples if sample.at_s > time_s)


def _judge(view: NodeView, state: State) -> State:
    now_s, names = view.now_s, {workload.cgroup: workload.key for workload in view.workloads}
    suspects, victims = {}, {}
    for cgroup, record in state.records.items():
        evidence = _since(record, now_s - EVIDENCE_S)
        if record.role == OFFLINE:
            suspects[cgroup] = evidence
        elif record.baseline.is_victim(_since(record, now_s - JUDGE_EVERY_S)):
            victims[names[cgroup]] = (evidence, record.baseline.threshold)
    reasons = {}
    for cgroup, (victim, score) in culprits(suspects, victims).items():
        why = "uses the most CPU" if score is None else f"runs when it does (score {score:.2f})"
        reasons[cgroup] = (
            f"{victim} takes over {victims[victim][1]:.2f} cycles an instruction, and this {why}"
        )
    records = {g: replace(r, capped_because=reasons.get(g)) for g, r in state.records.items()}
    return replace(state, records=records, victims=len(victims), judge_at_s=now_s + JUDGE_EVERY_S)


def _learn(now_s: float, state: State) -> State:
    records = {}
    for cgroup, record in state.records.items():
        kept = _since(record, now_s - EVIDENCE_S)
        baseline = record.baseline.learn(record.samples[: len(record.samples) - len(kept)])
        records[cgroup] = replace(record, samples=kept, baseline=baseline)
    return replace(state, records=records, learn_at_s=now_s + LEARN_EVERY_S)


def _cap(view: NodeView, workload: Workload, reason: str) -> Iterator[Want]:
    """Transient, since only a live agent ends the cap."""
    v1 = view.cgroup_versions.get("cpu") != 2
    if v1 and workload.kind == "pod" and _is_within_cap(view, workload.cgroup):
        return  # v1 would refuse a container's quota above its pod's.
    for top in groups_to_cap(view, workload):
        for cgroup in workload.within(top) if v1 else (top,):
            target, cap_us = Target(CPU_QUOTA_US, cgroup), quota_for(view, cgroup, CAP_MILLICORES)
            original = view.readings.original(target)
            # On v1 a nested quota has to come down before its parent's can.
            if cap_us and isinstance(original, int) and (cgroup == top or original != UNLIMITED):
                yield Want(target, min(cap_us, original), reason, workload, transient=True)


def _is_within_cap(view: NodeView, cgroup: str) -> bool:
    quota_us = view.readings.value(Target(CPU_QUOTA_US, cgroup))
    return isinstance(quota_us, int) and quota_us <= (quota_for(view, cgroup, CAP_MILLICORES) or 0)
