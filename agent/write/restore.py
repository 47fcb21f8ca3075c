"""Undo everything that a journal records."""

from dataclasses import dataclass
from pathlib import Path

from agent.kernel.node import Node
from agent.observe.readings import PassReadings
from agent.write import statedir
from agent.write.journal import Journal
from agent.write.writer import Change, Writer


@dataclass(frozen=True)
class Outcome:
    restored: list[Change]
    permanent: list[str]
    """What the kernel cannot undo."""
    failures: list[str]


def restore(node: Node, state_dir: Path) -> Outcome:
    with statedir.own(state_dir):
        journal = Journal(state_dir, node)
        writer = Writer(node, journal)
        restored = writer.reconcile(list(journal.entries), {}, PassReadings(node, journal.entries))
        restored += writer.collect(wait=True)
    faults = writer.faults.values()
    failures = [fault.message for fault in faults if not fault.permanent]
    failures += [text for text in (journal.damage, writer.journal_error) if text]
    failures += [
        f"{entry['knob']} of {entry['place'] or 'the node'} was set by a later slackwater"
        for entry in journal.unknown
    ]
    return Outcome(restored, [fault.message for fault in faults if fault.permanent], failures)
