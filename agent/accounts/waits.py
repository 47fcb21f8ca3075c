"""Online work's waits, by namespace, and by service where they are worth a name."""

from collections.abc import Iterable

from agent.accounts import catalogue
from agent.accounts.book import Book
from agent.accounts.tabs import Tab
from policies.api.view import Harm
from policies.api.workload import Workload

SPELL_PERCENT = 1


def has_spell(harm: Harm) -> bool:
    return any(w.percent >= SPELL_PERCENT for each in harm.waits.values() for w in each.values())


def book_waits(
    book: Book,
    online: Iterable[Workload],
    harm: Harm,
    span_s: float,
    *,
    beside: Tab | None,
    alone: bool,
) -> None:
    job = (beside.namespace, beside.owner) if beside else ("", "")
    measured = [(each, harm.waits[each.cgroup]) for each in online if harm.waits.get(each.cgroup)]
    # The worst first, so that they get the names if there are too few.
    measured.sort(key=lambda item: -max(wait.percent for wait in item[1].values()))
    for workload, waits in measured:
        service = (workload.namespace, workload.owner_name)
        book.add(catalogue.ONLINE, (workload.namespace,), span_s)
        if alone and "cpu" in waits:
            book.add(catalogue.ALONE, (), span_s)
            book.add(catalogue.WAITED_ALONE, (), span_s * waits["cpu"].percent / 100)
        for resource, wait in waits.items():
            waited_s = span_s * wait.percent / 100
            book.add(catalogue.WAITED, (workload.namespace, resource), waited_s)
            if wait.percent >= SPELL_PERCENT:
                book.add(catalogue.SPELLS, (*service, resource), span_s)
                book.add(catalogue.SPELL_WAITED, (*service, resource), waited_s)
                book.add(catalogue.WAITED_BESIDE, (*service, *job), waited_s)
