"""Scripts import `default_collate` from this place in PyTorch, though it is private there too."""
