#!/usr/bin/env python3
"""Writes THIRD-PARTY.txt, the licences of the crates that are built into the wheel. Rerun it as they change."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PREAMBLE = (
    "rushlight's wheel holds code from these crates. It is based in part on the work of the Independent JPEG Group.\n"
)


def cargo(arguments: str) -> str:
    return subprocess.run(
        ["cargo", *arguments.split(), "--locked"], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def main() -> None:
    tree = cargo("tree --package rushlight-bindings --edges normal,no-proc-macro --prefix none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, list[str]] = {}
    for package in json.loads(cargo("metadata --format-version 1"))["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            files = sorted(path for path in Path(package["manifest_path"]).parent.glob("LICENSE*") if path.is_file())
            # Where there is a choice, it is MIT.
            chosen = [
                path for path in files if "MIT" in path.name.upper() and " AND " not in package["license"]
            ] or files
            text = "\n\n".join(path.read_text("utf-8").strip() for path in chosen) or package["license"]
            users.setdefault(text, []).append(package["name"])
    sections = [f"{'=' * 80}\n{', '.join(names)}\n{'=' * 80}\n\n{text}\n" for text, names in users.items()]
    (ROOT / "THIRD-PARTY.txt").write_text("\n".join([PREAMBLE, *sections]), "utf-8")


if __name__ == "__main__":
    main()
