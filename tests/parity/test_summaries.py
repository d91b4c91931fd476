"""`SummaryWriter` against PyTorch's, as TensorBoard itself reads both."""

from importlib import import_module

import numpy as np
import pytest
from PIL import Image

import rushlight as rl
from event_files import events, pixels

torch = pytest.importorskip("torch")
pytest.importorskip("tensorboard")

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "x": RANDOM.normal(size=200).astype(np.float32),
    "p": RANDOM.random(200, np.float32),
    "images": RANDOM.normal(0.5, 0.4, (10, 3, 6, 6)).astype(np.float32),
}
CALLS = [
    "add_scalar('a b@1', x[0], 3, 7.5)",
    "add_scalar('a', x[:1], new_style=True)",
    "add_scalar('a', 0.1, new_style=True, double_precision=True)",
    "add_scalars('a/b', {'c': x[0], 'd/e': 2}, 4)",
    *(f"add_tensor('a', x.view(4, 50){cast})" for cast in ("", ".double()", ".long()", ".short()", ".bool()")),
    "add_text('a', 'naïve', 2)",
    *(
        f"add_histogram('a', x, bins={bins})"
        for bins in ("'tensorflow'", "'auto'", 9, "[-9, -8, 0, 1]", "50, max_bins=7")
    ),
    "add_histogram('a', x.long().abs(), max_bins=30)",
    "add_histogram_raw('a', 0, 1, 2, 3, 4, [0.5, 1], [1, 1])",
    *(f"add_image('a', images[0]{part})" for part in ("", "[:1]", ".long()", ".mul(99).abs().byte()", " > 0.5")),
    "add_image('a', images[0, 0], dataformats='WH')",
    "add_image('a', images[0, :, :, :4], dataformats='HWC')",
    "add_images('a', images)",
    "add_images('a', images[:3, :1])",
    "add_image_with_boxes('a', images[0], p[:8].view(2, 4) * 6, rescale=2)",
    "add_audio('a', p[None] * 2 - 1, sample_rate=8000)",
    "add_pr_curve('a', x > 0, p)",
    "add_pr_curve('a', (x > 0).long(), p.round(), num_thresholds=5, weights=p.numpy())",
    "add_pr_curve_raw('a', *p[:24].view(6, 4).numpy(), num_thresholds=4)",
    "add_mesh('a', images[0, :, :, :3], faces=images[1, :, :, :3].long(), config_dict={'b': 1, 'a': 2})",
    "add_custom_scalars({'a': {'b': ['Multiline', ['c', 'd']], 'e': ['Margin', ['f', 'g', 'h']]}})",
    "add_custom_scalars_marginchart(['a', 'b', 'c'])",
    "add_custom_scalars_multilinechart(['a', 'b'])",
    "add_hparams({'a': 1, 'b': 'x', 'c': True, 'd': None, 'e': x[:1].double()}, {'m': 3}, {'b': ['x', 'y']}, 'r', 2)",
    "add_hparams({}, {}, run_name='r')",
]


def run(library, folder, call, **options):
    with import_module(f"{library.__name__}.utils.tensorboard").SummaryWriter(folder, **options) as writer:
        eval(f"writer.{call}", {"writer": writer, **{name: library.tensor(array) for name, array in ARRAYS.items()}})


def comparable(event):
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
    from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData

    event.ClearField("wall_time")
    for value in event.summary.value:
        if value.HasField("image"):
            value.image.encoded_image_string = repr(pixels(value).tolist()).encode()
        plugin = value.metadata.plugin_data
        if kind := {"hparams": HParamsPluginData, "mesh": MeshPluginData}.get(plugin.plugin_name):
            plugin.content = str(kind.FromString(plugin.content)).encode()
    return str(event)


@pytest.mark.parametrize("call", CALLS)
def test_events(tmp_path, call):
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event

    found = []
    for library in rl, torch:
        run(library, folder := tmp_path / library.__name__, call, purge_step=2)
        paths, stored = sorted(folder.rglob("events.*")), list(events(folder, Event))
        # TensorBoard stops at a wrong checksum.
        assert sum(len(list(RawEventFileLoader(str(path)).Load())) for path in paths) == len(stored)
        runs = [path.parent.relative_to(folder) for path in paths]
        found.append((runs, [comparable(event) for event in stored if not event.file_version]))
    assert found[0] == found[1]


def test_embeddings(tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector import ProjectorConfig

    call = "add_embedding(x.view(10, 20), [['é', n] for n in range(10)], images, 3, 'a/é', ['name', 'number'])"
    found = []
    for library in rl, torch:
        run(library, folder := tmp_path / library.__name__, call)
        [entry] = text_format.Parse((folder / "projector_config.pbtxt").read_bytes(), ProjectorConfig()).embeddings
        tables = [(folder / path).read_bytes() for path in (entry.tensor_path, entry.metadata_path)]
        found.append((entry, tables, np.asarray(Image.open(folder / entry.sprite.image_path), int)))
    assert found[0][:2] == found[1][:2]
    np.testing.assert_allclose(found[0][2], found[1][2], atol=1)
