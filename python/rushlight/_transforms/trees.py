"""Settings that are given for a pytree as a whole, or for its parts."""

from typing import Any

from rushlight.utils._pytree import TreeSpec, tree_flatten


def for_each_leaf(setting: Any, spec: TreeSpec) -> list[Any] | None:
    """One value for each leaf of `spec`, where `setting` is the top of such a tree. `None` if it is not."""
    values, top = tree_flatten(setting)
    if top.is_leaf():
        return values * spec.num_leaves
    try:
        parts = top.flatten_up_to(spec.unflatten(range(spec.num_leaves)))
    except ValueError:
        return None
    chosen = {place: value for value, part in zip(values, parts, strict=True) for place in tree_flatten(part)[0]}
    return [chosen[place] for place in range(spec.num_leaves)]
