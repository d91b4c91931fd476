"""`Trainer`, accelerate and Lightning train on two ranks to the weights of one, with the same total batch."""

import sys
from pathlib import Path

import pytest

import rushlight as rl
from tests.distributed.harness import reserved_port, run

JOB = Path(__file__).with_name("job_ranks.py")
AS_TORCH = [sys.executable, "-m", "rushlight", "run", "--own-vision"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run(*AS_TORCH, JOB, folder, "accelerate", "trainer", "lightning", LIGHTNING_RANKS=1, HF_HUB_OFFLINE=1)
    return folder


def assert_trained_alike(folder, library):
    alone, first, second = (rl.load(folder / f"{library}-{name}.pt") for name in ("alone", 0, 1))
    print(library, "differs by", max((first[name] - alone[name]).abs().max().item() for name in alone))
    rl.testing.assert_close(first, second, atol=0, rtol=0)
    rl.testing.assert_close(first, alone, atol=1e-5, rtol=0)


def test_accelerate_and_trainer_under_accelerate_launch(folder):
    # Only with --multi_gpu does accelerate start several processes itself. The job asks for the CPU.
    launch = [*AS_TORCH, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    with reserved_port() as port:
        run(*launch, f"--main_process_port={port}", JOB, folder, "accelerate", "trainer", HF_HUB_OFFLINE=1)
    assert_trained_alike(folder, "accelerate")
    assert_trained_alike(folder, "trainer")


def test_lightning_starts_its_own_ranks(folder):
    with reserved_port() as port:
        run(*AS_TORCH, JOB, folder, "lightning", LIGHTNING_RANKS=2, MASTER_PORT=port)
    assert_trained_alike(folder, "lightning")
