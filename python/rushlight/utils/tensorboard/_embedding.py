"""The files of TensorBoard's embedding projector."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rushlight._C import Tensor
from rushlight.utils.tensorboard import _arrays
from rushlight.utils.tensorboard._protos import require

_FOLDER_ESCAPES = str.maketrans({"%": "%25", "/": "%2f", "\\": "%5c"})
_CELL_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def _cell(value: Any) -> str:
    """The projector would take a line break for a new point, and skip a blank line."""
    text = str(value.tolist() if isinstance(value, Tensor) else value).translate(_CELL_ESCAPES)
    return text if text.strip() else repr(text)


def _labels(metadata: Any, header: Sequence[str] | None) -> bytes:
    if not header:
        rows: Any = [[label] for label in metadata]
    elif any(len(row) != len(header) for row in metadata):
        raise ValueError(f"each row of metadata must have the {len(header)} columns of metadata_header")
    else:
        # Under a single column, the projector would take a header for the first point's label.
        rows = [header, *metadata] if len(header) > 1 else metadata
    return "".join("\t".join(map(_cell, row)) + "\n" for row in rows).encode()


def _field(name: str, text: str) -> str:
    """A string in protobuf's text format."""
    return f'{name}: "{require("google.protobuf.text_encoding").CEscape(text.encode(), False)}"'


def write(
    log_dir: str, mat: Any, metadata: Any, label_img: Any, step: Any, tag: str, header: Sequence[str] | None
) -> None:
    points, step = _arrays.as_array(mat), f"{int(0 if step is None else step):05}"
    if points.ndim != 2:
        raise ValueError(f"an embedding must have a row for each point, not shape {list(points.shape)}")
    for name, given in ("metadata", metadata), ("label_img", label_img):
        if given is not None and len(given) != len(points):
            raise ValueError(f"{name} has {len(given)} entries, but there are {len(points)} points")
    folder = f"{step}/{tag.translate(_FOLDER_ESCAPES) if tag.strip('.') else tag.replace('.', '%2e')}"
    files, fields = {}, [_field("tensor_name", f"{tag}:{step}"), _field("tensor_path", f"{folder}/tensors.tsv")]
    if metadata is not None:
        files["metadata.tsv"] = _labels(metadata, header)
        fields.append(_field("metadata_path", f"{folder}/metadata.tsv"))
    if label_img is not None:
        images = _arrays.as_batch(label_img, "NCHW")
        side = math.isqrt(len(images) - 1) + 1
        files["sprite.png"] = _arrays.encoded(require("PIL.Image").fromarray(_arrays.tiled(images, side, side)))
        sizes = f"single_image_dim: {images.shape[2]} single_image_dim: {images.shape[1]}"
        fields.append(f"sprite {{ {_field('image_path', f'{folder}/sprite.png')} {sizes} }}")

    Path(log_dir, folder).mkdir(parents=True, exist_ok=True)
    if (table := Path(log_dir, folder, "tensors.tsv")).exists():
        warnings.warn(f"the embedding in {table.parent} is replaced: give each a global_step of its own", stacklevel=3)
    with table.open("w", encoding="ascii", newline="\n") as file:
        for point in points.astype(np.uint8) if points.dtype == bool else points:
            print(*point.tolist(), sep="\t", file=file)
    for name, data in files.items():
        table.with_name(name).write_bytes(data)
    # Appended, so that other writers' embeddings stay listed.
    with Path(log_dir, "projector_config.pbtxt").open("a+b") as config:
        config.seek(0)
        if (entry := f"embeddings {{ {' '.join(fields)} }}\n".encode()) not in config.read():
            config.write(entry)
