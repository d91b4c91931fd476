import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import vision
from tests.distributed.harness import launch

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Noisy red and green pictures, as folders, an archive and shards."""
    root = tmp_path_factory.mktemp("colours")
    rl.manual_seed(0)
    for channel, name in enumerate(["red", "green"]):
        (root / "folders" / name).mkdir(parents=True)
        for number in range(4):
            image = rl.rand(3, 40, 50) / 4
            image[channel] += 0.7
            vision.utils.save_image(image, root / "folders" / name / f"{number}.png")
    with tarfile.open(root / "all.tar.gz", "w:gz") as archive:
        archive.add(root / "folders", "all")
    run("-m", "rushlight", "recordio", "--dataset", root / "folders", "--output", root / "shards")
    return root


def test_a_resumed_resnet_ends_with_the_unbroken_runs_weights(tmp_path):
    short = EXAMPLES / "resnet.py", "--steps=2", "--batch-size=8", "--decay-every=1"
    run(*short, "--epochs=2", "--checkpoint", tmp_path / "whole.pt")
    run(*short, "--epochs=1", "--checkpoint", tmp_path / "resumed.pt")
    output = run(*short, "--epochs=2", "--checkpoint", tmp_path / "resumed.pt")
    assert "after epoch 1\nepoch 2: loss" in output and "test accuracy" in output
    whole, resumed = (rl.load(tmp_path / name)["model"] for name in ("whole.pt", "resumed.pt"))
    assert all(rl.equal(whole[key], resumed[key]) for key in whole) and whole["bn1.num_batches_tracked"] == 4


@pytest.mark.parametrize(("data", "test_data"), [("all.tar.gz", "folders"), ("shards", "shards")])
def test_resnet_learns_from_each_kind_of_source(colours, data, test_data):
    options = "--size=32", "--classes=2", "--epochs=5", "--lr=0.002"
    output = run(EXAMPLES / "resnet.py", "--data", colours / data, "--test-data", colours / test_data, *options)
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", output)]
    assert losses[-1] < losses[0] / 2 and output.count("test accuracy") == 5


def test_resnet_under_the_launcher(colours):
    pytest.importorskip("mpi4py")
    sources = "--data", colours / "shards", "--test-data", colours / "folders"
    output = launch(2, EXAMPLES / "resnet.py", *sources, "--size=32", "--classes=2", "--epochs=1", "--batch-size=2")
    assert output.count("epoch 1: loss") == output.count("test accuracy") == 1


@pytest.mark.parametrize("own_pictures", [False, True])
def test_dcgan_writes_a_grid(colours, tmp_path, own_pictures):
    options = [
        "--epochs=1",
        "--steps=3",
        "--batch-size=4",
        "--width=4",
        *["--data", colours / "folders"] * own_pictures,
    ]
    run(EXAMPLES / "dcgan.py", "--output", tmp_path / "grid.png", *options)
    grid = vision.io.read_image(tmp_path / "grid.png")
    assert grid.shape == (3, 274, 274) and len(grid.unique()) > 10
    assert rl.equal(grid[0], grid[1]) != own_pictures
