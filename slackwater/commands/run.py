"""Start a command in a cgroup of its own, inside a slice that the agent always manages."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
from argparse import Namespace

from agent.config.load import load
from agent.kernel.node import Node
from agent.observe.sources.units import OFFLINE_SLICE, ONLINE_SLICE
from agent.write import statedir
from basics.errors import InputError, RunError
from cgroupfs.scratch import Scratch

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(args: Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise InputError("no command: use `slackwater run [--offline] -- COMMAND`")
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]}: command not found")
    node = Node(load(args.config).config.agent)
    if not statedir.is_owned(args.state_dir):
        print("slackwater: no agent is running, so nothing manages this command", file=sys.stderr)
    parent = OFFLINE_SLICE if args.offline else ONLINE_SLICE
    name = f"slackwater-run-{os.getpid()}-{secrets.token_hex(2)}"
    if node.tree.layout.is_managed_by_systemd():
        return _under_systemd(command, parent, name)
    return _in_cgroup(command, Scratch(node.tree.layout, f"{parent}/{name}"))


def _under_systemd(command: list[str], parent: str, name: str) -> int:
    """systemd owns the tree there. The properties make it turn the controllers on."""
    properties = ["CPUAccounting=yes", "CPUWeight=100", "MemoryAccounting=yes", "IOAccounting=yes"]
    # The words travel in variables, because later versions of systemd-run expand `$` in arguments.
    words = {f"SLACKWATER_ARG_{number}": word for number, word in enumerate(command)}
    launcher = [sys.executable, "-I", "-S", "-c", _LAUNCH, str(len(command))]
    argv = ["systemd-run", "--quiet", "--scope", "--collect", f"--slice={parent}", f"--unit={name}"]
    argv += [f"--property={setting}" for setting in properties]
    try:
        os.execvpe(argv[0], [*argv, "--", *launcher], os.environ | words)
    except OSError as error:
        raise RunError(f"cannot start systemd-run: {error.strerror}") from error


_LAUNCH = (
    "import os, signal, sys; signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "words = [os.environ.pop(f'SLACKWATER_ARG_{n}') for n in range(int(sys.argv[1]))]; "
    "os.execvp(words[0], words)"
)


def _in_cgroup(command: list[str], scratch: Scratch) -> int:
    try:
        scratch.create()
        child = subprocess.Popen(command, preexec_fn=scratch.join, close_fds=False)
    except (OSError, subprocess.SubprocessError) as error:
        scratch.remove()
        cause = error if isinstance(error, OSError) else "the kernel refused to move it there"
        remedy = "; run as root" if os.geteuid() else ""
        raise RunError(f"cannot run {command[0]} in {scratch.group}: {cause}{remedy}") from error
    for number in _FORWARDED:
        signal.signal(number, lambda number, _: child.send_signal(number))
    signal.signal(signal.SIGQUIT, signal.SIG_IGN)  # The terminal sends it to the child itself.
    while child.returncode is None:
        try:
            child.wait()
        except KeyboardInterrupt:
            if not _in_foreground():
                child.send_signal(signal.SIGINT)
    scratch.remove()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _in_foreground() -> bool:
    """Then Ctrl-C has reached the child already."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False
