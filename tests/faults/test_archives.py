"""Tar archives, shard sets and label files give the right labels, or an error."""

import gzip
import pickle
import random
import shutil
import tarfile
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import cli
from rushlight.utils.data import DataLoader
from rushlight.vision import transforms as T
from rushlight.vision.datasets import RecordIO, TarImages
from vision_files import numbered, numbers, tar_of, write_files

GO = Path(__file__).parents[1] / "fixtures" / "recordio"
A, B = numbered(2).values()


def opened(tmp_path, data, *arguments, **options):
    (tmp_path / "shard.tar").write_bytes(data)
    return TarImages(tmp_path / "shard.tar", *arguments, shuffle=False, **options)


def pack(output, *flags, dataset=GO / "images"):
    return cli.main(["recordio", *map(str, ["--dataset", dataset, "--output", output, *flags])])


@pytest.mark.parametrize("padding", [1, 10240, 20000])
def test_a_gzipped_tar_padded_with_zeros_is_read(tmp_path, padding):
    """The tar of macOS pads what it writes to a pipe."""
    first, second = (gzip.compress(tar_of(files)) + bytes(padding) for files in ({"a/1.png": A}, {"b/1.png": B}))
    assert numbers(opened(tmp_path, first + second)) == [(0, 0), (1, 1)]
    with pytest.raises(OSError, match=r"shard\.tar"):
        opened(tmp_path, first + b"something else")


@pytest.mark.parametrize("count", [400, 4200])
def test_a_gzipped_archive_that_is_sorted_by_class_is_shuffled_across_classes(tmp_path, count):
    chance = random.Random(0)
    files = {f"c{n * 10 // count}/{n}.png": b"%d " % n * 9 + chance.randbytes(n % 700) for n in range(count)}
    data = tar_of(files, links=[("c9/link.png", tarfile.LNKTYPE, "c0/3.png")])
    (tmp_path / "a.tgz").write_bytes(gzip.compress(data[:99999], 1) + gzip.compress(data[99999:], 1))
    dataset = TarImages(tmp_path / "a.tgz", buffer_size=4)
    expected = sorted([(data, int(name[1])) for name, data in files.items()] + [(files["c0/3.png"], 9)])
    for copy in dataset, pickle.loads(pickle.dumps(dataset)):
        found = [(data, label) for _, data, label in copy._records(0, 1, rl.Generator().manual_seed(0))]
        assert sorted(found) == expected
        assert all(len({label for _, label in found[start : start + 40]}) >= 7 for start in range(0, count, 40))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "files",
    [
        {"train/a.cls": b"3", "train/a.png": A, "train/b.cls": b"7", "train/b.png": B},
        {"a.png": A, "a.json": b"{}", "a.cls": b"3\n", "._a.cls": b"junk", "b.png": B, "b.CLS": b"\xef\xbb\xbf 7\r\n"},
        {"x/a.input.png": A, "x/a.output.cls": b"3", "y/a.input.png": B, "y/a.output.cls": b"7"},
        {"frame.1.png": A, "frame.2.png": B, "frame.2.cls": b"7", "frame.1.cls": b"3"},
    ],
)
def test_a_webdataset_shard_has_the_labels_in_its_cls_files(tmp_path, files, compress):
    assert numbers(opened(tmp_path, compress(tar_of(files)))) == [(0, 3), (1, 7)]
    [(_, labels)] = DataLoader(opened(tmp_path, compress(tar_of(files)), T.ToTensor()), 2, num_workers=1)
    assert labels.tolist() == [3, 7]


def test_a_cls_file_may_name_one_of_the_given_classes(tmp_path):
    data = tar_of({"a.png": A, "a.cls": b"dog", "b.png": B, "b.cls": b"0"})
    assert numbers(opened(tmp_path, data, classes=["cat", "dog"])) == [(0, 1), (1, 0)]
    with pytest.raises(OSError, match="label 2, but there are 2 classes"):
        opened(tmp_path, tar_of({"a.png": A, "a.cls": b"2"}), classes=["cat", "dog"])


@pytest.mark.parametrize(
    "more, message",
    [
        ({"t/b.png": B}, "b.png has no .cls file"),
        ({"t/b.cls": b"1"}, "b.cls has no image"),
        ({"t/a.mask.png": B}, "are one sample"),
        ({"t/a.cls": b""}, "a.cls: it holds ''"),
        ({"t/a.cls": b"1 2"}, "a.cls: it holds '1 2'"),
        ({"t/a.cls": b"9" * 19}, "a.cls: it holds"),
        ({"t/a.cls": bytes(5000)}, "limit"),
    ],
)
def test_a_doubtful_webdataset_shard_is_refused(tmp_path, more, message):
    with pytest.raises(OSError, match=message):
        opened(tmp_path, tar_of({"t/a.png": A, "t/a.cls": b"1", **more}))


def test_a_shard_with_labels_of_another_kind_is_not_one_class(tmp_path):
    data = tar_of({"train/a.png": A, "train/a.json": b"3", "train/b.png": B, "train/b.json": b"7"})
    with pytest.raises(OSError, match="labels are unknown"):
        opened(tmp_path, data)
    assert numbers(opened(tmp_path, data, classes=["train"])) == [(0, 0), (1, 0)]


def test_a_latex_class_does_not_make_a_webdataset_shard(tmp_path):
    assert numbers(opened(tmp_path, tar_of({"a/1.png": A, "b/1.png": B, "paper.cls": b"%"}))) == [(0, 0), (1, 1)]


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda folder: (folder / "data-00002").unlink(), "no data-00002"),
        (lambda folder: (folder / "data-00002").write_bytes(b""), "data-00002 holds 0 records.* had 2"),
        (lambda folder: shutil.copy(folder / "data-00002", folder / "data-00001"), "holds 2 records.* had 5"),
        (lambda folder: shutil.copy(folder / "data-00002", folder / "data-00003"), "has data-00003"),
        (lambda folder: (folder / "recordio-counts.json").write_bytes(b""), "json is damaged"),
        (lambda folder: (folder / "recordio-counts.json").write_text("[" * 9999), "json is damaged"),
        (lambda folder: (folder / "recordio-counts.json").write_text("[5, 5, 2]"), "json is damaged"),
    ],
)
def test_a_set_that_has_changed_is_refused(tmp_path, damage, message):
    assert pack(tmp_path, "--records-per-shard", 5) == 0
    damage(tmp_path)
    with pytest.raises(OSError, match=message):
        RecordIO(tmp_path)


def test_a_set_without_counts_opens_unless_a_shard_is_emptied(tmp_path):
    folder = shutil.copytree(GO / "shards", tmp_path / "shards")
    assert len(RecordIO(folder)) == 12
    (folder / "data-00001").write_bytes(b"")
    with pytest.raises(OSError, match="data-00001 is empty"):
        RecordIO(folder)


def test_counts_that_outlived_their_shards_are_replaced(tmp_path):
    (tmp_path / "recordio-counts.json").write_text('{"records_in_shards": [1, 1]}')
    assert pack(tmp_path) == 0 and len(RecordIO(tmp_path)) == 12


@pytest.mark.parametrize(
    "text, message",
    [
        ("\nred\ngreen\nblue\n", "line 1 is blank"),
        ("red\r\r\ngreen\r\r\nblue\r\r\n", "line 2 is blank"),
        ("red\ngreen\n \t\nblue", "line 3 is blank"),
        ("Class name\nred\ngreen\nblue", "line 1 is 'Class name'"),
        ("red\n# cool colours\ngreen\nblue", "line 2 is '# cool colours'"),
    ],
)
def test_a_line_that_would_shift_the_labels_is_refused(tmp_path, capsys, text, message):
    (tmp_path / "label.txt").write_bytes(text.encode())
    assert pack(tmp_path / "out", "--label", tmp_path / "label.txt") == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_class_without_a_folder_is_pointed_out(tmp_path, capsys):
    (tmp_path / "label.txt").write_text("pink\nred\ngreen\nblue\n\n")
    assert pack(tmp_path / "out", "--label", tmp_path / "label.txt") == 0
    assert "line 1, 'pink'" in capsys.readouterr().err


def test_an_unknown_tools_folder_takes_no_label(tmp_path, capsys):
    root = write_files(tmp_path / "in", {"a/1.png": A, ".sometool/state": b""})
    assert pack(tmp_path / "out", dataset=root) == 1 and "'.sometool'" in capsys.readouterr().err
