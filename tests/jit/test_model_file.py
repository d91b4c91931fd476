"""The model file: what released versions stored, the self-check, and bad files."""

import io
import json
import random
import struct
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import _C, jit, nn
from traced_models import GPT, assert_same_bits, words

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = (FIXTURES / "model-0.1.rlm").read_bytes()
HEADER = struct.Struct("<8sIIQQ")


def load(contents, **options):
    return jit.load(io.BytesIO(contents), **options)


def contents_of(traced, **options):
    file = io.BytesIO()
    traced.save(file, **options)
    return file.getvalue()


def taken_apart(contents):
    """The graph and each tensor's description and elements, read as docs/model-format.md says."""
    _, _, count, graph_length, _ = HEADER.unpack_from(contents)
    place, tensors = 36 + graph_length, []
    for _ in range(count):
        dtype, rank = contents[place : place + 2]
        description = contents[place : place + 2 + 9 * rank]
        size = [1, 1, 1, 2, 4, 8, 2, 2, 4, 8][dtype]
        for length in struct.unpack(f"<{rank}Q", description[2 + rank :]):
            size *= length
        start = -(-(place + len(description)) // 64) * 64
        tensors.append([description, contents[start : start + size]])
        place = start + size
    return json.loads(contents[36 : 36 + graph_length]), tensors


def sealed(body, count, graph_length, version=1):
    header = HEADER.pack(b"RUSHLMDL", version, count, graph_length, 36 + len(body) + 4)
    return header + struct.pack("<I", zlib.crc32(header)) + body + struct.pack("<I", zlib.crc32(body))


def put_together(graph, tensors, version=1):
    body = source = json.dumps(graph, separators=(",", ":")).encode()
    for description, elements in tensors:
        body += description
        body += bytes(-(36 + len(body)) % 64) + elements
    return sealed(body, len(tensors), len(source), version)


def test_the_released_file_opens_and_passes_its_self_check():
    model = load(RELEASED)
    assert model.verify().ok
    stored = json.loads((FIXTURES / "model-0.1.json").read_text())
    rl.testing.assert_close(model(rl.tensor(stored["input"])), rl.tensor(stored["output"]))


def test_the_file_is_as_documented():
    contents = contents_of(jit.trace(GPT().eval(), words(1, 3)))
    assert put_together(*taken_apart(contents)) == contents
    assert contents_of(load(contents)) == contents


def test_released_operations_keep_their_signatures():
    """Files name operations and arguments. One may be added, if it has a default, but none may go or change."""
    today = {}
    for row in _C.stored_operations():
        today.setdefault(row.name, []).append((row.flag_bits, {keyword: rest for keyword, *rest in row.parameters}))
    wider = {"Tensor": "TensorOrNumber", "Sizes": "Ints", "Ints": "Sizes", "Int": "Scalar", "Float": "Scalar"}

    def still_takes(released, flags, parameters):
        for keyword, (kind, takes_none, default) in released["parameters"].items():
            own = parameters.get(keyword)
            if (
                own is None
                or own[0] not in (kind, wider.get(kind))
                or own[1] < takes_none
                or default not in ("", own[2])
            ):
                return False
        added = parameters.keys() - released["parameters"].keys()
        return all(parameters[keyword][2] for keyword in added) and flags & released["writes"] == released["writes"]

    for path in FIXTURES.glob("operations-*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        assert len(rows) > 250
        assert [row for row in rows if not any(still_takes(row, *own) for own in today.get(row["name"], ()))] == []


@pytest.mark.parametrize(
    "dtype", [rl.bool, rl.uint8, rl.int8, rl.int16, rl.int32, rl.int64, rl.half, rl.bfloat16, rl.double]
)
def test_weights_keep_their_values_and_their_order_in_memory(dtype):
    model = nn.Module()
    whole = (rl.randn(2, 3, 4, 5) * 9).to(dtype)
    tensors = [
        whole.to(memory_format=rl.channels_last),
        whole[0, :, ::2].mT,
        whole[0, 0, 0, 0],
        whole[:0],
        whole[:1].expand(3, -1, -1, -1),
    ]
    for place, tensor in enumerate(tensors):
        model.register_buffer(f"graph{place}", tensor)
    model.forward = lambda x: x + model.graph0
    loaded = load(contents_of(jit.trace(model, whole)))
    assert_same_bits(loaded.state_dict(), model.state_dict())
    assert loaded.graph0.stride() == tensors[0].stride()


def test_the_self_check_tells_rounding_from_damage_and_says_where():
    rl.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh())
    loaded = load(contents_of(jit.trace(model, rl.randn(3, 4))))
    assert str(loaded.verify()).startswith("identical")
    weight = loaded.get_parameter("2.weight").detach()
    for factor, verdict in ((1 + 1e-6, "within tolerance"), (1.01, "failed"), (float("nan"), "failed")):
        weight *= factor
        found = loaded.verify()
        assert (found.verdict, found.ok, found.tolerance) == (verdict, found.error <= 1e-4, 1e-4)
        assert found.first_difference.startswith("step 2, linear at test_model_file.py")
        assert found.first_difference.endswith(" in layer 2") and found.first_difference in str(found)


def test_the_self_check_passes_with_other_kernels(run_python, tmp_path, monkeypatch):
    jit.trace(GPT().eval(), words(2, 9)).save(tmp_path / "model.rlm")
    monkeypatch.setenv("RUSHLIGHT_SIMD", "scalar")
    script = f"import rushlight; print(rushlight.jit.load({str(tmp_path / 'model.rlm')!r}).verify().ok)"
    assert run_python(script) == "True\n"


def test_the_self_check_and_extra_files_are_optional():
    secret = rl.tensor([1234.5678])
    traced = jit.trace(rl.neg, secret)
    assert secret.numpy().tobytes() in contents_of(traced)
    bare = contents_of(traced, self_check=False, _extra_files={"labels": "é"})
    assert secret.numpy().tobytes() not in bare
    files = {"labels": ""}
    with pytest.raises(ValueError, match="without a self-check"):
        load(bare, _extra_files=files).verify()
    assert files == {"labels": "é".encode()}


def test_errors_say_what_is_wrong_with_a_file(tmp_path):
    for length in (*range(45), *range(45, len(RELEASED), 97), len(RELEASED) - 1):
        with pytest.raises(jit.ModelFileError, match="truncated"):
            load(RELEASED[:length])
    for place in (*range(8, 45), *range(45, len(RELEASED), 23), len(RELEASED) - 1):
        with pytest.raises(jit.ModelFileError, match="damaged"):
            load(RELEASED[:place] + bytes([RELEASED[place] ^ 16]) + RELEASED[place + 1 :])
    graph, tensors = taken_apart(RELEASED)
    step = graph["steps"][0]
    changes = [{"op": "teleport"}, {"args": {**step["args"], "gently": True}}, {"repeat": 2}]
    newer = [put_together({**graph, "steps": [{**step, **change}, *graph["steps"][1:]]}, tensors) for change in changes]
    for contents in (put_together(graph, tensors, version=3), *newer):
        with pytest.raises(jit.ModelFileError, match="newer than this rushlight"):
            load(contents)
    with pytest.raises(jit.ModelFileError, match="damaged"):
        load(RELEASED + b"\n")
    rl.save({}, tmp_path / "checkpoint.pt")
    with pytest.raises(jit.ModelFileError, match=r"not a rushlight model file.*zip archive"):
        jit.load(tmp_path / "checkpoint.pt")


@pytest.mark.parametrize("size", [1 << 28, 1 << 40, (1 << 63) - 1, (1 << 64) - 1])
def test_sizes_are_checked_before_anything_is_allocated(size):
    graph, tensors = taken_apart(RELEASED)
    tensors[0][0] = tensors[0][0][:-8] + struct.pack("<Q", size)
    rl.memory.reset_peak()
    before = rl.memory.stats()["peak_bytes"]
    for contents in (put_together(graph, tensors), sealed(b"{}", 1, size), sealed(b"{}", min(size, 2**32 - 1), 2)):
        with pytest.raises(jit.ModelFileError, match="damaged"):
            load(contents)
    assert rl.memory.stats()["peak_bytes"] == before


def test_a_file_cannot_write_to_the_weights_that_runs_share():
    graph, tensors = taken_apart(RELEASED)
    graph["steps"].append({"op": "zero_", "args": {"input": "%1"}, "results": [], "line": ""})
    with pytest.raises(RuntimeError, match="would write to a weight"):
        load(put_together(graph, tensors))(words(1, 3) % 10)


ODDITIES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    1 << 40,
    -(1 << 63),
    1 << 70,
    0.5,
    "",
    "%0",
    "%3",
    "%20",
    "%999",
    "nan",
    "int8",
    "...",
    "a.b",
    "_trace",
    "\0",
    [],
    [[]],
    [-1, 0],
    {},
]


NAMES = [row.name for row in _C.stored_operations()]


def mutate(graph, rng):
    places = []

    def collect(holder):
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            places.append((holder, key))
            if isinstance(item, dict | list):
                collect(item)

    collect(graph)
    (holder, key), (other, other_key) = rng.sample(places, 2)
    if rng.random() < 0.15:
        del holder[key]
    elif key == "op":
        holder[key] = rng.choice(NAMES)
    else:
        holder[key] = json.loads(json.dumps(other[other_key] if rng.random() < 0.3 else rng.choice(ODDITIES)))


@contextmanager
def memory_limit(room):
    rl.memory.set_limit(rl.memory.stats()["live_bytes"] + room)
    try:
        yield
    finally:
        rl.memory.set_limit(None)


def test_mutated_files_with_true_checksums_give_errors_and_nothing_worse():
    """A panic is no `Exception`, so it would end the test."""
    rng, (graph, tensors) = random.Random(0), taken_apart(RELEASED)
    _, _, count, graph_length, _ = HEADER.unpack_from(RELEASED)
    source, x, outcomes = json.dumps(graph), words(2, 4) % 10, {"refused": 0, "failed": 0, "ran": 0}
    with memory_limit(64 << 20):
        for turn in range(1200):
            if turn % 3:
                mutate(graph := json.loads(source), rng)
                contents = put_together(graph, tensors)
            else:
                body = bytearray(RELEASED[36:-4])
                for _ in range(rng.choice([1, 1, 8])):
                    body[rng.randrange(graph_length if turn % 2 else 0, len(body))] = rng.choice(
                        [0, 1, 9, 49, 127, 255]
                    )
                contents = sealed(bytes(body), count, graph_length)
            try:
                model = load(contents)
            except jit.ModelFileError:
                outcomes["refused"] += 1
                continue
            try:
                assert model.graph
                model.verify()
                model(x)
                outcomes["ran"] += 1
            except (RuntimeError, ValueError, TypeError, IndexError):
                outcomes["failed"] += 1
    assert min(outcomes.values()) > 10, outcomes


@pytest.mark.parametrize("name", ["maximum_", "minimum_"])
def test_an_in_place_form_that_python_does_not_offer_runs(name):
    x, y = rl.tensor([-3.0, 2.0]), rl.tensor([1.0, 2.0])
    graph, tensors = taken_apart(contents_of(jit.trace(lambda x, y: x.clone().hypot_(y), (x, y))))
    graph["steps"][-1]["op"] = name
    wanted = getattr(x, name[:-1])(y)
    assert load(put_together(graph, tensors))(x, y).tolist() == wanted.tolist()
