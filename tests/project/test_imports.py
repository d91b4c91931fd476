"""Imports point one way, between the crates and between the Python packages."""

import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "rushlight"

# Each name may use those on earlier lines only.
CRATES = """
    rushlight-base rushlight-faer rushlight-vision
    rushlight-cpu
    rushlight-cuda rushlight-fourier rushlight-linalg
    rushlight-tensor
    rushlight-graph
    rushlight
    rushlight-c rushlight-model
    rushlight-bindings rushlight-runtime
"""
PACKAGES = """
    _C _support
    _tensor
    backends compiler futures memory overrides random storage testing types version
    _as_torch autograd
    _ops
    amp
    cpu cuda fft linalg masked multiprocessing signal sparse special
    accelerator distributed utils
    _transforms
    nn
    _library _source distributions func jit optim profiler
    library ops quantization serialization
    ao hub onnx safetensors
    vision
    cli
    __init__ __main__
"""
# PyTorch's names that stand below what they are made of. Their packages load them on first use.
OUT_OF_PLACE = {
    "_as_torch/pickles.py": "nn",
    "_ops/_control_flow.py": "utils",
    "autograd/functional.py": "_transforms",
    "autograd/forward_ad.py": "_transforms",
    "autograd/profiler.py": "profiler",
    "distributed/launch.py": "cli",
    "distributed/optim/zero_redundancy_optimizer.py": "nn optim utils",
    "distributed/run.py": "cli",
    "distributed/utils.py": "nn",
    "utils/flop_counter.py": "nn",
    "utils/model_zoo.py": "hub",
}


def levels(table):
    return {name: level for level, line in enumerate(table.splitlines()) for name in line.split()}


def test_crates_use_only_those_below_them():
    level = levels(CRATES)
    manifests = [tomllib.loads(path.read_text()) for path in ROOT.glob("rust/*/Cargo.toml")]
    assert {manifest["package"]["name"] for manifest in manifests} == set(level)
    for manifest in manifests:
        name = manifest["package"]["name"]
        tables = [manifest, *manifest.get("target", {}).values()]
        used = {other for table in tables for kind in table if kind.endswith("dependencies") for other in table[kind]}
        assert [other for other in used if level.get(other, -1) >= level[name]] == [], name
        assert "pyo3" not in used or name == "rushlight-bindings"


def imported_on_loading(path):
    """The parts of rushlight that a file imports, outside its functions and its blocks for type checkers."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            names = [[*start, *(node.module.split(".") if node.module else ()), alias.name] for alias in node.names]
        else:
            continue
        yield from (name[1] for name in names if name[0] == "rushlight" and len(name) > 1)


def test_python_packages_import_only_those_below_them():
    level, upwards = levels(PACKAGES), []
    for path in sorted(PACKAGE.rglob("*.py")):
        file = path.relative_to(PACKAGE)
        own = file.parts[0].removesuffix(".py")
        if file.parts[:2] == ("_as_torch", "vision"):
            continue  # Only the real torchvision, which stands on everything, causes it to be loaded.
        assert own in level, f"{own} needs a place in PACKAGES"
        allowed = (own, *OUT_OF_PLACE.get(file.as_posix(), "").split())
        used = {other for other in imported_on_loading(path) if other not in allowed}
        upwards += [f"{file} imports {other}" for other in used if level.get(other, -1) >= level[own]]
    assert upwards == []
