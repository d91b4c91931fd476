"""Trace and export every operator on PyTorch's samples, and compare with rushlight itself on other inputs.

    python tests/parity/traced_conformance.py [PATTERN ...] [--samples 4] [--dtype float32]

Each trace runs on the sample, on other values, and on a longer first dimension. It may refuse an input, but it must
never give another answer than Python: that is `WRONG`. In the ONNX model, first dimensions are dynamic.
"""

import argparse
import collections
import io
import json
import sys
import warnings

import conformance
import numpy as np
import onnxruntime
import torch

import rushlight as rl
from rushlight.jit import _trees

# Other values would break what these ask of their input, and an ONNX value cannot change its rank with a size.
SKIPPED = ["bucketize", "searchsorted", "squeeze", *conformance.UNSPECIFIED_VALUES]


def variations(tensors):
    yield tensors
    yield [t.flip(0) * 0.75 if t.is_floating_point() and t.dim() else t for t in tensors]
    first = tensors[0].shape[:1]
    if first:
        yield [rl.cat([t, t[:1], t]) if t.shape[:1] == first else t for t in tensors]
        yield [t[:1] if t.shape[:1] == first else t for t in tensors]


def arrays(result):
    return [conformance.to_numpy(rl.as_tensor(leaf)) for leaf in conformance.flatten(result) if leaf is not None]


def judge(run, function, tensors, tolerance):
    for inputs in variations(tensors):
        try:
            wanted = arrays(function(*(t.clone() for t in inputs)))
        except Exception:
            continue
        try:
            found = run([t.clone() for t in inputs])
        except Exception as error:
            yield "guarded" if "the trace" in str(error) else "refused", f"{[list(t.shape) for t in inputs]} {error}"
            continue
        same = len(found) == len(wanted) and all(
            a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
            for a, b in zip(found, wanted, strict=True)
        )
        yield "ok" if same else "WRONG", f"{[list(t.shape) for t in inputs]} gives {found}, not {wanted}"


def onnx_runner(traced, tensors):
    ports = json.loads(traced._trace.native.source)["inputs"]
    axes = {port["name"]: [0] for port in ports if port["shape"] and 0 not in port["fixed"]}
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    rl.onnx.export(traced, tuple(tensors), file, dynamic_axes=axes)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda inputs: session.run(None, {port["name"]: t.numpy() for port, t in zip(ports, inputs, strict=True)})


def outcomes(op, sample):
    """Yields (where, verdict, details)."""
    operator = conformance.resolve(rl, op.name, conformance.is_method(op))
    args, kwargs = conformance.carry(((sample.input, *sample.args), sample.kwargs), rl, "cpu", False, [])
    leaves = {}
    try:
        tree = _trees.flatten(args, "x", leaves)
        operator(*conformance.carry((sample.input, *sample.args), rl, "cpu", False, []), **kwargs)
    except Exception:
        return
    tensors = list(leaves.values())

    def function(*inputs):
        return operator(*_trees.build(tree, iter(inputs)), **kwargs)

    try:
        traced = rl.jit.trace(function, tuple(tensors))
    except Exception as error:
        if "must return a tensor" not in str(error):
            yield "trace", "refused", repr(error)
        return
    if traced._trace.notes["random"] or not tensors:
        return
    yield from (("trace", *found) for found in judge(lambda inputs: arrays(traced(*inputs)), function, tensors, 0))
    if all(tensor.numel() for tensor in tensors):
        try:
            run = onnx_runner(traced, tensors)
        except Exception as error:
            yield "onnx", "lacking" if isinstance(error, NotImplementedError) else "refused", repr(error)
        else:
            yield from (("onnx", *found) for found in judge(run, function, tensors, 1e-4))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--samples", type=int, default=4, help="for each operator")
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype, counts = getattr(torch, args.dtype), collections.Counter()
    for op in conformance.select(args.patterns):
        if dtype not in op.supported_dtypes("cpu") or conformance.matches(op.name, SKIPPED):
            continue
        torch.manual_seed(0)
        samples, shown = list(op.sample_inputs("cpu", dtype)), set()
        for sample in samples[:: max(1, len(samples) // args.samples)]:
            for where, verdict, details in outcomes(op, sample):
                counts[where, verdict] += 1
                if verdict != "ok" and (where, verdict) not in shown:
                    shown.add((where, verdict))
                    print(f"{where:6}{verdict:8}{op.full_name} {' '.join(details.split())[:300]}", flush=True)
    print(", ".join(f"{where} {verdict}: {count}" for (where, verdict), count in sorted(counts.items())))
    return int(any(verdict == "WRONG" for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
