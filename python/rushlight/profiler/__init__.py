"""Time and memory by operation and by module, forward and backward."""

from rushlight._support import missing as _missing
from rushlight.profiler._profile import profile, record_function
from rushlight.profiler._schedule import ProfilerAction, ProfilerActivity, schedule, tensorboard_trace_handler

__all__ = ["ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule", "tensorboard_trace_handler"]


_missing.explain_missing_names(__name__)
