"""The `safetensors` package's own functions for PyTorch, running on rushlight."""

import subprocess
import sys

import numpy as np
import pytest

for_numpy = pytest.importorskip("safetensors.numpy")


def test_a_script_that_imports_safetensors_torch_runs_unchanged(tmp_path):
    for_numpy.save_file({"w": np.ones(2, "f4")}, weights := tmp_path / "model.safetensors")
    text = "import sys\nfrom safetensors.torch import load_file\nassert load_file(sys.argv[1])['w'].sum() == 2"
    (script := tmp_path / "script.py").write_text(text)
    done = subprocess.run([sys.executable, "-m", "rushlight", "run", script, weights], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_dtype_is_saved_and_then_mapped_without_a_copy(tmp_path, run_python):
    run_python(f"""
        import rushlight
        rushlight.install_as_torch()
        import torch
        from safetensors import safe_open
        from safetensors.torch import load, load_file, save, save_file

        path = {str(tmp_path / "model.safetensors")!r}
        dtypes = {{value for value in vars(torch).values() if isinstance(value, torch.dtype) and not value.is_complex}}
        assert len(dtypes) == 18
        # The odd sizes leave the later tensors aligned for their own dtype only.
        tensors = {{
            f"{{dtype}}{{shape}}": torch.arange(1, 9)[: torch.Size(shape).numel()].view(shape).to(dtype)
            for dtype in dtypes
            for shape in [(), (2, 4), (0, 2)]
        }}

        def check(loaded, expected=tensors):
            assert loaded.keys() == expected.keys()
            for name, tensor in expected.items():
                found = loaded[name]
                assert (found.dtype, found.shape, found.tolist()) == (tensor.dtype, tensor.shape, tensor.tolist()), name

        save_file(tensors, path, metadata={{"format": "pt"}})
        check(loaded := load_file(path))
        check(load_file(path, backend="pread"))
        check(rushlight.safetensors.load_file(path))
        # The library's table for bytes lacks this one.
        most = {{name: tensor for name, tensor in tensors.items() if tensor.dtype != torch.float8_e8m0fnu}}
        check(load(save(most)), most)

        filled = sorted((tensor.data_ptr(), tensor.nbytes) for tensor in loaded.values() if tensor.numel())
        assert all(start + size == later for (start, size), (later, _) in zip(filled, filled[1:]))
        loaded["torch.float32(2, 4)"].zero_()
        check(load_file(path))

        with safe_open(path, "pt") as file:
            assert file.metadata() == {{"format": "pt"}}
            part = file.get_slice("torch.uint16(2, 4)")
            assert part.get_shape() == [2, 4] and part[1:, :2].tolist() == [[5, 6]]
            kept = file.get_tensor("torch.bfloat16(2, 4)")
        assert kept.sum() == 36
    """)


def test_shared_weights_and_a_file_with_unaligned_tensors(tmp_path, run_python):
    header = b'{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    header += b" " * (-len(header) % 8 + 1)
    (unaligned := tmp_path / "unaligned").write_bytes(
        len(header).to_bytes(8, "little") + header + np.float32([1, 2]).tobytes()
    )
    run_python(f"""
        import rushlight
        rushlight.install_as_torch()
        import torch
        from safetensors.torch import load_file, load_model, save_file, save_model

        assert (load_file({str(unaligned)!r})["w"] * 2).tolist() == [2, 4]

        def tied():
            model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
            model[1].weight = model[0].weight
            return model

        path, saved, fresh = {str(tmp_path / "model.safetensors")!r}, tied(), tied()
        try:
            save_file(saved.state_dict(), path)
        except RuntimeError as error:
            assert "share memory" in str(error)
        else:
            raise AssertionError("the library did not see that two tensors share memory")
        save_model(saved, path)
        assert sorted(load_file(path)) == ["0.weight", "1.bias"]
        load_model(fresh, path)
        assert fresh[1].weight.equal(saved[0].weight) and fresh[1].bias.equal(saved[1].bias)
    """)
