"""What layers call, pruning, padding in the encoder, and flexible attention, against PyTorch."""

from importlib import import_module

import pytest

from tests.parity.nn_helpers import Inputs, compare


def part(lib, name):
    return import_module(f"{lib.__name__}.{name}")


@pytest.mark.parametrize(
    "layer",
    [
        "Linear(2, 3)",
        "Bilinear(2, 2, 3)",
        "Conv2d(1, 2, 3)",
        "ConvTranspose1d(1, 2, 3)",
        "BatchNorm1d(2)",
        "LayerNorm(2)",
        "GroupNorm(1, 2)",
        "RMSNorm(2)",
        "PReLU()",
        "Embedding(3, 2, 0)",
        "LSTM(2, 2)",
        "GRUCell(2, 2)",
        "MultiheadAttention(4, 2, add_bias_kv=True)",
    ],
)
def test_a_layer_calls_pytorchs_initialisers(layer, monkeypatch):
    def run(lib):
        calls = []
        for name in "uniform normal constant ones zeros kaiming_uniform xavier_uniform xavier_normal".split():
            for space in (lib.nn.init, lib.nn.modules.activation):
                if hasattr(space, name + "_"):
                    monkeypatch.setattr(space, name + "_", lambda t, *a, name=name, **k: calls.append([name, t.shape]))
        eval(layer, dict(vars(lib.nn)))
        return calls

    compare(run)


@pytest.mark.parametrize("options", [{"std": 0.02}, {}, {"mean": 1.0, "a": 0.0}, {"a": 1.0, "b": 3.0}, {"std": 9.0}])
def test_truncated_normal(options):
    compare(lambda lib: [lib.nn.init.trunc_normal_(lib.empty(7, 9), **options), lib.rand(1)])


@pytest.mark.parametrize(
    "steps",
    [
        "identity(m, 'weight')",
        "l1_unstructured(m, 'weight', 0.3); l1_unstructured(m, 'weight', 5); l1_unstructured(m, 'bias', 0)",
        "l1_unstructured(m, 'weight', 4, importance_scores=scores); remove(m, 'weight')",
        "random_unstructured(m, 'weight', 0.5); random_unstructured(m, 'weight', 0.5)",
        "random_structured(m, 'weight', 1, 0); random_structured(m, 'weight', 0.4, 1)",
        "ln_structured(m, 'weight', 1, 2, 0); ln_structured(m, 'weight', 1, float('inf'), 0, scores)",
        "l1_unstructured(m, 'weight', 3); ln_structured(m, 'weight', 1, 'fro', -1); remove(m, 'weight')",
        "custom_from_mask(m, 'weight', scores > 0); custom_from_mask(m, 'weight', scores < 1)",
        "l1_unstructured(m, 'bias', 1); global_unstructured([(m, 'weight'), (m, 'bias')], L1Unstructured, amount=0.4)",
        "global_unstructured([(m, 'weight')], L1Unstructured, {(m, 'weight'): scores}, amount=7)",
        "m.bias.data = L1Unstructured(2).prune(m.bias.data)",
    ],
)
def test_pruning(steps):
    def run(lib):
        prune, data, layer = part(lib, "nn.utils.prune"), Inputs(lib), lib.nn.Conv1d(3, 4, 2)
        weight = layer.weight
        exec(steps, {**vars(prune), "m": layer, "scores": data.noise(4, 3, 2)})
        (output := layer(data.noise(3, 5))).square().sum().backward()
        hooks = [type(hook).__name__ for hook in layer._forward_pre_hooks.values()]
        return output, layer.state_dict(), weight.grad, prune.is_pruned(layer), hooks

    compare(run)


@pytest.mark.parametrize(
    "source",
    [
        "l1_unstructured(m, 'weight', 1.5)",
        "l1_unstructured(m, 'weight', 7)",
        "l1_unstructured(m, 'weight', 'half')",
        "ln_structured(m, 'bias', 1, 2, 0)",
        "random_structured(m, 'weight', 1, 2)",
        "remove(m, 'weight')",
        "global_unstructured([(m, 'weight')], RandomStructured, amount=1)",
    ],
)
def test_refused_pruning_changes_nothing(source):
    def run(lib):
        layer = lib.nn.Linear(2, 3)
        with pytest.raises(Exception) as caught:
            exec(source, {**vars(part(lib, "nn.utils.prune")), "m": layer})
        return caught.type.__name__, dict(sorted(layer.state_dict().items()))

    compare(run)


@pytest.mark.parametrize(
    "change",
    [
        "",
        "layer['activation'] = 'gelu'",
        "layer['activation'] = lib.tanh",
        "layer['nhead'] = 1",
        "layer['norm_first'] = True",
        "layer['bias'] = False",
        "layer['batch_first'] = False",
        "stack['enable_nested_tensor'] = False",
        "stack['norm'] = lib.nn.Linear(8, 8)",
        "call['mask'] = lib.zeros(3, 3).bool()",
        "padding[0, 0] = True",
        "padding[2] = True",
        "call['src_key_padding_mask'] = padding * -1e9",
        "state['training'] = True",
        "state['grad'] = True",
        "state['grad'] = state['frozen'] = True",
    ],
)
def test_where_the_encoder_zeroes_padding(change):
    def run(lib):
        padding = lib.tensor([[0, 0, 0], [0, 1, 1], [0, 0, 1]]).bool()
        layer = {"d_model": 8, "nhead": 2, "dim_feedforward": 8, "dropout": 0.0, "batch_first": True}
        stack, call, state = {}, {"src_key_padding_mask": padding}, dict.fromkeys(("training", "grad", "frozen"), False)
        exec(change, locals())
        encoder = lib.nn.TransformerEncoder(lib.nn.TransformerEncoderLayer(**layer), 2, **stack)
        encoder.train(state["training"]).requires_grad_(not state["frozen"])
        with lib.set_grad_enabled(state["grad"]):
            return encoder(Inputs(lib).noise(3, 3, 8), **call)

    compare(run)


def test_block_masks():
    def run(lib):
        flex = part(lib, "nn.attention.flex_attention")
        mask = flex.create_block_mask(lambda b, h, q, k: q + b >= k, 2, None, 7, 9, "cpu", 2)
        lists = mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices
        return lists, mask.to_dense(), mask.shape, mask[1].shape, mask[:, :, 1:].shape, mask[0, 0, 3].to_dense()

    compare(run)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_moves_the_running_statistics_as_in_pytorch(reentrant):
    def run(lib):
        layer, x = lib.nn.BatchNorm1d(2), Inputs(lib).x(4, 2)
        part(lib, "utils.checkpoint").checkpoint(layer, x, use_reentrant=reentrant).pow(3).sum().backward()
        return layer.state_dict(), x.grad

    compare(run)
