"""An MkDocs hook that adds pages from the repository's root to the manual, and adjusts the links to and from them."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = ("CONTRIBUTING.md", "CHANGELOG.md")
RELATIVE_LINK = re.compile(r"\[([^\[\]]+)\]\((?!#|\w+:)([^)\s]+)\)")


def seen_from_docs(link: re.Match[str]) -> str:
    text, target = link.groups()
    if target.startswith(("docs/", *PAGES)):
        return f"[{text}]({target.removeprefix('docs/')})"
    return text  # the site has no copy of the source files


def on_files(files: Any, config: Any) -> None:
    for name in PAGES:
        text = RELATIVE_LINK.sub(seen_from_docs, (ROOT / name).read_text(encoding="utf-8"))
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    for name in PAGES:
        markdown = markdown.replace(f"../{name}", name)
    return markdown
