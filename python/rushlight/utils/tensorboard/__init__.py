"""Logs for TensorBoard, written by the package tensorboardX, which the `tensorboard` extra installs."""

from rushlight import _missing
from rushlight.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]

_missing.explain_missing_names(__name__)
