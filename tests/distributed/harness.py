"""Starting jobs, on loopback only, and seeing that they leave nothing behind."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
LAUNCH = [sys.executable, "-m", "rushlight", "launch"]
MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
PATIENCE = 240
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


def has_namespaces():
    probe = [*ISOLATED, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    return bool(shutil.which("unshare")) and subprocess.run(probe, capture_output=True).returncode == 0


def environment(**more):
    loopback = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    # Without cached bytecode, compiling the library would be most of what a job costs.
    unwanted = ("_NUM_THREADS", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    inherited = {name: text for name, text in os.environ.items() if not name.endswith(unwanted)}
    return inherited | loopback | {name: str(value) for name, value in more.items()}


@contextmanager
def started(*command, cwd=None, **variables):
    """A process whose output and errors come on one pipe."""
    process = subprocess.Popen(
        list(map(str, command)),
        env=environment(**variables),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process, status=0):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == status, output
    return output


def run(*command, status=0, **options):
    with started(*command, **options) as process:
        return output_of(process, status)


def launch(ranks, *arguments, **options):
    return run(*LAUNCH, "--nproc-per-node", ranks, *arguments, **options)


def assert_every_check_passes(script, ranks, *arguments, **variables):
    output = launch(ranks, HERE / script, *arguments, **variables)
    checks = re.findall(r"^def (check_\w+)", (HERE / script).read_text(), re.MULTILINE)
    assert checks and all(output.count(f"{check} passed") == ranks for check in checks), output


@contextmanager
def reserved_port():
    """Bound and not listening, so that nobody else is handed it, and a job can still take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE / 4
    while not (answer := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return answer
