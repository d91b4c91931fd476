"""Running exported models in ONNX Runtime. A test that does so is skipped if that is not installed."""

import io

import pytest

import rushlight as rl


def session_of(model):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def exported(model, example, axes=(), **options):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    rl.onnx.export(model, example, file, input_names=["x"], dynamic_axes={"x": axes}, **options)
    onnx.checker.check_model(onnx.load_from_string(file.getvalue()), full_check=True)
    session = session_of(file.getvalue())
    return lambda x: session.run(None, {"x": x.numpy()})
