"""The accounts of the node and of offline work, read to the sample and across any gap."""

from collections import defaultdict

from agent.accounts.book import FRESH_S
from agent.accounts.catalogue import ACCOUNTED, ACCOUNTS, Account
from agent.accounts.handover import LONGEST_S
from slackwater.prometheus.client import Prometheus
from slackwater.prometheus.counters import Key, Rise, extend, read_rises, whole
from slackwater.prometheus.promql import Selector
from slackwater.report.tally import Tally

# Waits have many more series, and are shown as shares, which a gap does not change.
EXACT = tuple(each for each in ACCOUNTS if not each.name.startswith(("online_", "service_")))
LOOK_BACK = "10m"


class ExactAccounts:
    """A series that appears during the period has risen from 0, whatever its first sample is.

    That does not hold for those that an old agent shows when the server first scrapes it.
    """

    def __init__(self, server: Prometheus, selector: Selector, start_s: float) -> None:
        self._server, self._selector = server, selector
        self._rises: dict[Account, dict[Key, Rise]] = {}
        for account in EXACT:
            query = f"last_over_time({selector.of(account.metric)}[{LOOK_BACK}])"
            self._rises[account] = whole(server.at(query, start_s))

    def read(self, start_s: float, end_s: float) -> None:
        """The pages of the period, in their order."""
        agents, old_agents = self._rises[ACCOUNTED], set[Key]()
        for account, rises in self._rises.items():
            page = read_rises(self._server, account.metric, self._selector, start_s, end_s)
            new = page.keys() - rises.keys()
            if account is ACCOUNTED:
                old_agents = {key for key in new if page[key].first > FRESH_S + LONGEST_S}
            for key in new:
                agent = frozenset(each for each in key if each[0] not in account.labels)
                if agent not in old_agents and (agent in agents or account is ACCOUNTED):
                    rises[key] = Rise.of([0])
            extend(rises, page)

    def tally(self, account: Account) -> Tally:
        return Tally({key: rise.gained for key, rise in self._rises[account].items()})

    def restarts(self) -> dict[str, int]:
        """By node. A new pod of the agent may be a new series, and then nothing is reset."""
        lives = defaultdict[str, int](int)
        for key, rise in self._rises[ACCOUNTED].items():
            lives[dict(key).get("node", "")] += 1 + rise.resets
        return {node: count - 1 for node, count in sorted(lives.items()) if count > 1}
