"""`rushlight runtime`.

The extension module exports the C library's functions, none of which calls Python. So the wheel needs no second copy
of the kernels: the library is the extension, with its references to Python made optional.
"""

import argparse
import struct
import sys
from pathlib import Path

from rushlight import _C
from rushlight._support.atomic import replacing

# Of ELF: a section's type, offset, size and linked section; a symbol's name, binding and section.
_SECTION, _SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxH16x")
_DYNAMIC_SYMBOLS, _WEAK = 11, 2


def _without_python(extension: bytes) -> bytearray:
    """Marks as weak each symbol that Python would supply, so that the linker and the loader do without it."""
    library = bytearray(extension)
    table, count = struct.unpack_from("<40xQ12xH", extension)
    sections = list(_SECTION.iter_unpack(extension[table : table + count * _SECTION.size]))
    ((_, start, size, linked),) = (section for section in sections if section[0] == _DYNAMIC_SYMBOLS)
    for at in range(start, start + size, _SYMBOL.size):
        name, kind, section = _SYMBOL.unpack_from(extension, at)
        if not section and extension.startswith((b"Py", b"_Py"), sections[linked][1] + name):
            library[at + 4] = _WEAK << 4 | kind & 15
    return library


def main(argv: list[str]) -> int:
    """Write the C library, its header and the program rushlight-model into a folder. They run without Python."""
    parser = argparse.ArgumentParser(prog="rushlight runtime", description=main.__doc__)
    parser.add_argument("folder", type=Path, help="it is made if need be, and older copies in it are replaced")
    folder = parser.parse_args(argv).folder
    header, program = _C.runtime_files()
    extension = Path(_C.__file__).read_bytes()
    if program is None or not extension.startswith(b"\x7fELF\x02\x01"):
        advice = "Elsewhere, run `cargo build --release -p rushlight-runtime -p rushlight-model` in a checkout"
        print(f"rushlight runtime: only the wheel for 64-bit Linux has it. {advice}", file=sys.stderr)
        return 1
    files: dict[str, bytes | bytearray] = {
        "librushlight_runtime.so": _without_python(extension),
        "rushlight.h": header.encode(),
        "rushlight-model": program,
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            with replacing(folder / name) as draft:
                Path(draft).write_bytes(contents)
            print(folder / name)
        mode = (folder / "rushlight-model").stat().st_mode
        (folder / "rushlight-model").chmod(mode | (mode & 0o444) >> 2)
    except OSError as error:
        print(f"rushlight runtime: {error}", file=sys.stderr)
        return 1
    return 0
