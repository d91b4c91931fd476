"""Tensors return to the GPU that they were saved from."""

import pytest

import rushlight as rl

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


def test_each_tensor_returns_to_its_device_unless_map_location_says_otherwise(tmp_path):
    last = rl.device("cuda", rl.cuda.device_count() - 1)
    grid = rl.arange(12.0).view(3, 4).to(last)
    rl.save([grid[1:].t(), rl.nn.Parameter(grid[2]), rl.ones(2), grid[:0]], path := tmp_path / "a.pt")
    with rl.device("cuda"):
        turned, row, host, empty = rl.load(path)
    assert (turned.device, row.device, host.device.type, empty.device) == (last, last, "cpu", last)
    assert turned.tolist() == grid[1:].t().tolist() and row.data_ptr() == turned[:, 1].data_ptr()
    assert all(tensor.is_cpu for tensor in rl.load(path, "cpu"))
    assert [tensor.is_cpu for tensor in rl.load(path, {"cpu": "cuda", str(last): "cpu"})] == [True, True, False, True]
    assert all(tensor.is_cuda for tensor in rl.load(path, lambda storage, _: storage.cuda(0), mmap=True))


def test_safetensors_from_and_to_a_gpu(tmp_path):
    rl.safetensors.save_file({"w": rl.arange(3.0).cuda()}, tmp_path / "a")
    loaded = rl.safetensors.load_file(tmp_path / "a", device=0)["w"]
    assert loaded.is_cuda and loaded.tolist() == [0, 1, 2]
