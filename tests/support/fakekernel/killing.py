"""Stands in for SIGKILL, which would reach the real machine's processes. None is root's here."""

from errno import EPERM

from host import killing
from tests.support.fakekernel.parsing import require


def install(kernel):
    def kill(pids, kill_cgroups):
        require(kill_cgroups() or "KILL" in kernel.capabilities, EPERM)
        for pid in kernel.processes.keys() & pids:
            kernel.exit(pid)
        kernel.released += pids

    kernel.released = []
    killing.kill = kill
