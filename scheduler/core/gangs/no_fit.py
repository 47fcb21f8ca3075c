"""Why a gang fits nowhere."""

from scheduler.core.gangs.capacity import Option
from scheduler.core.gangs.placer import GangFit
from scheduler.core.model.objects import Cause


def why_not(fit: GangFit) -> Cause:
    gang, group, closeness = fit.gang, fit.group, fit.gang.network_topology
    hard = bool(closeness and closeness.hard)
    more = " more" if fit.room.state.counted else ""
    needs = f"gang {gang.key} needs {group.minimum}{more} pods placed together"
    needs += f" in one HyperNode ({closeness})" if hard else ""
    if not fit.room.domains:
        message = f"{needs}, and none holds all the nodes that its other pods are on"
        return Cause("NetworkTopology", message, "allow a higher tier, or restart its pods")
    remedy = "add nodes, or lower its minimum" + (", or allow a higher tier" if hard else "")
    if not any(option.possible for option in fit.room.when_drained):
        best = max(fit.room.when_drained, key=lambda option: option.pods)
        message = f"{needs}; even without our other pods, {_has(fit, best)}"
        return Cause("GangTooLarge", message, remedy)
    best = max(fit.room.as_it_is, key=lambda option: (option.possible, option.pods))
    if not best.possible and best.pods >= group.minimum and fit.room.beyond:
        return Cause("MinResources", f"{needs}; {_has(fit, best)}", remedy)
    fitted, cause = fit.first_miss(best.domain)
    message = f"{needs}; {_has(fit, best._replace(pods=fitted))}"
    if hard:
        return Cause("NetworkTopology", message, f"free room in {best.domain.name}, {remedy}")
    if cause is None:
        return Cause("Resources", message, remedy)
    return cause._replace(message=f"{message}; for the next, {cause.message}")


def _has(fit: GangFit, option: Option) -> str:
    where = f"the roomiest, {option.domain.name}," if option.domain.name else "the cluster"
    if not fit.gang.network_topology or not fit.gang.network_topology.hard:
        where = "the cluster"
    if option.pods < fit.group.minimum:
        return f"{where} has room for {option.pods}"
    return f"{where} has no room for {'its minResources' if fit.room.beyond else 'all its tasks'}"
