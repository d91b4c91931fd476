"""`rushlight recordio`."""

import argparse
import codecs
import os
import random
import re
import signal
import sys
import tempfile
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rushlight._C import ShardEncoder
from rushlight._support.progress import Progress
from rushlight.vision.datasets._recordio import COUNTS_FILE, counts_text, shard_name, shards_in
from rushlight.vision.datasets.folder import IMG_EXTENSIONS, find_classes, make_dataset

_EXTENSIONS = (*IMG_EXTENSIONS, ".avif", ".gif", ".jfif", ".jpe")
_MAX_LABEL_BYTES = 64 << 20
_COMMENT = re.compile(r"#+ .*")
_HEADING = re.compile(r"(?i)((class|label|category|folder)[ _]?names?|class(es)?|labels?|categor(y|ies)|names?):?")


def _truth(word: str) -> bool:
    if word.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {word!r}")
    return word.lower() in ("true", "t", "1")


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive number, not {word!r}")
    return int(word)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rushlight recordio", description=main.__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--dataset", "-dataset", required=True, metavar="DIR", help="a folder of images for each class")
    add("--label", "-label", metavar="FILE", help="a class on each line, from label 0 (default: the sorted folders)")
    add("--output", "-output", required=True, metavar="DIR", type=Path, help="where the shards go")
    spellings = "--records-per-shard", "--recordsPerShard", "-recordsPerShard"
    add(*spellings, type=_positive, default=4096, metavar="N", help="(default: 4096)")
    add(
        "--shuffle",
        "-shuffle",
        type=_truth,
        nargs="?",
        const=True,
        default=True,
        metavar="BOOL",
        help="(default: true)",
    )
    add("--no-shuffle", dest="shuffle", action="store_false", help="keep the order of folders and names")
    add("--seed", type=int, default=0, metavar="N", help="for the shuffle (default: 0)")
    return parser


def _read_lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        data = file.read(_MAX_LABEL_BYTES + 1)
    if len(data) > _MAX_LABEL_BYTES:
        raise ValueError(f"{path} is too long for a label file: the limit is {_MAX_LABEL_BYTES} bytes")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, at byte {error.start}: save it as UTF-8") from None
    # macOS spells an accented letter in a file's name as two characters.
    return [line.strip() for line in re.split(r"\r\n|\n|\r", unicodedata.normalize("NFC", text.rstrip()))]


def _check_unused_lines(path: str, unused: dict[int, str]) -> None:
    """A line without a folder takes a label too, which is right only if it is a class."""
    for label, line in unused.items():
        if not line or _COMMENT.fullmatch(line) or (label == 0 and _HEADING.fullmatch(line)):
            fault = f"is {line!r}, which looks like a heading or a comment" if line else "is blank"
            raise ValueError(
                f"{path}: line {label + 1} {fault}, and would shift the labels after it."
                " Remove it, or to keep its label free, write a name such as 'unused' there"
            )
    if unused:
        label, line = next(iter(unused.items()))
        example = f"such as line {label + 1}, {line[:80]!r}"
        print(f"Lines of {path} that take a label but have no folder: {len(unused)}, {example}", file=sys.stderr)


def _read_labels(path: str, folders: Sequence[str]) -> dict[str, int]:
    names = _read_lines(path)
    lines: dict[str, list[int]] = {}
    for label, line in enumerate(names):
        lines.setdefault(line, []).append(label)
    found = {folder: lines.get(unicodedata.normalize("NFC", folder), []) for folder in folders}
    if missing := [folder for folder, labels in found.items() if not labels]:
        raise ValueError(f"{path} has no line for the folder{'s' * (len(missing) > 1)} {', '.join(map(repr, missing))}")
    for folder, labels in found.items():
        if len(labels) > 1:
            raise ValueError(f"{path} has {folder!r} on both line {labels[0] + 1} and line {labels[1] + 1}")
    used = {label for [label] in found.values()}
    last = max(used)
    _check_unused_lines(
        path, {label: line for label, line in enumerate(names) if label not in used and (label < last or not line)}
    )
    return {folder: labels[0] for folder, labels in found.items()}


def _find_samples(dataset: str, label_file: str | None) -> list[tuple[str, int]]:
    folders, labels = find_classes(dataset)
    labels = _read_labels(label_file, folders) if label_file else labels
    files = make_dataset(dataset, labels, is_valid_file=lambda path: True, allow_empty=True)
    samples = [sample for sample in files if sample[0].lower().endswith(_EXTENSIONS)]
    if not samples:
        raise ValueError(f"the folders in {dataset} hold no images")
    filled = {label for _, label in samples}
    if not label_file and (hidden := [name for name in folders if name[0] == "." and labels[name] not in filled]):
        raise ValueError(f"{dataset} has the folder {hidden[0]!r}, which holds no images but would take a label")
    if skipped := len(files) - len(samples):
        example = next(path for path, _ in files if not path.lower().endswith(_EXTENSIONS))
        print(f"Leaving out files without an image's extension: {skipped}, such as {example}", file=sys.stderr)
    return samples


def _write_shard(path: Path, samples: Sequence[tuple[str, int]], progress: Progress) -> None:
    encoder = ShardEncoder()
    with path.open("wb") as shard:
        for image, label in samples:
            try:
                if not (data := Path(image).read_bytes()):
                    raise ValueError("it is empty")
                shard.write(encoder.push(data, label))
            except ValueError as error:
                raise ValueError(f"{image}: {error}") from None
            progress.advance()
        shard.write(encoder.flush())
        shard.flush()
        os.fsync(shard.fileno())


def _refuse_to_overwrite(output: Path) -> None:
    if present := shards_in(output):
        raise ValueError(
            f"{output} holds shards already, such as {min(present)}: remove them, or choose another folder"
        )


def _write_set(output: Path, samples: Sequence[tuple[str, int]], per_shard: int) -> int:
    output.mkdir(parents=True, exist_ok=True)
    _refuse_to_overwrite(output)
    starts = range(0, len(samples), per_shard)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=output) as scratch:
        with Progress("Packing", len(samples), "images") as progress:
            for number, start in enumerate(starts):
                _write_shard(Path(scratch, str(number)), samples[start : start + per_shard], progress)
        with Path(scratch, COUNTS_FILE).open("wb") as file:
            file.write(counts_text([min(per_shard, len(samples) - start) for start in starts]))
            file.flush()
            os.fsync(file.fileno())
        _refuse_to_overwrite(output)
        # The first goes last, since a set without it is refused.
        try:
            os.replace(Path(scratch, COUNTS_FILE), output / COUNTS_FILE)
            for number in reversed(range(len(starts))):
                os.rename(Path(scratch, str(number)), output / shard_name(number))
        except BaseException:
            for name in *map(shard_name, range(len(starts))), COUNTS_FILE:
                (output / name).unlink(missing_ok=True)
            raise
    return len(starts)


@contextmanager
def _tidy_on_termination() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(argv: list[str]) -> int:
    """Pack class folders of images into the RecordIO shards data-00000, data-00001, ..."""
    options = _parser().parse_args(argv)
    try:
        with _tidy_on_termination():
            samples = _find_samples(
                os.path.expanduser(options.dataset), options.label and os.path.expanduser(options.label)
            )
            if options.shuffle:
                random.Random(options.seed).shuffle(samples)
            count = _write_set(options.output.expanduser(), samples, options.records_per_shard)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    print(f"Wrote {len(samples)} images to {count} shard{'s' * (count > 1)} in {options.output}")
    return 0
