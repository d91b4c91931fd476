"""Helpers that know nothing of tensors. The native module imports some, so none imports it."""
