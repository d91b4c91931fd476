"""GPU memory is not shared between processes."""

import pytest

import rushlight as rl
from rushlight.utils.data import DataLoader

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


def test_a_child_is_not_given_a_copy_in_silence(run_python):
    output = run_python("""
        import rushlight as rl, rushlight.multiprocessing as mp
        try:
            mp.spawn(print, (rl.ones(2).cuda(),))
        except NotImplementedError as error:
            print(error)
    """)
    assert "cannot be shared with a child" in output


def test_a_loaders_worker_gets_a_copy():
    loader = DataLoader([rl.ones(2).cuda()], None, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for batch in loader] == [[1, 1]]
