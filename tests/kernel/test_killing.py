"""The last resort's SIGKILL, with real processes."""

import ctypes
import errno
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from host import killing, threads

HOLDER = "import time; held = b'x' * (50 << 20); print(flush=True); time.sleep(600)"
AS_NOBODY = """
import os, subprocess, sys
from host import killing
os.setuid(65534)
own = subprocess.Popen(["sleep", "600"], cwd="/")
try:
    killing.kill([int(sys.argv[1]), own.pid], lambda: sys.argv[2] == "True")
except PermissionError:
    print("refused")
print(own.wait())
"""


@pytest.fixture
def start():
    """Its processes share one CPU with the caller. Each says when it is ready."""
    cpus, processes = os.sched_getaffinity(0), []

    def start(*command):
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        processes[-1].stdout.readline()
        return processes[-1]

    os.sched_setaffinity(0, {min(cpus)})
    yield start
    os.sched_setaffinity(0, cpus)
    for process in processes:
        process.kill()
        process.communicate()


def holder(start):
    return start(sys.executable, "-S", "-c", HOLDER)


def test_memory_is_released_before_the_victims_begin_to_exit(start, monkeypatch):
    real, errors = threads.syscall, []
    monkeypatch.setattr(
        threads, "syscall", lambda *words: errors.append(real(*words) and ctypes.get_errno())
    )
    for _ in range(6):
        victims = [holder(start) for _ in range(4)]
        for victim in victims:
            os.sched_setscheduler(victim.pid, os.SCHED_IDLE, os.sched_param(0))
        killing.kill([victim.pid for victim in victims], lambda: False)
        assert [victim.wait() for victim in victims] == [-signal.SIGKILL] * 4
    for thread in threading.enumerate():
        if thread.name == "release":
            thread.join()
    if errno.ENOSYS in errors:
        pytest.skip("this kernel has no process_mrelease")
    assert len(errors) == 24
    assert errors.count(0) >= 20  # A thread can still lose its CPU between the two calls.


def test_a_parent_does_not_see_its_child_die_first(start, monkeypatch):
    monkeypatch.setattr(killing, "MAX_THREADS", 1)
    parent = start("sh", "-c", '"$0" -S -c "$1"; exit 0', sys.executable, HOLDER)
    (child,) = psutil.Process(parent.pid).children()
    killing.kill([parent.pid, child.pid], lambda: time.sleep(0.5))
    assert parent.wait() == -signal.SIGKILL


def test_a_victim_dies_even_if_no_thread_can_be_made(start):
    victim, files = holder(start), psutil.Process().num_fds()
    usual = threading.stack_size(1 << 60)
    try:
        killing.kill([victim.pid], lambda: False)
    finally:
        threading.stack_size(usual)
    assert (victim.wait(), psutil.Process().num_fds()) == (-signal.SIGKILL, files)


@pytest.mark.parametrize(("whole", "said"), [(False, ["refused", "-9"]), (True, ["-9"])])
def test_a_refusal_leaves_no_other_process_stopped(start, whole, said):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("changing user needs root")
    command = [sys.executable, "-c", AS_NOBODY, str(holder(start).pid), str(whole)]
    assert subprocess.check_output(command, text=True, timeout=60).split() == said
