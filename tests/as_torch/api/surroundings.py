"""Uses the names in `names.txt` that deal with files, processes and devices, in the current folder and with no GPU."""

import hashlib
import importlib.metadata
import pickle
import socket
import struct
from pathlib import Path

import lmdb
import numpy as np
import onnxruntime
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torchvision
from torch.utils.tensorboard import SummaryWriter
from torchvision import datasets


def add_one(_, model):
    import torch

    with torch.no_grad():
        model.bias += 1


def processes(model):
    before = model.share_memory().bias.item()
    mp.set_start_method("spawn")
    child = mp.Process(target=add_one, args=(0, model))
    child.start()
    child.join()
    mp.spawn(add_one, (model,))
    assert model.bias.item() == pytest.approx(before + 2)


def a_job_of_one(model, x):
    backend = dist.get_default_backend_for_device("cpu")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    dist.init_process_group(backend, f"tcp://127.0.0.1:{port}", rank=0, world_size=1)
    assert (dist.get_backend(), dist.get_rank(), dist.get_world_size()) == (backend, 0, 1)
    total = x.clone()
    dist.all_reduce(total, dist.ReduceOp.SUM)
    assert torch.equal(total, x)
    torch.nn.parallel.DistributedDataParallel(model)(x).sum().backward()
    assert model.bias.grad.item() == len(x)
    dist.destroy_process_group()
    assert not dist.is_initialized()


def devices(model, x):
    assert not (torch.cuda.is_available() or torch.accelerator.is_available() or torch.backends.mps.is_available())
    assert not torch.cuda.is_bf16_supported()
    assert (torch.accelerator.device_count(), torch.accelerator.current_accelerator(check_available=True)) == (0, None)
    for needs_a_gpu in (
        x.cuda,
        model.cuda,
        lambda: torch.cuda.set_device(0),
        lambda: torch.accelerator.set_device_index(0),
    ):
        with pytest.raises(RuntimeError, match="CUDA"):
            needs_a_gpu()
    with pytest.raises(RuntimeError, match="CUDA"):
        x.pin_memory()
    state, expected = torch.get_rng_state(), model(x)
    torch.cuda.manual_seed(5)
    assert torch.equal(torch.get_rng_state(), state)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = torch.backends.cudnn.deterministic = True
    assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.benchmark and torch.backends.cudnn.deterministic
    assert torch.equal(torch.cuda.amp.GradScaler().scale(model(x)), expected)
    assert torch.equal(torch.compile(model)(x), expected)
    assert torch.equal(torch.nn.parallel.data_parallel(model, x), expected)


def files(model, x):
    torch.onnx.export(model, (x,), "model.onnx", input_names=["x"])
    (output,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), model(x))
    with SummaryWriter("log") as writer:
        writer.add_scalar("a curve", torch.tensor(1.5), 1)
    assert struct.pack("f", 1.5) in next(Path("log").iterdir()).read_bytes()


def pictures():
    Path("classes/grey").mkdir(parents=True)
    torchvision.utils.save_image(torch.full((3, 4, 4), 0.2), "classes/grey/1.png")
    image, label = datasets.ImageFolder("classes")[0]
    assert (image.getpixel((0, 0)), label) == ((51, 51, 51), 0)

    with lmdb.open("bedroom_train_lmdb") as database, database.begin(write=True) as transaction:
        transaction.put(b"key", Path("classes/grey/1.png").read_bytes())
    assert datasets.LSUN(".", ["bedroom_train"])[0][0].getpixel((0, 0)) == (51, 51, 51)

    Path("MNIST/raw").mkdir(parents=True)
    Path("MNIST/raw/train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 1, 28, 28) + b"\x09" * 784)
    Path("MNIST/raw/train-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 2049, 1, 7))
    image, label = datasets.MNIST(".")[0]
    assert (image.getpixel((0, 0)), label) == (9, 7)

    Path("cifar-10-batches-py").mkdir()
    batch = {"data": np.full((1, 3072), 5, np.uint8), "labels": [3]}
    Path("cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(batch))
    Path("cifar-10-batches-py/batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    checksums = {
        file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in Path("cifar-10-batches-py").iterdir()
    }
    datasets.CIFAR10.test_list = [["test_batch", checksums["test_batch"]]]
    datasets.CIFAR10.meta = {**datasets.CIFAR10.meta, "md5": checksums["batches.meta"]}
    image, label = datasets.CIFAR10(".", train=False)[0]
    assert (image.getpixel((0, 0)), label) == ((5, 5, 5), 3)


if __name__ == "__main__":
    assert [found.version for found in importlib.metadata.distributions(name="torch")] == ["2.14.1+rushlight"]
    model, x = torch.nn.Linear(2, 1), torch.randn(3, 2)
    pictures()
    files(model, x)
    a_job_of_one(model, x)
    devices(model, x)
    processes(model)
