"""The same total batch trains the same model, however it is split."""

import sys
import warnings

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn.parallel import data_parallel
from tests.distributed.harness import (
    HERE,
    ISOLATED,
    LAUNCH,
    has_namespaces,
    launch,
    output_of,
    reserved_port,
    run,
    started,
)
from tests.distributed.training import Recurrent, Sparse, assert_trained_alike, made, results_of, trained

TRAIN = [HERE / "job_train.py", "gloo", "cpu"]


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_any_number_of_ranks(ranks, tmp_path):
    launch(ranks, *TRAIN, tmp_path)
    results = results_of(tmp_path, ranks)
    for kind in (Recurrent, Sparse):
        assert_trained_alike(kind, results[kind.__name__])


# Runs in a namespace that has no way out, makes a second one, and joins the two by a virtual cable.
# A link is reported as running up to a second after it carries traffic, and MPI passes over it until then.
TWO_HOSTS = """
set -e
ip link set lo up
unshare --net sh -c '
    until ip link show far >/dev/null 2>&1; do sleep 0.05; done
    ip link set lo up && ip address add 10.77.0.2/24 dev far && ip link set far up
    until ip link show far | grep -q "state UP"; do sleep 0.05; done
    PET_NODE_RANK=1 FI_TCP_IFACE=far exec "$@"' - "$@" &
second=$!
until [ "$(readlink /proc/$second/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
exec 3</proc/$second/ns/net  # keeps the cable, and its counters
ip link add near type veth peer name far netns $second
ip address add 10.77.0.1/24 dev near && ip link set near up
until ip link show near | grep -q "state UP"; do sleep 0.05; done
FI_TCP_IFACE=near "$@"
wait $second
echo "crossed: $(awk '/near:/ { print $2 }' /proc/net/dev)"
"""


def test_two_hosts_train_the_same_bits_as_one(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    launch(4, *TRAIN, tmp_path / "one")
    job = ["--nnodes=2", "--nproc-per-node=2", *TRAIN, tmp_path / "two"]
    if has_namespaces():
        command = [*LAUNCH, "--master-addr=10.77.0.1", *job]
        output = run(*ISOLATED, "sh", "-c", TWO_HOSTS, "-", *command, RUSHLIGHT_JOB_KEY="a test")
        assert int(output.rpartition("crossed:")[2]) > 200_000, output  # the gradients went through the cable
    else:
        warnings.warn("network namespaces are refused here, so two launchers ran on loopback", stacklevel=1)
        with reserved_port() as port, started(*LAUNCH, f"--master-port={port}", "--node-rank=1", *job) as second:
            run(*LAUNCH, f"--master-port={port}", *job)
            output_of(second)
    assert results_of(tmp_path / "two", 4) == results_of(tmp_path / "one", 4)


def test_the_interface_of_an_address_is_found():
    if not has_namespaces():
        pytest.skip("network namespaces are refused here")
    cable = "ip link add near type veth peer name far && ip address add 10.77.0.1/24 dev near"
    ask = "from rushlight.distributed._network import interface_of as of; print(of('10.77.0.1'), of('10.77.0.2'))"
    assert run(*ISOLATED, "sh", "-c", f'{cable} && "$@"', "-", sys.executable, "-c", ask) == "near None\n"


def test_a_killed_and_restarted_run_ends_with_the_unbroken_runs_bits(tmp_path):
    results = {}
    for fatal_step in (-1, 6):
        (folder := tmp_path / str(fatal_step)).mkdir()
        output = launch(3, "--max-restarts=1", HERE / "job_resume.py", "gloo", "cpu", folder, fatal_step)
        results[fatal_step] = results_of(folder, 3)
    assert "was killed by SIGKILL" in output and "rank 1 (process" in output
    assert output.count("resumed after 6 steps") == 3
    assert results[6] == results[-1]


@pytest.mark.parametrize("replicas", [1, 2, 4, 8])
@pytest.mark.parametrize("kind", [Recurrent, Sparse])
def test_data_parallel_on_any_number_of_replicas(kind, replicas):
    assert_trained_alike(kind, trained(kind, nn.DataParallel(made(kind, "cpu"), ["cpu"] * replicas)))


def test_data_parallel_splits_and_joins_nested_values():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(2)

        def forward(self, pair, *, scale, seen):
            seen.append(len(pair[0]))
            return {"rows": self.norm(pair[0]) * scale + pair[1], "sums": [pair[0].sum()], "scale": scale}

    model, x, seen = Model(), rl.arange(10.0).view(5, 2), []
    output = data_parallel(model, ((x, x),), ["cpu"] * 2, module_kwargs={"scale": 0, "seen": seen})
    assert seen == [3, 2] and output["scale"] == 0
    assert rl.equal(output["rows"], x) and output["sums"][0].tolist() == [15, 30]
    rl.testing.assert_close(model.norm.running_mean, 0.1 * x[:3].mean(0))  # the first replica's, once
    assert next(iter(nn.DataParallel(model, []).state_dict())) == "module.norm.weight"
    with pytest.raises(ValueError, match="different numbers of chunks"):
        data_parallel(model, ((x, x[:1]),), ["cpu"] * 2)
    with pytest.raises(TypeError, match="different floats"):
        nn.parallel.gather([{"loss": 1.0}, {"loss": 2.0}], "cpu")


def test_sync_batch_norm_outside_a_job_is_batch_norm():
    plain, x = nn.BatchNorm2d(3), rl.randn(4, 3, 2, 2)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(plain)
    assert converted.weight is plain.weight and rl.equal(converted(x), plain(x))
