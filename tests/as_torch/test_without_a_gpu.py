"""What scripts written for a GPU meet on a machine that has none."""

import os

import pytest

import rushlight as rl


def test_with_no_driver_there_is_advice_and_no_warning(run_python, tmp_path):
    script = """
        import warnings, rushlight as rl, rushlight.cli
        warnings.simplefilter("error")
        rl.cuda.manual_seed_all(1), rl.cuda.empty_cache()
        assert not rl.cuda.is_available() and rl.accelerator.current_accelerator() is None
        assert rl.cuda.device_count() == rl.cuda.max_memory_allocated() == 0
        assert not rl.ones(1, pin_memory=True).is_pinned()
        for use in (rl.ones(1).cuda, rl.nn.Linear(1, 1).cuda, rl.ones(1).pin_memory, rl.cuda.Stream):
            try:
                use()
            except RuntimeError as error:
                print(error)
        assert rushlight.cli.main(["doctor"]) == 0
    """
    output = run_python(script, {**os.environ, "RUSHLIGHT_CUDA_LIBRARIES": str(tmp_path)})
    assert output.count("CUDA is not available: the NVIDIA driver was not found: install NVIDIA's driver") == 4
    assert "SIMD level" in output and f"tried {tmp_path}" in output and 'pip install ".[cuda]"' in output


def test_the_switches_are_one_under_all_their_names():
    matmul, cudnn = rl.backends.cuda.matmul, rl.backends.cudnn
    assert (matmul.allow_tf32, cudnn.allow_tf32, rl.get_float32_matmul_precision()) == (False, True, "highest")
    rl.set_float32_matmul_precision("high")
    assert matmul.allow_tf32 and matmul.fp32_precision == "tf32"
    matmul.fp32_precision = "ieee"
    assert not matmul.allow_tf32
    with cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        assert cudnn.benchmark and cudnn.conv.fp32_precision == "ieee"
        assert not rl._C.cuda_switch("cudnn")
        cudnn.opt_in = True
        assert rl._C.cuda_switch("cudnn")
        cudnn.opt_in = False
    assert cudnn.allow_tf32 and not cudnn.benchmark
    with pytest.raises(ValueError, match="highest"):
        rl.set_float32_matmul_precision("low")
