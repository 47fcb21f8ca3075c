"""Offline pods send what online traffic leaves free, between a low and a high rate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cgroupfs.knobs import Target
from policies.api.policy import Decision, Policy, Problem, Support, Want
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.network import knobs as net
from policies.network.rates import (
    LINK_RATE,
    MEBIBYTE,
    Rates,
    borrowable,
    demand,
    parse_link_rate,
    rates_of,
)
from policies.network.settings import MAX_RATE_MB, Net, NetSection

EGRESS_BANDWIDTH = "kubernetes.io/egress-bandwidth"
SKIPPED = "NetworkQoSSkipped"
INTERVAL_S = 0.2
NATIVE_INTERVAL_S = 60.0  # The kernel runs that loop.
PEAK_SAMPLES = 5  # The link is not lent out in a pause between two bursts.
LEAST_RATE = 16_000  # HTB refuses 0, which a percentage of a slow link rounds to.


@dataclass(frozen=True)
class Coverage:
    """Which veths are shaped, kept between steps with what it was worked out from."""

    workloads: tuple[Workload, ...] = ()
    addresses: str = ""
    veths: Mapping[str, Sequence[net.Veth]] = field(default_factory=dict)
    listed: bool = True
    """False: `veths` is the last listing that worked."""
    wants: tuple[Want, ...] = ()
    problems: tuple[Problem, ...] = ()


class State(NamedTuple):
    sample: tuple[float, str, int, int] | None = None
    """The time, the uplink, and what it and the shaper had sent."""
    online: tuple[int, ...] = ()
    """Its latest rates."""
    annotated_megabits: int | None = None
    """The last link rate that made sense."""
    coverage: Coverage = Coverage()
    rates: Rates | None = None


class NetPriority(Policy[NetSection, State]):
    interval_s = INTERVAL_S

    def __init__(self, settings: NetSection) -> None:
        super().__init__(settings)
        self._net = settings.net or Net()

    def probe(self, view: NodeView) -> Support:
        native = _is_native(view)
        self.interval_s = NATIVE_INTERVAL_S if native else INTERVAL_S
        if not native and not view.readings.measure(net.MAY_ADMINISTER):
            return Support(
                "unavailable",
                "no /proc/qos (openEuler's oncn-bwm), and traffic control needs CAP_NET_ADMIN",
                "run in the host's network namespace with CAP_NET_ADMIN (chart: network=true)",
            )
        # What is in force stays so while a route or an annotation is amiss: `decide` reports it.
        if (lack := self._lack(view, None)) and not _in_force(view) and not _annotation(view):
            return Support("unavailable", *lack)
        if native:
            return Support("native", "/proc/qos holds offline traffic between its two rates")
        return Support(
            "fallback",
            "no /proc/qos: traffic control shapes what offline pods send through their veths",
        )

    def step(self, view: NodeView, state: State | None) -> State:
        old = state or State()
        megabits = _annotated_megabits(view, old)
        if not view.offline or _is_native(view):
            return State(annotated_megabits=megabits)
        coverage, uplink = _cover(view, old.coverage), self._uplink(view)
        sent = view.readings.measure(net.SENT, uplink.name) if uplink else None
        if uplink is None or sent is None or sent.uplink is None or sent.shaper is None:
            return State(None, (), megabits, coverage)
        sample = (view.now_s, uplink.name, sent.uplink, sent.shaper)
        rates = rates_of(self._net, megabits or uplink.megabits)
        then_s, name, all_before, offline_before = old.sample or sample
        everything, offline = sent.uplink - all_before, sent.shaper - offline_before
        if name != uplink.name or min(everything, offline) < 0 or view.now_s <= then_s:
            return State(sample, (), megabits, coverage, rates)
        took_s = view.now_s - then_s
        online = int(max(everything - offline, 0) / took_s)
        online = demand(rates, online, int(everything / took_s), max(old.online, default=online))
        return State(sample, (*old.online, online)[-PEAK_SAMPLES:], megabits, coverage, rates)

    def is_news(self, before: State | None, after: State | None) -> bool:
        """When a want may differ, and each second for the figures and to check the shaper."""
        if not (before and before.sample and after and after.sample and after.rates):
            return True
        return (
            int(before.sample[0]) != int(after.sample[0])
            or before.coverage is not after.coverage
            or before.rates != after.rates
            or _lent(after.rates, before)[1] != _lent(after.rates, after)[1]
        )

    def decide(self, view: NodeView, state: State | None) -> Decision:
        state = state or State()
        rates, problems = self._rates(view, state), []
        if (text := _annotation(view)) and parse_link_rate(text) is None:
            message = f"the node's {LINK_RATE} must be whole Mbit/s above 0, not {text[:40]!r}"
            problems.append(Problem(message))
            if _is_native(view) and _in_force(view) and not self._net.mebibytes:
                rates = None  # What the kernel has is fresher than the last step's state.
        if lack := self._lack(view, state):
            problems.append(Problem("; ".join(lack)))
        problems += [
            Problem(f"its traffic is left to the CNI, as it has {EGRESS_BANDWIDTH}", pod, SKIPPED)
            for pod in view.offline
            if EGRESS_BANDWIDTH in pod.annotations
        ]
        decision = _native(view, rates) if _is_native(view) else _shaped(view, rates, state)
        return replace(decision, problems=[*problems, *decision.problems])

    def _uplink(self, view: NodeView) -> net.Uplink | None:
        return view.readings.measure(net.UPLINK, self._net.interface or "")

    def _rates(self, view: NodeView, state: State | None) -> Rates | None:
        megabits, uplink = _annotated_megabits(view, state), self._uplink(view)
        return rates_of(self._net, megabits or (uplink.megabits if uplink else None))

    def _lack(self, view: NodeView, state: State | None) -> tuple[str, str] | None:
        """What is missing, and the remedy."""
        if self._uplink(view) is None and not _is_native(view):
            if self._net.interface:
                return f"no interface {self._net.interface}", "correct preemption.net.interface"
            return "the node has no default route", "name the link in preemption.net.interface"
        if self._rates(view, state) is None:
            return (
                "the rates are percentages, and the link does not tell its speed",
                f"annotate the node with {LINK_RATE} (Mbit/s), or give preemption.net in MiB/s",
            )
        return None


def _is_native(view: NodeView) -> bool:
    return view.readings.supports(net.NODE_HOOK) and view.readings.supports(net.CLASS_ID)


def _in_force(view: NodeView) -> bool:
    if _is_native(view):
        target = Target(net.BANDWIDTH)
        return view.readings.value(target) != view.readings.original(target)
    sent = view.readings.measure(net.SENT)
    return sent is not None and sent.shaper is not None


def _annotation(view: NodeView) -> str:
    return view.node.annotations.get(LINK_RATE, "") if view.node else ""


def _annotated_megabits(view: NodeView, state: State | None) -> int | None:
    if view.node and not _annotation(view):
        return None
    return parse_link_rate(_annotation(view)) or (state.annotated_megabits if state else None)


def _ours_to_shape(view: NodeView) -> list[Workload]:
    return [each for each in view.offline if EGRESS_BANDWIDTH not in each.annotations]


def _native(view: NodeView, rates: Rates | None) -> Decision:
    offline = _ours_to_shape(view)
    if rates is None and not _in_force(view):
        return Decision(summary="the rates are unknown")
    wants = [Want(Target(net.NODE_HOOK), 1, "the node's traffic is counted")]
    if rates is None:
        texts = [view.readings.value(Target(knob)) for knob in (net.WATERLINE, net.BANDWIDTH)]
    else:
        # The module's own bounds.
        low = min(max(rates.low // MEBIBYTE, 1), MAX_RATE_MB - 1)
        high = min(max(rates.high // MEBIBYTE, low + 1), MAX_RATE_MB)
        waterline = min(max(rates.waterline // MEBIBYTE, 20), MAX_RATE_MB)
        texts = [f"{waterline}mb", f"{low}mb,{high}mb"]
    for knob, text in zip((net.WATERLINE, net.BANDWIDTH), texts, strict=True):
        if text is not None:
            wants.append(Want(Target(knob), text, "the rates for offline traffic"))
    for pod in view.workloads:
        if not pod.host_network and EGRESS_BANDWIDTH not in pod.annotations:
            wants.append(Want(Target(net.POD_HOOK, pod.cgroup), 1, "its traffic is counted", pod))
    wants += [
        Want(Target(net.CLASS_ID, each.cgroup), net.OFFLINE_CLASS, _why(each), each)
        for each in offline
    ]
    return Decision(wants, summary=f"{len(offline)} offline workloads yield the link")


def _shaped(view: NodeView, rates: Rates | None, state: State) -> Decision:
    coverage = _cover(view, state.coverage)
    wants, problems = list(coverage.wants), coverage.problems
    if not wants:
        return Decision((), problems, "no offline pod to shape")
    key = net.tc_key(net.SHAPER, view.readings.measure(net.NAMESPACE) or "")
    if rates is None:
        held = view.readings.value(Target(net.LOW_RATE, key=key))
        if not isinstance(held, int) or not held:
            return Decision((), problems, "the rates are unknown")
        rates = Rates(0, held, held, None)
    rates, borrowed = _lent(rates, state)
    online = max(state.online, default=None)
    summary = f"{len(wants)} offline veths may send {(rates.low + borrowed) / MEBIBYTE:.1f} MiB/s"
    figures = {"offline_limit_bytes_per_s": rates.low + borrowed}
    if online is not None:
        figures["online_bytes_per_s"] = online
    wants += [
        Want(Target(net.LOW_RATE, key=key), rates.low, "what offline pods may always send"),
        Want(
            Target(net.BORROWED, key=key),
            borrowed,
            "what online traffic leaves free",
            span=(0, rates.high - rates.low),
            transient=True,
        ),
    ]
    return Decision(wants, problems, summary, figures)


def _lent(rates: Rates, state: State) -> tuple[Rates, int]:
    """The rates as HTB takes them, and what may be borrowed above the low one."""
    if min(rates.low, rates.high) < LEAST_RATE:
        rates = rates._replace(low=max(rates.low, LEAST_RATE), high=max(rates.high, LEAST_RATE))
    return rates, borrowable(rates, max(state.online, default=None))


def _cover(view: NodeView, old: Coverage) -> Coverage:
    addresses = old.addresses
    if view.workloads is not old.workloads:
        pods = (pod for pod in view.offline if not pod.host_network)
        addresses = " ".join(address for pod in pods for address in pod.addresses)
    found = view.readings.measure(net.VETHS, addresses) if addresses else {}
    veths, listed = old.veths if found is None else found, found is not None
    if (view.workloads, veths, listed) == (old.workloads, old.veths, old.listed):
        return old if view.workloads is old.workloads else replace(old, workloads=view.workloads)
    verdicts = list(_attach(view, veths, listed))
    wants = tuple(each for each in verdicts if isinstance(each, Want))
    problems = tuple(each for each in verdicts if isinstance(each, Problem))
    return Coverage(view.workloads, addresses, veths, listed, wants, problems)


def _attach(
    view: NodeView, known: Mapping[str, Sequence[net.Veth]], listed: bool
) -> Iterator[Want | Problem]:
    namespace = view.readings.measure(net.NAMESPACE) or ""
    if not listed:
        yield Problem("cannot list the pods' veths; that takes Linux 4.20 or later")
    # A pod's status keeps its address for a while after another pod has been given it.
    taken = {address for pod in view.online for address in pod.addresses}
    for pod in _ours_to_shape(view):
        veths = {veth for address in pod.addresses for veth in known.get(address, ())}
        why_not = None
        if pod.host_network:
            why_not = "it shares the node's network namespace"
        elif not taken.isdisjoint(pod.addresses):
            why_not = "an online pod has the same address"
        elif pod.addresses and not veths and listed and not pod.terminating:
            why_not = f"no veth leads to {pod.addresses[0]} (macvlan, ipvlan or SR-IOV?)"
        for name, foreign_qdisc in () if why_not else veths:
            if foreign_qdisc:
                why_not = f"{name} has someone else's {foreign_qdisc} qdisc"
            else:
                yield Want(Target(net.SHAPED, key=net.tc_key(name, namespace)), 1, _why(pod), pod)
        if why_not:
            yield Problem(f"its traffic is not shaped: {why_not}", pod, SKIPPED)


def _why(workload: Workload) -> str:
    return f"offline ({workload.class_reason}): yields the link"
