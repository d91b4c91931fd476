"""Downloads from a local server, the datasets in memory, and the loader's native threads."""

import contextlib
import hashlib
import io
import os
import pickle
import shutil
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight.utils.data import DataLoader, Subset
from rushlight.vision import datasets
from rushlight.vision import transforms as T
from vision_files import InPython, encoded, folder_of, numbered, picture, write_files

SAMPLE = Path(__file__).parents[2] / "examples" / "data" / "mnist-sample"


def md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.fixture
def server(monkeypatch):
    """Serves `server.files` under /good, and spoils them under /wrong and /short."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            _, manner, name = self.path.split("/")
            if manner == "missing":
                return self.send_error(404)
            data = server.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write({"good": data, "wrong": data[::-1], "short": data[:-9]}[manner])

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield server
        server.shutdown()
        thread.join()


def serve_digits(server, monkeypatch, kind, *manners):
    server.files = {name: (SAMPLE / name).read_bytes() for name, _ in kind.resources}
    monkeypatch.setattr(kind, "mirrors", [f"{server.url}/{manner}/" for manner in manners])
    monkeypatch.setattr(kind, "resources", [(name, md5(data)) for name, data in server.files.items()])


@pytest.mark.parametrize("kind", [datasets.MNIST, datasets.FashionMNIST])
def test_mnist_is_downloaded_once_from_the_first_sound_mirror(tmp_path, server, monkeypatch, capsys, kind):
    serve_digits(server, monkeypatch, kind, "missing", "wrong", "good")
    train, test = kind(tmp_path, download=True), kind(tmp_path, train=False, download=True)
    assert len(server.requests) == 12 and "(100%)" in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path / kind.__name__ / "raw")) == sorted(server.files)
    assert train.data.equal(datasets.MNIST(SAMPLE).data) and len(test) == 1000
    image, label = test[-1]
    assert (image.mode, image.size, type(label)) == ("L", (28, 28), int) and "Split: Test" in repr(test)


@pytest.mark.parametrize("manner, message", [("missing", "404"), ("wrong", "checksum"), ("short", "was interrupted")])
def test_a_failed_download_leaves_nothing(tmp_path, server, monkeypatch, manner, message):
    serve_digits(server, monkeypatch, datasets.MNIST, manner)
    with pytest.raises(RuntimeError, match=f"train-images-idx3-ubyte.gz: .*{message}"):
        datasets.MNIST(tmp_path, download=True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    with pytest.raises(RuntimeError, match=r"not found.*download=True"):
        datasets.MNIST(tmp_path)


@pytest.mark.parametrize("kind, key", [(datasets.CIFAR10, "labels"), (datasets.CIFAR100, "fine_labels")])
def test_cifar_is_downloaded_verified_and_mended(tmp_path, server, monkeypatch, kind, key):
    pixels = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
    batch, meta = pickle.dumps({"data": pixels, key: [1, 0, 0, 1]}, 2), pickle.dumps({kind.meta["key"]: ["a", "b"]}, 2)
    files = {name: batch for name, _ in kind.train_list + kind.test_list} | {kind.meta["filename"]: meta}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(write_files(tmp_path / "source", {**files, "unasked": b""}), kind.base_folder)
    server.files[kind.filename] = packed.getvalue()
    facts = {"url": f"{server.url}/good/{kind.filename}", "tgz_md5": md5(packed.getvalue())}
    facts |= {part: [[name, md5(batch)] for name, _ in getattr(kind, part)] for part in ("train_list", "test_list")}
    for name, value in {**facts, "meta": {**kind.meta, "md5": md5(meta)}}.items():
        monkeypatch.setattr(kind, name, value)

    dataset = kind(tmp_path / "root", transform=T.PILToTensor(), download=True)
    assert len(dataset) == 4 * len(kind.train_list) and dataset.class_to_idx == {"a": 0, "b": 1}
    np.testing.assert_array_equal(dataset[3][0].flatten(), pixels[3])
    folder = tmp_path / "root" / kind.base_folder
    assert sorted(os.listdir(folder)) == sorted(files)
    (folder / kind.test_list[0][0]).write_bytes(batch[:-1])
    with pytest.raises(RuntimeError, match=f"{kind.test_list[0][0]} is damaged"):
        kind(tmp_path / "root", train=False)
    image, label = kind(tmp_path / "root", train=False, download=True)[0]
    assert (image.mode, label, len(server.requests)) == ("RGB", 1, 1)


def test_lsun(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    for name, count in ("tower_val", 2), ("bridge_val", 3):
        with lmdb.open(str(tmp_path / f"{name}_lmdb")) as database, database.begin(write=True) as writing:
            for key, data in numbered(count).items():
                writing.put(key.encode(), data)
    dataset = datasets.LSUN(tmp_path, ["tower_val", "bridge_val"], T.PILToTensor())
    [(images, labels)] = DataLoader(pickle.loads(pickle.dumps(dataset)), 5, num_workers=1)
    assert (images[:, 0, 0, 0].tolist(), labels.tolist()) == ([0, 1, 0, 1, 2], [0, 0, 1, 1, 1])
    assert datasets.LSUNClass(tmp_path / "tower_val_lmdb")[1][0].getpixel((0, 0)) == (1, 1, 1)


def test_fake_data_repeats_and_leaves_the_generator_alone():
    state, dataset = rl.get_rng_state(), datasets.FakeData(3, (3, 5, 4), transform=T.ToTensor())
    samples = list(dataset)
    assert len(samples) == 3 and samples[2][0].equal(T.ToTensor()(datasets.FakeData(3, (3, 5, 4))[-1][0]))
    assert rl.get_rng_state().equal(state) and not samples[0][0].equal(samples[1][0])


def test_scripts_may_replace_data_and_targets():
    dataset = datasets.MNIST(SAMPLE, False, T.PILToTensor())
    sevens = dataset.targets == 7
    dataset.data, dataset.targets = dataset.data[sevens].transpose(1, 2), dataset.targets[sevens].float()
    images, labels = next(iter(DataLoader(dataset, 5, num_workers=1)))
    assert images[:, 0].equal(dataset.data[:5]) and labels.tolist() == [7] * 5


def loader_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text())
        except OSError:  # it has just ended
            continue
    return names.count("rushlight-load\n")


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("source", ["folder", "digits"])
def test_the_native_path_changes_no_batch(tmp_path, source, workers):
    if source == "folder":
        files = {f"{n}.jpg": encoded(picture(30 + n, 40, n), "WEBP" if n == 5 else "JPEG") for n in range(23)}
        dataset = folder_of(tmp_path, files)
    else:
        dataset = datasets.MNIST(SAMPLE, False)
    transform = T.Compose([T.RandomResizedCrop(12), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.2)])
    results = []
    for dataset.transform in transform, InPython(transform):
        rl.manual_seed(3)
        loader = DataLoader(Subset(dataset, range(22, 0, -1)), 4, shuffle=True, num_workers=workers)
        results.append([[(part.dtype, part.tolist()) for part in batch] for _ in range(2) for batch in loader])
    assert results[0] == results[1]


def settles_at(threads):
    """The kernel lists a thread for a moment after it has been joined, and a new one takes a moment to name itself."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if loader_threads() == threads:
                return True
        time.sleep(0.001)
    return False


def test_threads_end_with_their_loop_and_free_their_batches(tmp_path, no_collector):
    loader = DataLoader(datasets.ImageFolder(write_files(tmp_path, numbered(40)), T.ToTensor()), 2, num_workers=2)
    before, descriptors = rl.memory.stats().live_bytes, len(os.listdir("/proc/self/fd"))
    for epoch in range(200):
        for step, _ in enumerate(loader):
            if step == 2:
                assert settles_at(2)
                if epoch % 2:
                    break
        del _
    assert rl.memory.stats().live_bytes == before and len(os.listdir("/proc/self/fd")) == descriptors
    assert settles_at(0)


@pytest.mark.parametrize(
    "data, error, message",
    [(b"\xff\xd8\xff", OSError, "bad.jpg: .*truncated"), (encoded(picture(9, 9)), RuntimeError, "bad.jpg has shape")],
    ids=["damaged", "another size"],
)
def test_a_threads_error_names_the_file_and_the_rest_goes_on(tmp_path, data, error, message):
    root = write_files(tmp_path, {**numbered(6, 2), "c0/bad.jpg": data})
    batches = iter(DataLoader(datasets.ImageFolder(root, T.ToTensor()), 2, num_workers=1))
    next(batches)
    with pytest.raises(error, match=message):
        next(batches)
    assert [labels.tolist() for _, labels in batches] == [[1, 1], [1]]


def test_no_pillow_is_needed_and_exit_and_fork_are_safe(tmp_path, run_python):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "recordio" / "images", tmp_path / "images")
    output = run_python(f"""
        import os, sys
        sys.modules["PIL"] = None
        from rushlight.utils.data import DataLoader
        from rushlight.vision import datasets, transforms as T
        transform = T.Compose([T.Resize((8, 8)), T.ToTensor()])
        print(list(datasets.MNIST({str(SAMPLE)!r}, False, transform)[0][0].shape))
        batches = iter(DataLoader(datasets.ImageFolder({str(tmp_path / "images")!r}, transform), 2, num_workers=2))
        print(list(next(batches)[0].shape), flush=True)
        if os.fork() == 0:
            sys.exit()
        print(os.wait()[1], list(next(batches)[0].shape))
    """)
    assert output.splitlines() == ["[1, 8, 8]", "[2, 3, 8, 8]", "0 [2, 3, 8, 8]"]
