"""Forward-mode differentiation. `level.py` has the mode, and is the place to start reading."""
