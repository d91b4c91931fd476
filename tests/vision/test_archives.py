"""RecordIO shards, the command that writes them, and tar archives."""

import gzip
import os
import pickle
import random
import shutil
import signal
import struct
import sys
import tarfile
import types
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rushlight as rl
from rushlight import _C, cli
from rushlight.utils.data import DataLoader
from rushlight.vision import transforms as T
from rushlight.vision.datasets import RecordIO, TarImages
from vision_files import InPython, numbered, numbers, tar_of, write_files

GO = Path(__file__).parents[1] / "fixtures" / "recordio"
GO_LABELS = [2] * 4 + [1] * 4 + [0] * 4
# The original tool's shard for the image `aa bb cc` with label 2.
WORKED = bytes.fromhex(
    "04030201 d17c0da5 01000000 4f000000 01000000 ff060000734e61507059 01410000 61aa3639 39000000"
    "2dff810301010b496d6167655265636f726401ff8200 01020105496d616765010a00 01054c6162656c0104000000"
    "0aff820103aabbcc010400"
)


def pack(*arguments):
    return cli.main(["recordio", *map(str, arguments)])


def raw_records(dataset):
    return [(data, label) for _, data, label in dataset._records(0, 1, None)]


def chunk(body, count, compressor=0):
    return struct.pack("<5I", 0x01020304, zlib.crc32(body), compressor, len(body), count) + body


def test_the_original_tools_shards_are_read():
    dataset = RecordIO(GO / "shards")
    assert len(dataset) == 12 and [label for _, label in dataset] == GO_LABELS
    for (image, _), path in zip(dataset, sorted(GO.glob("images/*/*")), strict=True):
        np.testing.assert_array_equal(image, Image.open(path).convert("RGB"))


def test_the_original_tools_spellings_give_its_records(tmp_path, capsys):
    flags = (
        f"-label={GO}/label.txt",
        f"-dataset={GO}/images",
        "-output",
        tmp_path,
        "-recordsPerShard=5",
        "-shuffle=false",
    )
    assert pack(*flags) == 0
    assert sorted(os.listdir(tmp_path)) == [*sorted(os.listdir(GO / "shards")), "recordio-counts.json"]
    assert raw_records(RecordIO(tmp_path)) == raw_records(RecordIO(GO / "shards"))
    assert "12 of 12 images (100%)" in capsys.readouterr().err


def test_the_bytes_written_are_the_original_tools():
    encoder = _C.ShardEncoder()
    assert encoder.push(b"\xaa\xbb\xcc", 2) + encoder.flush() == WORKED


def test_any_record_round_trips_and_chunks_stay_within_32_mib(tmp_path):
    records = [
        (bytes(size), label) for size in (0, 1, 127, 128, 70000) for label in (0, 1, 64, -1, 2**63 - 1, -(2**63))
    ]
    records += [(bytes(20 << 20), 1), (bytes(13 << 20), 2)]
    encoder = _C.ShardEncoder()
    (tmp_path / "data-00000").write_bytes(b"".join(encoder.push(*record) for record in records) + encoder.flush())
    assert raw_records(RecordIO(tmp_path)) == records
    assert [count for _, count in _C.scan_shard(str(tmp_path / "data-00000"))] == [31, 1]


def test_other_compressors_and_type_numbers(tmp_path):
    newer = WORKED[42:].replace(b"\x2d\xff\x81", b"\x2c\x7f").replace(b"\xff\x82", b"\xff\x80")
    body = struct.pack("<I", len(newer)) + newer
    (tmp_path / "data-00000").write_bytes(chunk(body * 2, 2) + chunk(b"", 0) + chunk(gzip.compress(body), 1, 2))
    assert raw_records(RecordIO(tmp_path)) == [(b"\xaa\xbb\xcc", 2)] * 3


def test_without_a_label_file_the_sorted_folders_serve_and_the_shuffle_repeats(tmp_path):
    root = write_files(tmp_path / "in", {**numbered(20), "c0/Thumbs.db": b"x", ".DS_Store": b"x", "c1/._a.png": b"x"})
    orders = []
    for name in "ab":
        assert pack("--dataset", root, "--output", tmp_path / name, "--records-per-shard", 6) == 0
        orders.append(numbers(RecordIO(tmp_path / name)))
    assert sorted(orders[0]) == [(n, n % 3) for n in range(20)]
    assert orders[0] == orders[1] != sorted(orders[0], key=lambda pair: pair[1])
    assert len(list(tmp_path.glob("a/data-*"))) == 4


@pytest.mark.parametrize(
    "text, encoding, labels",
    [
        ("c1\r\ncafé\r\n\r\n", "utf-8-sig", [1, 0]),
        ("  café \nunused\nunused\nc1", "utf-8", [0, 3]),
        ("c1\r\ncafé\r\n", "utf-16", [1, 0]),
        ("c1\rcafé", "utf-8", [1, 0]),
    ],
)
def test_label_files_as_people_save_them(tmp_path, text, encoding, labels):
    root = write_files(tmp_path / "in", numbered(2, 2))
    (root / "c0").rename(root / unicodedata.normalize("NFD", "café"))
    (tmp_path / "label.txt").write_bytes(text.encode(encoding))
    assert pack("--dataset", root, "--label", tmp_path / "label.txt", "--output", tmp_path / "out") == 0
    assert sorted(numbers(RecordIO(tmp_path / "out"))) == list(enumerate(labels))


@pytest.mark.parametrize(
    "text, message",
    [
        (b"red\ngreen\n", "no line for the folder 'blue'"),
        (b"red\ngreen\nblue\nred", "line 1 and line 4"),
        (b"\xe9", "UTF-8"),
    ],
)
def test_a_bad_label_file_is_an_error(tmp_path, capsys, text, message):
    (tmp_path / "label.txt").write_bytes(text)
    assert pack("--dataset", GO / "images", "--label", tmp_path / "label.txt", "--output", tmp_path / "out") == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_existing_shards_are_kept(tmp_path, capsys):
    write_files(tmp_path, {"data-00007": b"mine"})
    assert pack("--dataset", GO / "images", "--output", tmp_path) == 1
    assert "data-00007" in capsys.readouterr().err and os.listdir(tmp_path) == ["data-00007"]


@pytest.mark.parametrize("function", ["fsync", "rename"])
def test_an_interrupted_run_leaves_no_whole_set(tmp_path, monkeypatch, function):
    real, calls = getattr(os, function), []

    def interrupt_the_third(*arguments):
        calls.append(1)
        if len(calls) == 3:
            with pytest.raises(FileNotFoundError, match="not a complete set"):  # as a kill would leave it
                RecordIO(tmp_path)
            signal.raise_signal(signal.SIGTERM)
        real(*arguments)

    monkeypatch.setattr(os, function, interrupt_the_third)
    assert pack("--dataset", GO / "images", "--output", tmp_path, "--records-per-shard", 5) == 130
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "bad checksum"),
        (lambda data: data[:16] + b"\4" + data[17:], "more records"),
        (lambda data: data[:16] + b"\0" + data[17:], "more records"),
        (lambda data: data[:16] + b"\6" + data[17:], "truncated"),
        (lambda data: b"<html>Not Found</html>", "no RecordIO chunk"),
        (lambda data: chunk(b"\xff" * 4, 1), "limit"),
        (lambda data: chunk(b"\1\0\0\0x", 1), "record 0 is not an image"),
        (lambda data: WORKED, "record 0: it is not an image"),
    ],
)
def test_a_bad_shard_is_named(tmp_path, damage, message):
    path = shutil.copytree(GO / "shards", tmp_path / "shards") / "data-00001"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(OSError, match=f"data-00001.*{message}"):
        list(RecordIO(path.parent, T.ToTensor()))
    path.unlink()
    with pytest.raises(FileNotFoundError, match="no data-00001"):
        RecordIO(path.parent)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_tar_archives_as_people_make_them(tmp_path, form, compress):
    top = "./données/" + "long " * 20
    files = {f"{top}/{name.upper()}": data for name, data in numbered(7).items()}
    strays = [f"{top}/C0/._000.PNG", f"{top}/.DS_Store", f"{top}/cover.jpg", "__MACOSX/C0/0.png", "README"]
    links = [(f"{top}/C2/soft.png", tarfile.SYMTYPE, "../C1/001.PNG")]
    links += [(f"{top}/C2/hard.png", tarfile.LNKTYPE, f"{top}/C0/003.PNG")] * (form != tarfile.USTAR_FORMAT)
    (tmp_path / "a.tar").write_bytes(compress(tar_of({**dict.fromkeys(strays, b"junk"), **files}, form, links)))
    dataset = TarImages(tmp_path / "a.tar")
    assert dataset.classes == ["C0", "C1", "C2"]
    assert sorted(numbers(dataset)) == sorted([(n, n % 3) for n in range(7)] + [(1, 2), (3, 2)][: len(links)])


def test_a_tar_archives_classes_can_be_given(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_of(numbered(2, 1)))
    assert numbers(TarImages(tmp_path / "a.tar", classes=["b", "c0"], shuffle=False)) == [(0, 1), (1, 1)]
    with pytest.raises(ValueError, match="c0"):
        TarImages(tmp_path / "a.tar", classes=["b"])


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:1600], "truncated"),
        (lambda data: data[:2048], "truncated"),
        (lambda data: gzip.compress(data)[:-20], "truncated"),
        (lambda data: gzip.compress(data)[:-8] + bytes(8), "checksum"),
        (lambda data: data[:1024] + b"x" + data[1025:], "byte 1024 has a bad checksum"),
        (lambda data: data[:1536] + b"x" + data[1537:], "c1/001.png: it is not an image"),
        (lambda data: b"PK\3\4", "not a tar archive"),
        (lambda data: b"", "not a tar archive"),
        (lambda data: tar_of({"1.png": b""}), "no images in class folders"),
        (lambda data: tar_of({}, links=[("a/1.png", tarfile.SYMTYPE, "1.png")]), "a/1.png is neither"),
        (lambda data: tar_of({"a" * 2**20: b""}), "limit"),
    ],
)
def test_a_bad_tar_archive_is_named(tmp_path, damage, message):
    (tmp_path / "bad.tar").write_bytes(damage(tar_of(numbered(4))))
    with pytest.raises(OSError, match=f"bad.tar.*{message}"):
        list(TarImages(tmp_path / "bad.tar", T.ToTensor()))


@pytest.fixture(params=["recordio", "tar", "tar.gz"])
def stream(request, tmp_path):
    files = numbered(47)
    if request.param == "recordio":
        pack("--dataset", write_files(tmp_path / "in", files), "--output", tmp_path / "out", "--records-per-shard", 10)
        return lambda *arguments, **options: RecordIO(tmp_path / "out", *arguments, **options)
    (tmp_path / "a").write_bytes((bytes if request.param == "tar" else gzip.compress)(tar_of(files)))
    return lambda *arguments, **options: TarImages(tmp_path / "a", *arguments, **options)


@pytest.mark.parametrize("ranks, workers, drop_last", [(1, 0, False), (3, 2, False), (3, 2, True), (5, 11, False)])
def test_ranks_and_workers_share_out_every_sample_once(stream, ranks, workers, drop_last):
    seen = []
    for rank in range(ranks):
        dataset = stream(T.PILToTensor(), shuffle=True, buffer_size=4, rank=rank, world_size=ranks, drop_last=drop_last)
        batches = list(DataLoader(dataset, 4, num_workers=workers))
        own = [pair for x, labels in batches for pair in zip(x[:, 0, 0, 0].tolist(), labels.tolist(), strict=True)]
        assert len(own) == len(dataset) and (not drop_last or len(own) == 47 // ranks)
        seen += own
    assert len(set(seen)) == len(seen) == (45 if drop_last else 47)
    assert set(seen) <= {(n, n % 3) for n in range(47)}


def test_the_rank_is_the_process_groups_even_if_that_starts_later(stream, monkeypatch):
    dataset = stream()
    group = types.SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 1, get_world_size=lambda: 2)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "rushlight.distributed", group)
        sent_to_a_worker = pickle.dumps(dataset)
    assert sorted(numbers(pickle.loads(sent_to_a_worker))) == sorted(numbers(stream(rank=1, world_size=2)))


def test_the_order_follows_the_seed_and_changes_each_epoch(stream):
    dataset, orders = stream(shuffle=True), []
    for _ in range(2):
        rl.manual_seed(1)
        orders.append([numbers(dataset), numbers(dataset)])
    assert orders[0] == orders[1] and orders[0][0] != orders[0][1]


@pytest.mark.parametrize("drop_last", [False, True])
def test_threads_and_processes_give_the_same_batches(stream, drop_last):
    transform, results = T.Compose([T.RandomCrop(4, 2), T.ColorJitter(0.5), T.ToTensor()]), []
    for way in transform, InPython(transform):
        dataset = stream(way, shuffle=True, buffer_size=5)
        rl.manual_seed(0)
        results.append(
            [[part.tolist() for part in batch] for batch in DataLoader(dataset, 5, num_workers=2, drop_last=drop_last)]
        )
    assert results[0] == results[1] and len(results[0]) == (8 if drop_last else 10)


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) or 1)
        piece = chance.choice(
            [chance.randbytes(1), b"\xff" * 4, b"\xff\xff\xff\x3f", b"\0" * 4, b"77777777777", b"\x80\xff"]
        )
        data[at : at + chance.choice([len(piece)] * 8 + [0, 9999])] = piece
    return bytes(data)


def with_tar_checksums(data):
    blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block[:148]) + 256 + sum(block[156:]))
    return b"".join(blocks)


def read_mutants(folder, rounds):
    """Checksums are often put right again, so that the damage reaches the parsers behind them."""
    from rushlight.vision.datasets._idx import read_idx

    chance, path = random.Random(0), Path(folder, "data-00000")
    shard, plain = (GO / "shards" / "data-00000").read_bytes(), WORKED[38:] * 3
    names = {"é" * 60 + "/" + name: data for name, data in numbered(2).items()}
    tars = [tar_of(names, form).rstrip(b"\0") + bytes(1024) for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    idx = struct.pack(">4I", 0x803, 2, 3, 3) + bytes(18)
    cases = {
        "idx": (lambda: read_idx(path, 3), [lambda: mutated(idx, chance), lambda: mutated(gzip.compress(idx), chance)]),
        "recordio": (
            lambda: raw_records(RecordIO(folder)),
            [
                lambda: mutated(shard, chance),
                lambda: chunk(mutated(shard[20:], chance), 5, 1),
                lambda: chunk(mutated(plain, chance), 3),
                lambda: chunk(mutated(gzip.compress(plain, mtime=0), chance), 3, 2),
            ],
        ),
        "tar": (
            lambda: raw_records(TarImages(path)),
            [
                lambda: with_tar_checksums(mutated(chance.choice(tars), chance)),
                lambda: gzip.compress(with_tar_checksums(mutated(chance.choice(tars), chance)), 1),
                lambda: mutated(gzip.compress(tars[0], 1, mtime=0), chance),
            ],
        ),
    }
    for name, (read, makers) in cases.items():
        refused = 0
        for _ in range(rounds):
            path.write_bytes(chance.choice(makers)())
            try:
                read()
            except OSError as error:
                assert str(folder) in str(error), error
                refused += 1
        assert rounds / 4 < refused < rounds, (name, refused)


def test_mutated_files_cause_no_panic_and_no_huge_allocation(tmp_path, run_python):
    run_python(f"""
        import resource, runpy, sys
        sys.path.insert(0, {str(Path(__file__).parents[1] / "support")!r})
        tests = runpy.run_path({__file__!r})
        taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + (64 << 20),) * 2)
        tests["read_mutants"]({str(tmp_path)!r}, 1000)
    """)
