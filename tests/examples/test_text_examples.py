import gzip
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
LINE = "a naïve café owner counts 3½ crêpes\n"

spec = importlib.util.spec_from_file_location("character_model", EXAMPLES / "character_model.py")
character_model = importlib.util.module_from_spec(spec)
spec.loader.exec_module(character_model)


def run(example, *arguments):
    command = [sys.executable, "-X", "utf8", EXAMPLES / example, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my text.txt"


@pytest.mark.parametrize("example", ["char_lstm.py", "gpt.py"])
def test_the_example_learns_a_text_by_heart(example, file):
    file.write_text(LINE * 30, encoding="utf-8")
    small = ("--steps=80", "--batch-size=8", "--context=16", "--length=80", "--temperature=0.1")
    output = run(example, file, *small).stdout
    assert float(re.search(r"step 80: loss \S+, held-out loss (\S+),", output)[1]) < 0.5
    assert LINE * 2 in output


def test_the_docs_are_the_default_text():
    output = run("char_lstm.py", "--steps=1", "--length=1", "--context=4").stdout
    assert int(output.split()[0]) >= len((EXAMPLES.parent / "README.md").read_text(encoding="utf-8"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1", "cp1252"]
)
def test_text_is_read_however_it_was_saved(file, encoding, line_end):
    text = LINE * 3 + ("“5 €”\n" if encoding != "latin-1" else "")
    file.write_bytes(text.replace("\n", line_end).encode(encoding))
    assert character_model.read_text(file) == text


def test_an_accent_is_one_character_with_its_letter(file):
    file.write_text("cafe\u0301", encoding="utf-8")
    assert character_model.read_text(file) == "caf\u00e9"


def test_another_encoding_can_be_named(file):
    file.write_bytes("привет".encode("cp1251"))
    assert character_model.read_text(file, "cp1251") == "привет"
    with pytest.raises(character_model.TextError, match="no text encoding called 'klingon'"):
        character_model.read_text(file, "klingon")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot read"),
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n", "empty"),
        (gzip.compress(LINE.encode(), mtime=0), "binary"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (bytes(100), "binary"),
        (LINE.encode() + b"\xc3", "not utf-8 text at byte 40"),
        (LINE.encode("utf-16")[:-1], "not utf-16 text"),
    ],
)
def test_a_file_without_text_is_refused_by_name(file, content, problem):
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(character_model.TextError, match=problem) as caught:
        character_model.read_text(file)
    assert str(file) in str(caught.value)


@pytest.mark.parametrize(
    ("lines", "arguments", "problem"),
    [(1, (), "too short: 36 characters, and --context 64 needs 130"), (9, ("--prompt=cafe?",), "lacks: '?'")],
)
def test_the_command_explains_what_is_wrong(file, lines, arguments, problem):
    file.write_text(LINE * lines, encoding="utf-8")
    done = run("gpt.py", file, *arguments)
    assert done.returncode == 1 and problem in done.stderr and "Traceback" not in done.stderr
