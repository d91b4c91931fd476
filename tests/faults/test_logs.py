"""What is logged for TensorBoard arrives, unchanged."""

import io
import multiprocessing
import sys
import wave

import pytest
from PIL import Image, ImageSequence

import rushlight as rl
from event_files import logged, pixels
from rushlight.utils.tensorboard import SummaryWriter


@pytest.fixture
def writer(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        yield writer


def test_writers_on_one_folder_keep_all_their_points(tmp_path):
    writers = [SummaryWriter(tmp_path) for _ in range(3)]
    for number, writer in enumerate(writers * 2):
        writer.add_scalar("curve", number)
        writer.add_scalars("chart", {"line": number + 10})
        writer.close()
    assert sorted(value.simple_value for value in logged(tmp_path)) == [*range(6), *range(10, 16)]


def test_flush_writes_every_point(tmp_path, writer):
    for done in range(50, 501, 50):
        for step in range(done - 50, done):
            writer.add_scalar("loss", step, step)
        writer.flush()
        assert len(logged(tmp_path)) == done


def test_a_process_that_never_closes_its_writer_loses_nothing(tmp_path, writer):
    child = multiprocessing.get_context("fork").Process(target=writer.add_scalar, args=("child", 1))
    writer.add_scalar("before", 1)
    child.start()
    child.join()
    writer.add_scalar("after", 1)
    assert [value.tag for value in logged(tmp_path)] == ["before", "child", "after"]


def test_tags_stay_as_given(tmp_path, writer):
    tags = ["training loss", "Acc@1", "/précision (%)"]
    for tag in tags:
        writer.add_scalar(tag, 1.0)
        writer.add_histogram(tag, rl.ones(2))
        writer.add_image(tag, rl.ones(1, 2, 2))
    assert [value.tag for value in logged(tmp_path)] == [tag for tag in tags for _ in range(3)]


def test_large_values_keep_their_size(tmp_path, writer):
    writer.add_scalar("wide", rl.tensor(2.0**40).bfloat16())
    writer.add_scalar("exact", 0.1, new_style=True, double_precision=True)
    wide, exact = logged(tmp_path)
    assert (wide.simple_value, exact.tensor.double_val) == (2**40, [0.1])


def test_pixels_outside_the_unit_range_are_clipped(tmp_path, writer):
    image = rl.tensor([1.02, -0.02]).expand(3, 1, 2)
    writer.add_image("one", image)
    writer.add_images("batch", image[None])
    writer.add_image_with_boxes("boxes", image, rl.empty(0, 4))
    writer.add_embedding(rl.ones(1, 2), label_img=image[None])
    assert [pixels(value)[0, :, 0].tolist() for value in logged(tmp_path)] == [[255, 0]] * 3
    assert Image.open(next(tmp_path.rglob("sprite.png"))).tobytes() == b"\xff" * 3 + bytes(3)


def test_sound_and_video_need_only_the_tensorboard_extra(tmp_path, writer, monkeypatch):
    for package in "soundfile", "moviepy":
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.warns(UserWarning, match="clipped"):
        writer.add_audio("tone", rl.tensor([[0, 1.5, -1]]).half(), sample_rate=16000)
    writer.add_video("clip", rl.tensor([1.02, -0.02]).view(1, 2, 1, 1, 1).expand(3, 2, 1, 2, 2))
    sound, clip = logged(tmp_path)
    with wave.open(io.BytesIO(sound.audio.encoded_audio_string)) as file:
        assert (file.getframerate(), list(memoryview(file.readframes(9)).cast("h"))) == (16000, [0, 32767, -32767])
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(clip.image.encoded_image_string)))
    assert [(frame.size, frame.convert("L").getpixel((0, 0))) for frame in frames] == [((8, 2), 255), ((8, 2), 0)]


def test_an_embeddings_labels_stay_with_their_points(tmp_path):
    for tag in 'say "a"', "..":
        SummaryWriter(tmp_path).add_embedding(rl.eye(3), ["two\nlines", "", "a\tb"], tag=tag)
    tables = [path.read_text().splitlines() for path in tmp_path.glob("00000/*/metadata.tsv")]
    assert tables == [["two\\nlines", "''", "a\\tb"]] * 2
    config = (tmp_path / "projector_config.pbtxt").read_text()
    assert r'tensor_name: "say \"a\":00000"' in config and 'tensor_name: "..:00000"' in config


@pytest.mark.parametrize(
    "add, message",
    [
        (lambda writer: writer.add_scalar("x", rl.ones(2)), "one number"),
        (lambda writer: writer.add_image("x", rl.ones(8, 8, 3)), "check dataformats"),
        (lambda writer: writer.add_image("x", rl.ones(8, 8)), "does not describe"),
        (lambda writer: writer.add_histogram("x", rl.full((2,), float("nan"))), "NaN"),
        (lambda writer: writer.add_audio("x", rl.zeros(2, 9)), "one channel"),
        (lambda writer: writer.add_embedding(rl.eye(3), ["a"]), "3 points"),
        (lambda writer: writer.add_hparams({"sizes": [1, 2]}, {}), "'sizes' must be"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, writer, add, message):
    with pytest.raises(ValueError, match=message):
        add(writer)
    assert logged(tmp_path) == [] and len(list(tmp_path.iterdir())) == 1


def test_an_address_is_not_taken_for_a_folder():
    with pytest.raises(NotImplementedError, match="log to a local folder"):
        SummaryWriter("memory://logs")
