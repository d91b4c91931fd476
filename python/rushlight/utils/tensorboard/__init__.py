"""Logs for TensorBoard. They need the `tensorboard` extra."""

from rushlight import _missing
from rushlight.utils.tensorboard import summary
from rushlight.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter", "summary"]

_missing.explain_missing_names(__name__)
