"""`FlopCounterMode`. `tests/parity/test_flop_counter.py` compares its counts with PyTorch's."""

import threading

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.utils.checkpoint import checkpoint
from rushlight.utils.flop_counter import FlopCounterMode


def model():
    return nn.Sequential(nn.Linear(40, 80), nn.Sequential(nn.ReLU(), nn.Linear(80, 30, bias=False)))


def test_the_table_is_printed_down_to_its_depth(capsys):
    with FlopCounterMode() as counter:
        model()(rl.rand(50, 40)).sum().backward()
    assert [line.split() for line in capsys.readouterr().out.splitlines()[2:]] == [
        ["Sequential", "1360.000K", "100.00%"],
        ["-", "aten.addmm", "320.000K", "23.53%"],
        ["-", "aten.mm", "1040.000K", "76.47%"],
        ["Sequential.0", "640.000K", "47.06%"],
        ["-", "aten.addmm", "320.000K", "23.53%"],
        ["-", "aten.mm", "320.000K", "23.53%"],
        ["Sequential.1", "720.000K", "52.94%"],
        ["-", "aten.mm", "720.000K", "52.94%"],
    ]
    assert "Sequential.1.1" in counter.get_table(3) and "Sequential.0" not in counter.get_table(1)


def test_mods_name_parts_that_are_called_alone():
    net = model()
    with FlopCounterMode(net, display=False) as counter:
        net[0](rl.rand(1, 40))
    assert set(counter.get_flop_counts()) == {"Global", "Sequential.0"}


def test_counters_nest_start_afresh_and_keep_to_their_thread():
    x, outer = rl.rand(3, 3), FlopCounterMode(display=False)
    for _ in range(2):
        with outer:
            x @ x
            with FlopCounterMode(display=False) as inner:
                x.half() @ x.half()
                other = threading.Thread(target=model(), args=(rl.rand(1, 40),))
                other.start()
                other.join()
            with pytest.raises(RuntimeError, match="in use"):
                outer.__enter__()
        x @ x
        assert (outer.get_flop_counts(), inner.get_total_flops()) == ({"Global": {"aten.mm": 108}}, 54)
    assert "Global" in outer.get_table() and "0.00%" in FlopCounterMode().get_table()


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_counts_for_its_module(reentrant):
    layer, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), rl.rand(3, 3, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        checkpoint(layer, x, use_reentrant=reentrant).sum().backward()
    assert counter.get_flop_counts()["Sequential.0"] == {"aten.addmm": 108, "aten.mm": 108}
    assert counter.get_total_flops() == 216


def test_a_grouped_convolution_costs_three_times_its_forward_pass():
    with FlopCounterMode(display=False) as counter:
        nn.Conv2d(4, 4, 3, groups=4)(rl.rand(1, 4, 5, 5, requires_grad=True)).sum().backward()
    assert counter.get_flop_counts()["Conv2d"] == {"aten.convolution": 648, "aten.convolution_backward": 1296}


def test_custom_mapping_replaces_or_adds_a_formula():
    x = rl.rand(3, 3)
    formulas = {rl.mm: lambda a, b, out_shape: 1, rl.exp: lambda shape, out_shape: out_shape.numel()}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        rl.exp(rl.mm(x, x))
    assert counter.get_flop_counts() == {"Global": {"aten.mm": 1, "aten.exp": 9}}
    with pytest.raises(ValueError, match="takes operations"):
        FlopCounterMode(custom_mapping={"mm": len})
