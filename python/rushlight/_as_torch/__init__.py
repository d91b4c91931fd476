"""All that exists only because PyTorch has it: running under its name, and modules that scripts expect to find."""
