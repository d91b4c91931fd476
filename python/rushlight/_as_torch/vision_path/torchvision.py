"""Puts `rushlight.vision` in its own place as the module `torchvision`, where the real one is not to be used."""

from rushlight._as_torch.importer import answer_imports

answer_imports()
