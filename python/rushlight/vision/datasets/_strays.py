"""What systems and tools leave among images. Any other name is the user's, even if it starts with a dot."""

_FILES = ".DS_Store .directory .gitattributes .gitignore .gitkeep .keep .localized Thumbs.db desktop.ini"
_FOLDERS = """$RECYCLE.BIN .@__thumb .AppleDouble .DocumentRevisions-V100 .Spotlight-V100 .TemporaryItems .Trash
    .Trashes .bzr .cache .comments .dvc .fseventsd .git .github .hg .huggingface .idea .ipynb_checkpoints .mypy_cache
    .picasaoriginals .pytest_cache .ruff_cache .snapshot .stfolder .stversions .svn .thumbnails .venv .vscode @eaDir
    __MACOSX __pycache__ lost+found"""
_NAMES = frozenset([*_FILES.split(), *_FOLDERS.split(), "System Volume Information"])


def is_stray(name: str) -> bool:
    """Whether a file or folder is one such as `._cat.jpg` or `.ipynb_checkpoints`."""
    return name in _NAMES or name.startswith(("._", ".Trash-"))
