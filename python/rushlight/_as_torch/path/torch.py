"""Puts rushlight in its own place as the module `torch`."""

from rushlight._as_torch.importer import answer_imports

answer_imports()
