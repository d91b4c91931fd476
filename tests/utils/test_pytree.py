"""`utils._pytree`: nested containers as lists of leaves."""

import copy
import dataclasses
import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest

import rushlight as rl
from rushlight.utils import _pytree as pytree

Point = namedtuple("Point", "x y")
TREE = {"a": [1, (2, None)], "b": OrderedDict(z=Point(3, "4")), 5: defaultdict(list, k=deque([6], 3)), "e": ()}


def test_a_tree_comes_back_with_its_classes():
    leaves, spec = pytree.tree_flatten(TREE)
    assert leaves == [1, 2, None, 3, "4", 6] and spec.num_leaves == 6
    for own in (spec, copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))):
        assert own == spec and hash(own) == hash(spec)
        assert repr(pytree.tree_unflatten(leaves, own)) == repr(TREE)
    with pytest.raises(ValueError, match="holds 6 leaves, not 1"):
        pytree.tree_unflatten([1], spec)


def test_named_results_are_containers_and_sizes_are_leaves():
    result = pytree.tree_map(rl.neg, rl.tensor([1.0, 2.0]).max(0))
    assert (result.values.item(), result.indices.item()) == (-2, -1)
    assert pytree.tree_leaves([rl.Size([1, 2])]) == [(1, 2)]


def test_maps_match_dictionaries_by_key():
    assert pytree.tree_map(lambda a, b: (a, b), {"x": 1, "y": 2}, {"y": [3], "x": 4}) == {"x": (1, 4), "y": (2, [3])}
    assert pytree.tree_map_only(int | float, lambda n: -n, [1, "a", 2.0]) == [-1, "a", -2.0]
    assert pytree.tree_map(len, [[1, 2], [3]], is_leaf=lambda part: part[0] in (1, 3)) == [2, 1]
    for other in ([1], (1, 2), 1):
        with pytest.raises(ValueError, match="the trees differ"):
            pytree.tree_map(max, [1, 2], other)


def test_paths_lead_to_their_leaves():
    pairs = pytree.tree_leaves_with_path(TREE)
    assert all(pytree.key_get(TREE, path) == leaf for path, leaf in pairs)
    assert pytree.tree_map_with_path(lambda path, _: pytree.keystr(path), TREE)["b"]["z"].y == "['b']['z'].y"


def test_registration_as_model_libraries_do_it():
    class Output(OrderedDict):
        pass

    tree = Output(logits=1, loss=2)
    assert pytree.tree_is_leaf(tree)
    functions = pytree._dict_flatten, lambda values, context: Output(pytree._dict_unflatten(values, context))
    pytree.register_pytree_node(Output, *functions, serialized_type_name="tests.Output")
    try:
        spec = pytree.treespec_loads(pytree.treespec_dumps(pytree.tree_structure([tree])))
        assert type(spec.unflatten([3, 4])[0]) is Output and spec.unflatten([3, 4]) == [{"logits": 3, "loss": 4}]
        with pytest.raises(ValueError, match="already registered"):
            pytree.register_pytree_node(Output, *functions)
        with pytest.raises(ValueError, match="flatten_with_keys_fn"):
            pytree.tree_leaves_with_path(tree)
    finally:
        pytree._deregister_pytree_node(Output)


def test_dataclasses():
    Pair = dataclasses.make_dataclass("Pair", ["first", "second"])
    pytree.register_dataclass(Pair)
    try:
        assert pytree.tree_map(abs, Pair([-1], None)) == Pair([1], None)
    finally:
        pytree._deregister_pytree_node(Pair)


def test_it_agrees_with_pytorch():
    theirs = pytest.importorskip("torch.utils._pytree")

    def facts(module):
        pairs, spec = module.tree_flatten_with_path(TREE)
        plain = module.tree_structure({"a": [1, (2,)], "b": OrderedDict(c=3)})
        paths = [(module.keystr(path), leaf) for path, leaf in pairs]
        return paths, spec.num_nodes, spec.num_children, spec.context, module.treespec_dumps(plain)

    assert facts(pytree) == facts(theirs)


def test_importing_it_loads_nothing_heavy(run_python):
    run_python("import sys, rushlight.utils._pytree; assert not {'numpy', 'rushlight.jit'} & sys.modules.keys()")
