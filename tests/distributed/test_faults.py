"""Ranks that fail, vanish or never come, and callers that do not belong."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, closing

import pytest

import rushlight.distributed as dist
from processes import is_running
from rushlight.cli import main
from rushlight.distributed._meeting import Meeting
from rushlight.distributed._pmi import process_mapping
from tests.distributed.harness import (
    LAUNCH,
    MPIEXEC,
    eventually,
    launch,
    output_of,
    reserved_port,
    run,
    started,
)

# A rank that needs no Python: it starts a child, notes both numbers, and does what its arguments say.
SHELL_RANK = """
sleep 1000 &
echo "$$ $!" > "pids-$RANK.new" && mv "pids-$RANK.new" "pids-$RANK"
for rank in $(seq 0 $((WORLD_SIZE - 1))); do until [ -e "pids-$rank" ]; do sleep 0.02; done; done
eval "$1"
wait
"""


def shell_job(action):
    return ["--no-python", "sh", "-c", SHELL_RANK, "-", action]


def assert_none_is_left(folder, ranks):
    pids = [pid for rank in range(ranks) for pid in (folder / f"pids-{rank}").read_text().split()]
    assert len(pids) == 2 * ranks and eventually(lambda: not any(map(is_running, pids)))


def test_a_failing_rank_is_named_and_the_others_are_killed_even_if_they_resist(tmp_path):
    action = 'trap "" TERM; if [ $RANK = 1 ]; then sleep 0.3; seq 100; echo no more data; exit 7; fi; sleep 1000'
    output = launch(3, "--log-dir=logs/today", "--shutdown-timeout=1", *shell_job(action), cwd=tmp_path, status=7)
    assert "rank 1 (process" in output and "exited with status 7" in output and "logs/today/1.log" in output
    assert "    100\n    no more data" in output and "    50\n" not in output
    assert (tmp_path / "logs/today/1.log").read_text().startswith("1\n2\n")
    assert_none_is_left(tmp_path, 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_launcher(number, tmp_path):
    with started(*LAUNCH, "--nproc_per_node=2", "--max_restarts=3", *shell_job("echo ready"), cwd=tmp_path) as launcher:
        assert [launcher.stdout.readline(), launcher.stdout.readline()] == ["ready\n"] * 2
        launcher.send_signal(number)
        output = output_of(launcher, -number if number == signal.SIGKILL else 128 + number)
    assert output == ("" if number == signal.SIGKILL else f"rushlight launch: stopped by {number.name}\n")
    assert_none_is_left(tmp_path, 2)


def test_nodes_stop_and_restart_together(tmp_path):
    action = 'echo "attempt $TORCHELASTIC_RESTART_COUNT: $RANK of $WORLD_SIZE"; [ $RANK != 2 ] || kill -KILL $$'
    with reserved_port() as port:
        flags = [*LAUNCH, "--nnodes=2", f"--master-port={port}", "--max-restarts=1"]
        with started(*flags, "--node-rank=1", "--nproc-per-node=2", *shell_job(action), cwd=tmp_path) as second:
            output = run(*flags, *shell_job(action), cwd=tmp_path, status=137)
            assert "attempt 1: 2 of 3" in output_of(second, 137)
    assert output.count("on node 1, rank 2 (process") == 2 and "restart 1 of 1" in output
    assert_none_is_left(tmp_path, 3)


def test_ranks_get_torchruns_variables_their_arguments_and_a_share_of_the_cores(tmp_path):
    show = 'echo "$RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR $OMP_NUM_THREADS ${PMI_RANK-none} $*"'
    output = launch(2, "--standalone", "--no-python", "sh", "-c", show, "-", "--nnodes", "a b", "--", "-m", PMI_RANK=5)
    threads = output.split()[5]
    assert 1 <= int(threads) <= max(1, len(os.sched_getaffinity(0)) // 2)
    assert sorted(output.splitlines()) == [f"{r} {r} 2 2 127.0.0.1 {threads} none --nnodes a b -- -m" for r in (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no script 'missing.py'"),
        (["--nproc-per-node=0", "-m", "x"], "whole number from 1"),
        (["--nnodes=1:4", "-m", "x"], "fixed number of nodes"),
        (["--node-rank=1", "-m", "x"], "no node 1"),
        (["-trainingCmd='unclosed"], "quotation"),
    ],
)
def test_bad_command_lines_say_why(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["launch", *arguments])
    assert message in capsys.readouterr().err


def test_a_missing_program_is_reported(tmp_path):
    assert "No such file" in launch(2, "--no-python", "./missing", status=1, cwd=tmp_path)


def script(folder, body):
    header = "import os, sys, rushlight\nfrom datetime import timedelta\nimport rushlight.distributed as dist\n"
    (folder / "script.py").write_text(header + body)
    return folder / "script.py"


RAISES = """
dist.init_process_group("gloo")
try:
    assert dist.get_rank() == 0, "the loss is not a number"
    dist.barrier()
finally:
    dist.destroy_process_group()
"""


def test_a_rank_that_raises_ends_the_job(tmp_path):
    report = launch(2, script(tmp_path, RAISES), status=1).partition("rushlight launch: ")[2]
    assert report.startswith("rank 1 ") and "AssertionError: the loss is not a number" in report
    with started(*MPIEXEC, "-n", 2, sys.executable, tmp_path / "script.py") as job:
        assert "the loss is not a number" in job.communicate(timeout=120)[0] and job.returncode != 0


@pytest.mark.parametrize(
    ("leaving", "waiting", "message"),
    [
        ("sys.exit()", "dist.barrier()", "barrier: rank 1 left the job"),
        ("os._exit(0)", "dist.barrier()", "barrier: rank 1 left the job"),
        ("os._exit(0)", "dist.recv(rushlight.ones(1))", "recv of float32[1] from any rank: every other rank left"),
    ],
)
def test_a_rank_that_leaves_early_is_missed(leaving, waiting, message, tmp_path):
    body = f"dist.init_process_group('gloo')\nif dist.get_rank() == 1:\n    {leaving}\n{waiting}"
    assert f"DistBackendError: {message}" in launch(2, script(tmp_path, body), status=1)


def test_a_rank_that_never_arrives_is_named(tmp_path):
    body = "if os.environ['RANK'] == '0':\n    dist.init_process_group('gloo', timeout=timedelta(seconds=0.3))"
    output = launch(3, script(tmp_path, body), status=1)
    assert "DistStoreError: ranks 1 and 2 of 3 did not arrive at 127.0.0.1:" in output


def test_a_missing_host_and_a_missing_node_are_named():
    with reserved_port() as port:
        with pytest.raises(dist.DistNetworkError, match=rf"rank 0 did not arrive at 127.0.0.1:{port} within 0.1 s"):
            Meeting("rank", 1, 2, "127.0.0.1", port, 0.1)
        output = run(*LAUNCH, "--nnodes=2", f"--master-port={port}", "--join-timeout=1", "-m", "x", status=1)
    assert "node 1 of 2 did not arrive" in output


def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"127.0.0.1:{port}: the port is in use" in launch(2, f"--master-port={port}", "-m", "x", status=1)
        with pytest.raises(dist.DistNetworkError, match="the port is in use"):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=0, world_size=2)

        def answer():
            with other.accept()[0] as caller:
                caller.sendall(b"220 ready\r\n")

        threading.Thread(target=answer).start()
        with pytest.raises(dist.DistNetworkError, match="in use by something other"):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=1, world_size=2)


def test_strangers_are_turned_away_and_the_job_still_starts(monkeypatch):
    def join(number, size=3, key="the job's"):
        monkeypatch.setenv("RUSHLIGHT_JOB_KEY", key)
        return stack.enter_context(closing(Meeting("rank", number, size, "127.0.0.1", port, 60)))

    with reserved_port() as port, ExitStack() as stack:
        members = [join(0), join(1)]
        for _ in range(80):  # callers that say nothing
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        for nonsense in (b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 1025, b"[" * 1000 + b"\n", b'{"give": 1, "proof": 5}\n'):
            with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
                stranger.sendall(nonsense)
                assert all(json.loads(line).keys() & {"challenge", "refused"} for line in stranger.makefile("rb"))
        for arguments, reason in [
            ((2, 3, "another"), "does not have this job's RUSHLIGHT_JOB_KEY"),
            ((2, 4), "rank 2 of 4, and rank 0 expects 3"),
            ((1,), "has come as rank 1 already"),
        ]:
            with pytest.raises(dist.DistNetworkError, match=reason):
                join(*arguments)
        members.append(join(2))
        for number in (1, 2):
            threading.Thread(target=members[number].exchange, args=(number, 60)).start()
        assert members[0].exchange(0, 60) == [0, 1, 2]
        with pytest.raises(ConnectionRefusedError):  # once everyone has come, nothing listens
            socket.create_connection(("127.0.0.1", port))


def test_without_a_key_loopback_is_for_one_user(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_JOB_KEY", raising=False)
    with reserved_port() as port, closing(Meeting("rank", 0, 2, "127.0.0.1", port, 60)):
        someone_else = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: someone_else)
        with pytest.raises(dist.DistNetworkError, match="in use by something other"):
            Meeting("rank", 1, 2, "127.0.0.1", port, 60)


def test_mpi_is_told_which_ranks_share_a_machine():
    assert process_mapping("aabbcc") == "(vector,(0,3,2))"
    assert process_mapping("aaabca") == "(vector,(0,1,3),(1,2,1),(0,1,1))"
