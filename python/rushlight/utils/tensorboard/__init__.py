"""Logs for TensorBoard. They need the `tensorboard` extra."""

from rushlight._support import missing as _missing
from rushlight.utils.tensorboard import summary
from rushlight.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter", "summary"]

_missing.explain_missing_names(__name__)
