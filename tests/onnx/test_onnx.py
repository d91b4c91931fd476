"""ONNX export, with ONNX Runtime as the oracle."""

import io

import pytest

import rushlight as rl
from arrays import assert_strictly_close
from onnx_sessions import exported, session_of
from rushlight import jit, nn
from traced_models import NETWORKS, Tagger, as_list, idioms, settled, words

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("error")

IDIOMS = idioms()
REFUSED = ("projected lstm", "out", "strides", "sparse inside")


def assert_agree(found, wanted):
    for ours, theirs in zip(found, as_list(wanted), strict=True):
        assert_strictly_close(ours, theirs.detach().numpy(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_agree_at_other_sizes(name):
    build, make, shape, others = NETWORKS[name]
    model = settled(build(), make(*shape))
    run = exported(
        model, make(*shape), [axis for axis, size in enumerate(shape) if any(o[axis] != size for o in others)]
    )
    for x in (make(*sizes) for sizes in (shape, *others)):
        assert_agree(run(x), model(x))


@pytest.mark.parametrize("name", [name for name in IDIOMS if name not in REFUSED])
def test_idioms_agree(name):
    function = IDIOMS[name]
    run = exported(function, rl.randn(2, 5, 8), {0: "batch", 1: "length"})
    for x in (rl.randn(2, 5, 8), rl.randn(3, 7, 8), rl.randn(1, 6, 8)):
        assert_agree(run(x), function(x))
    # Other rules serve static sizes and the oldest opset.
    x = rl.randn(2, 6, 8)
    assert_agree(exported(function, x, opset_version=16 if name in ("scatter add", "bags") else 14)(x), function(x))


@pytest.mark.parametrize("name", REFUSED)
def test_what_onnx_lacks_is_named_with_its_line(name, tmp_path):
    with pytest.raises(NotImplementedError, match=r"onnx\.export cannot export .* at \w+\.py:\d+"):
        rl.onnx.export(IDIOMS[name], rl.randn(2, 5, 8), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


WITHOUT_A_RULE = """
    ccol_indices col_indices crow_indices row_indices sampled_mm sparse_from_compressed sparse_mm_extreme
    sparse_with_values to_sparse_compressed
    _indices _nnz _values coalesce dense_dim indices is_coalesced sparse_dim sparse_from_parts sparse_mask to_dense
    to_sparse values as_strided empty_strided graph.storage_offset graph.stride resize write_out sum_to_size
    can_cast is_contiguous promote_types result_type conv_input_grad conv_weight_grad
    bernoulli exponential normal poisson random randperm standard_gamma uniform
    bitwise_left_shift bitwise_right_shift copysign cummax cummin cumprod logcumsumexp digamma erfinv lgamma polygamma
    linalg_cholesky linalg_qr linalg_solve_triangular linalg_svdvals nextafter bag_winners ctc_paths
    geqrf linalg_cholesky_ex linalg_det linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_inv_ex
    linalg_ldl_factor_ex linalg_ldl_solve linalg_lu_factor_ex linalg_lu_solve linalg_slogdet linalg_solve_matrices
    linalg_svd lu_unpack
    dequantize_weight pack_multipliers pack_quantized quantized_conv2d quantized_embedding quantized_linear
    graph.conv graph.linear graph.max_pool_bytes graph.quantized_conv graph.quantized_linear
""".split()


def test_no_native_operation_is_forgotten():
    """A function that moves from Python into Rust would otherwise stop exporting."""
    from rushlight.onnx._convert import RULES

    names = {row.name if row.name in RULES else row.name.removesuffix("_") for row in rl._C.stored_operations()}
    assert names - RULES.keys() == set(WITHOUT_A_RULE)


def test_guards_stop_a_run():
    def function(x):
        return x + 1 if x.size(0) > 2 and x.sum() > 0 else x

    with pytest.warns(jit.TracerWarning):
        run = exported(function, rl.ones(3), [0])
    assert run(rl.ones(4))[0].tolist() == [2] * 4
    with pytest.raises(Exception, match=r"holds only if x.size\(0\) > 2"):
        run(rl.ones(2))
    with pytest.raises(Exception, match="holds only if"):
        run(-rl.ones(4))
    with pytest.raises(RuntimeError, match="axis 0 of 'x' cannot be dynamic"):
        exported(lambda x: x.view(len(x), -1), rl.ones(3, 2), [0])


def test_names_axes_and_modes(tmp_path):
    model, path = Tagger().train(), tmp_path / "model.onnx"
    axes = {"words": {0: "batch", 1: "length"}, "tags": {0: "batch", 1: "length"}}
    rl.onnx.export(model, (words(2, 3),), path, output_names=["tags"], dynamic_axes=axes, do_constant_folding=True)
    assert model.training and model.lstm.training
    session = session_of(str(path))
    assert [(port.name, port.shape) for port in session.get_inputs()] == [("words", ["batch", "length"])]
    assert [port.name for port in session.get_outputs()] == ["tags", "output.1"]
    assert session.get_outputs()[0].shape == ["batch", "length", 4]
    assert "head.weight" in {tensor.name for tensor in onnx.load(path).graph.initializer}
    for options in ({"dynamic_axes": {"y": [0]}}, {"dynamic_axes": {"words": [2]}}, {"output_names": ["words"]}):
        with pytest.raises(ValueError, match=r"onnx\.export"):
            rl.onnx.export(model, words(2, 3), **options)
    with pytest.warns(UserWarning, match="writes opset 14"):
        assert rl.onnx.export(model, words(2, 3), opset_version=11).opset_import[0].version == 14


def test_a_loaded_model_exports():
    model, file = Tagger().eval(), io.BytesIO()
    jit.trace(model, words(2, 3)).save(file)
    loaded, x = jit.load(io.BytesIO(file.getvalue())), words(3, 5)
    proto = rl.onnx.export(loaded, words(2, 3), dynamic_shapes={"words": {0: "batch", 1: "length"}})
    assert_agree(session_of(proto.SerializeToString()).run(None, {"words": x.numpy()}), model(x))


def test_weights_as_inputs_or_in_a_second_file(tmp_path, monkeypatch):
    model, x = nn.Linear(40, 30), rl.randn(2, 40)
    bare = session_of(rl.onnx.export(model, x, export_params=False).SerializeToString())
    given = {"input": x, **model.state_dict()}
    assert_agree(bare.run(None, {name: tensor.numpy() for name, tensor in given.items()}), model(x))
    monkeypatch.setattr(rl.onnx, "_LARGEST_WEIGHTS", 1000)
    rl.onnx.export(model, x, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size == model.weight.nbytes
    assert_agree(session_of(str(tmp_path / "model.onnx")).run(None, {"input": x.numpy()}), model(x))
