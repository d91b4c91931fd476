"""Time and memory by operation and by module, forward and backward."""

from rushlight.profiler._profile import profile, record_function
from rushlight.profiler._schedule import ProfilerAction, ProfilerActivity, schedule, tensorboard_trace_handler

__all__ = ["ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule", "tensorboard_trace_handler"]
