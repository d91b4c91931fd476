"""What `vmap` is made of: stand-ins for one sample, the mode that gives them meaning, and its rules."""

# Importing these files registers their rules.
from . import derivatives, indexing, layers, pointwise, products, reductions, shapes  # noqa: F401
