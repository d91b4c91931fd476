"""A few of PyTorch's samples of each operator in forward mode. `forward_conformance.py` runs them all."""

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from tests.parity.conformance import select  # noqa: E402
from tests.parity.forward_conformance import check, nestings  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

# One of each kind of rule.
NESTED = """amax cat clamp cumprod index_put logaddexp matmul nn.functional.conv1d nn.functional.gelu
    nn.functional.layer_norm nn.functional.scaled_dot_product_attention softmax sort unfold""".split()


@pytest.mark.parametrize("part", range(8))
def test_tangents_agree_with_pytorch(part):
    operators = [op for op in select(tier="all") if op.supports_forward_ad][part::8]
    found = {op.full_name: check(op, [torch.float64, torch.complex128], most=1) for op in operators}
    assert {name: fault for name, (verdict, *_, fault) in found.items() if verdict in ("WRONG", "refused")} == {}


@pytest.mark.parametrize("op", select(NESTED), ids=lambda op: op.full_name)
def test_forward_mode_nests(op):
    verdict, *_, fault = check(op, [torch.float64], most=2, ways=nestings)
    assert verdict == "ok", fault
