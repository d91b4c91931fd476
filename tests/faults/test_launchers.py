"""Jobs start under other launchers and with torchrun's flags, and admit nobody who lacks the key."""

import json
import os
import pickle
import re
import signal
import socket
import sys
import threading
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import pytest

import rushlight.distributed as dist
from rushlight.cli import _launch, main
from rushlight.distributed import _network, _service
from rushlight.distributed._meeting import Meeting
from tests.distributed.harness import (
    EXAMPLES,
    ISOLATED,
    LAUNCH,
    eventually,
    has_namespaces,
    launch,
    output_of,
    reserved_port,
    run,
    started,
)

ALL_REDUCE = EXAMPLES / "allreduce.py"
SUMS = ["rank 0: [[2, 4], [6, 8]]", "rank 1: [[2, 4], [6, 8]]"]
KEY = "RUSHLIGHT_JOB_KEY"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(KEY, raising=False)


def sums_in(output):
    return sorted(re.findall(r"rank \d: \[\[.*?\]\]", output))


def isolated(*command, **options):
    """In a network namespace with no way out, whose own address is 10.77.0.1."""
    if not has_namespaces():
        pytest.skip("network namespaces are refused here")
    setup = 'ip link set lo up && ip address add 10.77.0.1/32 dev lo && exec "$@"'
    return run(*ISOLATED, "sh", "-c", setup, "-", *command, **options)


def shell(line):
    return ["--no-python", "sh", "-c", line]


# The key


@pytest.mark.parametrize("number", [0, 1])
def test_beyond_loopback_no_socket_is_opened_without_a_key(number, monkeypatch, capsys):
    monkeypatch.setattr(_network, "is_loopback", lambda address: False)
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("a socket was opened"))
    monkeypatch.setenv(KEY, "")
    with pytest.raises(dist.DistNetworkError, match=f"export {KEY}="):
        dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=number, world_size=2)
    assert main(["launch", "--nnodes=2", f"--node-rank={number}", "-m", "x"]) == 1
    assert f"export {KEY}=" in capsys.readouterr().err


def test_a_machines_own_address_and_the_wildcard_need_the_key():
    script = f"""if True:
        import os
        from rushlight.distributed._meeting import Meeting
        for address in ("10.77.0.1", "0.0.0.0", "::"):
            try:
                Meeting("rank", 0, 1, address, 29500, 60)
            except Exception as error:
                print(error)
        os.environ["{KEY}"] = "a test"
        print(Meeting("rank", 0, 1, "10.77.0.1", 29500, 60).exchange("met", 60))
    """
    output = isolated(sys.executable, "-c", script)
    assert output.count(f"export {KEY}=") == 3 and output.endswith("['met']\n")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_only_a_fresh_proof_of_the_key_admits_and_nothing_is_unpickled(monkeypatch, tmp_path):
    def greeting(proof):
        return _service.encode(proof=proof, challenge="", role="rank", number=1, size=2)

    seen = []
    attempts = [
        lambda challenge: greeting(_service.proof("", "caller", challenge)),
        lambda challenge: greeting(_service.proof("secret", "caller", seen[0])),  # an earlier caller's
        lambda challenge: greeting(_service.proof("secret", "service", challenge)),
        lambda challenge: greeting(None) + _service.encode(give="forged"),
        lambda challenge: pickle.dumps(MakesAFolder(str(tmp_path / "made"))) + b"\n",
    ]
    monkeypatch.setenv(KEY, "secret")
    with reserved_port() as port, closing(Meeting("rank", 0, 2, "127.0.0.1", port, 60)) as host:
        for attempt in attempts:
            with socket.create_connection(("127.0.0.1", port), 60) as caller, caller.makefile("rb") as answers:
                seen.append(json.loads(answers.readline())["challenge"])
                caller.sendall(attempt(seen[-1]))
                assert [list(json.loads(line)) for line in answers] == [["refused"]]
        with closing(Meeting("rank", 1, 2, "127.0.0.1", port, 60)) as member:
            threading.Thread(target=member.exchange, args=("true", 60)).start()
            assert host.exchange("host", 60) == ["host", "true"]
    assert not (tmp_path / "made").exists()


def test_a_rank_does_not_join_a_service_that_lacks_the_key(monkeypatch):
    with reserved_port() as port, closing(Meeting("rank", 0, 2, "127.0.0.1", port, 60)):
        monkeypatch.setattr(_service.Service, "_objection", lambda *_: None)
        monkeypatch.setenv(KEY, "secret")
        with pytest.raises(dist.DistNetworkError, match="in use by something other"):
            Meeting("rank", 1, 2, "127.0.0.1", port, 60)


# Other launchers


def two_ranks(variables_of):
    with ExitStack() as stack:
        ranks = [stack.enter_context(started(sys.executable, ALL_REDUCE, **variables_of(rank))) for rank in (0, 1)]
        return sums_in("".join(map(output_of, ranks)))


def test_the_launcher_works_inside_a_pmix_job_step():
    assert sums_in(launch(2, ALL_REDUCE, PMIX_NAMESPACE="slurm.pmix.1.0", PMIX_RANK=0, SLURM_STEP_NUM_TASKS=1)) == SUMS


def test_the_tasks_of_a_pmix_job_step_form_a_job():
    with reserved_port() as port:
        step = {"PMIX_NAMESPACE": "slurm.pmix.1.0", "SLURM_STEP_NUM_TASKS": 2, "MASTER_PORT": port}
        assert two_ranks(lambda rank: step | {"PMIX_RANK": rank, "SLURM_LOCALID": rank}) == SUMS


def open_mpi(rank, ranks_here=2):
    place = {"RANK": rank, "LOCAL_RANK": rank, "SIZE": 2, "LOCAL_SIZE": ranks_here}
    variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()}
    return variables | {"PMIX_NAMESPACE": f"prterun-node-{os.getpid()}@1", "PMIX_RANK": rank}


def test_open_mpis_variables_form_a_job():
    assert two_ranks(open_mpi) == SUMS


def test_open_mpi_on_several_machines_asks_for_the_master():
    assert "set MASTER_ADDR" in run(sys.executable, ALL_REDUCE, status=1, **open_mpi(0, ranks_here=1))


def test_ranks_form_a_job_while_torchruns_agent_holds_the_master_port():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = pytest.importorskip("torch.distributed").TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    shared = {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": store.port}
    for _ in range(2):  # a restart finds the first attempt's port in the store
        assert two_ranks(lambda rank: shared | {"RANK": rank, "WORLD_SIZE": 2, "PMI_RANK": rank, "PMI_SIZE": 2}) == SUMS


def test_a_job_on_one_machine_runs_under_torchrun_without_a_key():
    """In a namespace, because torchrun listens on every address."""
    if not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    flags = ["--nproc-per-node=2", "--master-addr=10.77.0.1"]
    assert sums_in(isolated(sys.executable, "-m", "torch.distributed.run", *flags, ALL_REDUCE)) == SUMS


# torchrun's flags


def test_every_flag_of_torchrun_is_known():
    theirs = pytest.importorskip("torch.distributed.run").get_args_parser()
    flags = {flag for action in theirs._actions for flag in action.option_strings}
    assert flags - set(_launch._parser()._option_string_actions) == set()


def test_flags_may_be_abbreviated_and_the_scripts_own_are_left_alone():
    flags = """--nnode 1 --nproc=1 --role trainer --rdzv_conf=timeout=900,read_timeout=5 --local-addr=127.0.0.1
    --monitor-interval=0.1 --start-method=spawn --numa-binding=node --event-log-handler=null --virtual-local-rank"""
    show = shell('echo "$ROLE_NAME $CUDA_VISIBLE_DEVICES $0 $*"')
    output = run(*LAUNCH, *flags.split(), *show, "-n", "5", "--r", "-t", CUDA_VISIBLE_DEVICES="4,5")
    assert output == "trainer 4 -n 5 --r -t\n"


TALK = shell('echo "out $RANK"; echo "more"; echo "err $RANK" >&2')


def logs_in(folder):
    [job] = folder.iterdir()
    assert job.name.startswith("none_")
    return {str(path.relative_to(job / "attempt_0")): path.read_text() for path in job.rglob("*.log")}


def test_tee_shows_and_keeps_and_the_filter_only_hides(tmp_path):
    flags = ["--tee=3", "--role=trainer", "--local-ranks-filter=1", "--duplicate-stdout-filters=out,a,,b"]
    output = launch(2, *flags, "--log-dir", tmp_path, *TALK)
    assert sorted(output.splitlines()) == ["[trainer1]:err 1", "[trainer1]:more", "[trainer1]:out 1"]
    assert logs_in(tmp_path) == {
        **{f"{rank}/stdout.log": f"out {rank}\nmore\n" for rank in (0, 1)},
        **{f"{rank}/stderr.log": f"err {rank}\n" for rank in (0, 1)},
        "filtered_stdout.log": "[trainer1]:out 1\n",
    }


def test_redirects_by_rank_go_to_a_temporary_folder_that_is_named(tmp_path):
    output = launch(2, "-r", "0:1", "-t", "1:2", "--log-line-prefix-template=${rank}> ", *TALK, TMPDIR=tmp_path)
    named = f"rushlight launch: the logs are in {next(tmp_path.iterdir())}"
    assert sorted(output.splitlines()) == ["1> err 1", "err 0", "more", "out 1", named]
    assert logs_in(tmp_path) == {"0/stdout.log": "out 0\nmore\n", "1/stderr.log": "err 1\n"}


def test_a_hidden_rank_that_fails_is_still_quoted():
    output = launch(2, "--local-ranks-filter=0", *shell('[ $RANK = 0 ] || { echo "no data"; exit 3; }'), status=3)
    assert output.count("no data") == 1 and "rank 1 (process" in output


def test_an_earlier_runs_log_is_kept(tmp_path):
    (tmp_path / "0.log").write_text("earlier\n")
    assert launch(1, "--log-dir", tmp_path, *shell("echo later")) == ""
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"0.log": "later\n", "0.log.1": "earlier\n"}


def test_c10d_numbers_the_nodes_itself():
    with reserved_port() as port, ExitStack() as stack:
        flags = [*LAUNCH, "--nnodes=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
        show = shell('echo "$GROUP_RANK $RANK $WORLD_SIZE $ROLE_NAME $ROLE_WORLD_SIZE"')
        nodes = [stack.enter_context(started(*flags, f"--role={role}", *show)) for role in "aab"]
        lines = [output_of(node).split() for node in nodes]
    assert sorted(line[:3] for line in lines) == [[number, number, "3"] for number in "012"]
    assert [line[3:] for line in lines] == [["a", "2"], ["a", "2"], ["b", "1"]]


def test_a_signal_is_passed_on_and_a_second_does_not_cut_the_last_checkpoint_short(tmp_path):
    wait = "until [ -e go ]; do sleep 0.02; done"
    rank = shell(f"trap 'echo saving; {wait}; touch saved; exit' USR1; echo ready; while :; do sleep 0.02; done 2>&-")
    with started(*LAUNCH, "--signals-to-handle=SIGTERM,SIGUSR1", *rank, cwd=tmp_path) as launcher:
        for line, number in (("ready\n", signal.SIGUSR1), ("saving\n", signal.SIGTERM)):
            assert launcher.stdout.readline() == line
            launcher.send_signal(number)
        status = Path(f"/proc/{launcher.pid}/status")
        assert eventually(lambda: re.search(r"ShdPnd:\s+0+\n", status.read_text()))
        (tmp_path / "go").touch()
        assert "stopped by SIGUSR1" in output_of(launcher, 128 + signal.SIGUSR1)
    assert (tmp_path / "saved").exists()


def test_what_a_finished_job_left_running_goes_on(tmp_path):
    upload = shell("(for _ in $(seq 3000); do [ -e go ] && break; sleep 0.02; done; echo uploading && touch sent) &")
    with started(*LAUNCH, *upload, cwd=tmp_path) as launcher:
        assert launcher.wait(120) == 0
        (tmp_path / "go").touch()
        assert launcher.stdout.read() == "uploading\n" and (tmp_path / "sent").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--tee=4", "from 0 to 3"),
        ("--redirects=0:1,2", "from 0 to 3"),
        ("--local-ranks-filter=a", "whole number"),
        ("--signals-to-handle=SIGKILL", "no signal that can be handled"),
        ("--rdzv-conf=timeout", "KEY=VALUE"),
        ("--shutdown-timeout=nan", "seconds"),
        ("--print-completion=zsh", "no completion script"),
        ("--r=1", "unrecognized"),
    ],
)
def test_bad_flags_say_why(flag, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["launch", flag, "-m", "x"])
    assert message in capsys.readouterr().err
