"""Every public operation is in the table, and each record declares what really happens when it runs."""

import collections
import contextlib
import inspect
import random
import re
import unittest.mock
import warnings

import numpy
import pytest

import public_modules  # noqa: F401  # it imports every module, and so completes the table
import rushlight as rl
import sample_calls
from rushlight import _C, linalg, nn, sparse, special
from rushlight._ops import _derivatives, eigenpairs, low_rank  # noqa: F401  # two load on first use
from rushlight._ops._modes import Mode
from rushlight._tensor.sparse_parts import sparse_parts
from rushlight._transforms import reverse  # noqa: F401
from rushlight.nn import functional as F
from rushlight.utils._pytree import tree_leaves, tree_map
from tests.ops import gradient_cases, random_arguments

NO_TENSOR_OPERATIONS = {
    "settings, which take no tensor": """(get|set)_(?!device$|$).* is_.*_enabled are_.* use_.* clear_autocast_cache
        .*seed""",
    "about objects of any kind, or numbers": "is_tensor is_storage sym_.* typename",
    "files, scopes and whole programs": "from_file load save scope compile cond install_as_torch quantize vmap",
    "exchange with other libraries": "from_dlpack from_numpy to_dlpack numpy tolist item",
    "what describes a tensor, which must stay cheap": """data_ptr dim element_size is_floating_point ndimension nelement
        numel size storage_offset stride""",
    "the object's class, memory and life": "as_subclass close storage untyped_storage",
    "the object's place in a graph": "backward register_.* requires_grad_ retain_grad",
}


def test_every_public_function_is_in_the_table():
    known = {id(record.function) for record in _C.operations()}
    excused = re.compile("|".join(" ".join(NO_TENSOR_OPERATIONS.values()).split()))
    functions = {
        (space.__name__, name): value
        for space in (rl, rl.Tensor, F, rl.fft, rl.signal.windows, linalg, sparse, special)
        for name in dir(space)
        if name[0] != "_" and inspect.isroutine(value := getattr(space, name, None))
    }
    functions |= {("Tensor", name): getattr(rl.Tensor, name).fget for name in ("T", "mT", "H", "mH", "real")}
    functions |= {("init", name): getattr(nn.init, name) for name in ("uniform_", "normal_", "constant_")}
    assert len(functions) > 800
    assert [key for key, value in functions.items() if id(value) not in known and not excused.fullmatch(key[1])] == []


NEED_A_GPU = ("cuda", "pin_memory", "record_stream")
RECORDS = [record for record in _C.operations() if record.name not in NEED_A_GPU]


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, rl.Tensor)]


def is_sparse(tensor):
    return tensor.layout != rl.strided


def dense_parts(tensor):
    return list(sparse_parts(tensor).values()) if is_sparse(tensor) else [tensor]


def memory_of(value):
    return {_C.storage_state(part)[0] for tensor in tensors_in(value) for part in dense_parts(tensor)}


def is_array_under(value, result):
    return isinstance(value, numpy.ndarray) and any(own.data_ptr() == value.ctypes.data for own in tensors_in(result))


def state_of(tensor):
    values = [repr(part.tolist()) for part in dense_parts(tensor.detach())]
    return tensor._version, tensor.shape, is_sparse(tensor) or tensor.stride(), tensor.requires_grad, values


def generator_states(arguments):
    generators = [rl.default_generator, *(own for own in tree_leaves(arguments) if isinstance(own, rl.Generator))]
    return [generator.get_state().numpy().tobytes() for generator in generators]


def refilled(tensor, fill):
    """A new tensor like this one, which `fill` gives other values."""
    if tensor.is_sparse:
        return _C.sparse_from_parts(fill(tensor._indices()), tensor._values().clone(), tensor.shape)
    return _C.sparse_with_values(tensor, fill(tensor._values())) if is_sparse(tensor) else fill(tensor.detach())


FILLS = [rl.zeros_like, rl.ones_like, lambda old: rl.arange(old.numel()).view(old.shape).to(old.dtype)]


def shapes_with(call, changed=(), fill=None):
    """The shapes of the call's results, on copies of its tensors, with other values in those that are `changed`."""

    def copy(value):
        if not isinstance(value, rl.Tensor):
            return value
        return refilled(value, fill) if any(value is own for own in changed) else value.detach().clone()

    with contextlib.suppress(*REFUSALS):
        args, kwargs = tree_map(copy, (call.args, call.kwargs))
        results = tensors_in(call.operation.function(*args, **kwargs))
        return [part.shape for result in results for part in (result, *dense_parts(result))]


REFUSALS = (*random_arguments.ERRORS, AttributeError, AssertionError)


def identity(record):
    return record.function, tuple(record.parameters)


def declaration(record):
    """A function, its method and its operators share one."""
    return record.name, record.copies_back, record.body, tuple(name for name, *_ in record.parameters)


def declared_effects(record, arguments=None):
    return {
        *(("writes", name) for name in record.writes(arguments)),
        *(("aliases", name) for name in record.aliases),
        *(("shape_from", name) for name in record.shape_from),
        *[("draws", "")] * record.draws(arguments),
    }


def concerns_only_indices(effect, operands, result):
    """A sparse result may share an operand's indices, which nothing writes to. Their number is no part of its shape."""
    if not (isinstance(result, rl.Tensor) and is_sparse(result) and is_sparse(operands[0])):
        return False
    return effect == "shape_from" or (effect == "aliases" and not memory_of(result._values()) & memory_of(operands))


class Witness(Mode):
    """Notes what each call does, and the parts of composed ones too."""

    def __init__(self):
        self.calls, self.probes = collections.Counter(), collections.Counter()
        self.seen, self.undeclared = collections.defaultdict(set), set()

    def handle(self, call):
        record, arguments = call.operation, call.arguments
        given = {name: tensors for name, value in arguments.items() if (tensors := tensors_in(value))}
        deciding = self.deciding_shapes(call, given)
        before = {name: [state_of(tensor) for tensor in tensors] for name, tensors in given.items()}
        memory, states = {name: memory_of(tensors) for name, tensors in given.items()}, generator_states(arguments)

        result = call.open()

        out = memory_of(call.kwargs.get("out")) if "OUT" in record.flags else set()
        seen = {("shape_from", name) for name in deciding} | (
            {("draws", "")} if states != generator_states(arguments) else set()
        )
        seen |= {("writes", name) for name, tensors in given.items() if before[name] != [*map(state_of, tensors)]}
        seen |= {("aliases", name) for name in given if (memory[name] | memory_of(given[name])) & memory_of(result)}
        seen |= {("aliases", name) for name, value in arguments.items() if is_array_under(value, result)}
        declared = declared_effects(record, arguments)
        for effect, name in seen - declared:
            # What happens to one argument happens to another that shares its memory.
            excused = out.union(*(memory.get(other, ()) for kind, other in declared if kind == effect))
            if name not in given or not (excused & memory[name] or concerns_only_indices(effect, given[name], result)):
                self.undeclared.add(f"{record} {effect} {name}")
        self.calls[identity(record)] += 1
        self.seen[declaration(record)] |= seen
        return result

    def deciding_shapes(self, call, given):
        """The parameters with which other values give other shapes. It is tried once for each kind of arguments."""
        kinds = tuple((name, tensor.dtype, tensor.dim(), tensor.layout) for name in given for tensor in given[name])
        key = (declaration(call.operation), kinds, len(call.args), *call.kwargs)
        self.probes[key] += 1
        if self.probes[key] > 1 and not call.operation.shape_from:
            return []
        state, usual = rl.get_rng_state(), shapes_with(call)
        deciding = [
            name
            for name, tensors in given.items()
            if usual is not None and any(shapes_with(call, tensors, fill) not in (None, usual) for fill in FILLS)
        ]
        rl.set_rng_state(state)
        return deciding


def mask(x):
    return x > 0.5


def places(*values):
    return rl.tensor(values)


def scattered(x):
    """A sparse matrix in which one place is listed twice."""
    return rl.sparse_coo_tensor([[0, 1, 1], [2, 0, 0]], x[0, 0, 0, :3].clone(), (4, 4))


def compressed_parts(x):
    return places(0, 1, 2), places(3, 0), x[0, 0, 0, :2]


# With those of `sample_calls`, these are offered to every composed operation.
ARGUMENTS = [
    *("x.double(), 2", "x, 0.5", "x, 0.5, 0", "x, x, x", "x, 0, 1", "x, x.shape", "x.long()", "scattered(x)"),
    *("[x], [x]", "[x], [x], [x]", "[x]", "[matrix(x)], [matrix(x)]", "x, mask(x)", "x, mask(x), x", "x, 2, 0, 1"),
    *("square(x), square(x)", "square(x), square(x), square(x)", "x[0], x[0], x[0]", "square(x), x[0], x[0]"),
    *("vector(x), square(x), vector(x)", "square(x), vector(x), vector(x)", "square(x), vector(x)", "x[0, 0, 0, 0]"),
    *("x, 1, places(0, 2), 1", "x, 1, places(0, 2), x[:, :2]", "x, 1, places(0, 2), x[:, :2], 'amax'"),
    *("x, 1, classes(x)[:, None], x, 'sum'", "x, places(0, 2), x[0, 0, 0, :2]", "classes(vector(x)[None])"),
    *("x, x[:, 0], 1, 2", "square(x), 1", "x, 1", "x[:, :3], x[:, :3]", "x.bfloat16()", "x.half()", "x.int()"),
    *("x.short()", "x.char()", "x.byte()", "x.double()", "mask(x)", "x, places(1, 2)", "x, [2], 1", "x, [2], [1]"),
    *(
        "x, abs",
        "5, (2,)",
        "x, 0, places(0, 1), x",
        "x[:1, :1], 1",
        "scattered(x), False",
        "[matrix(x)]",
        "x, (0, 0)",
        "x, ()",
    ),
    *("x, x, max", "x, x, x, max", "x, vector(x), (4,), (2,)"),
    *(f"{x}.shape, rl.ones(4, 4, *[1] * {rank}), {x}" for rank, x in enumerate(("line(x)", "x", "volume(x)"), 1)),
    *(f"{x}, (4, 4, *[1] * {rank}), {x}" for rank, x in enumerate(("line(x)", "x", "volume(x)"), 1)),
]
CASES = """
    _C.quantized_linear(x.movedim(1, 3), *quantized(x)), _C.dequantize_weight(*quantized(x))
    _C.quantized_embedding(classes(x), *quantized(x))
    _C.quantized_conv2d(x, (x[:, :, :2, :2] * 99).char(), x[:, 0, 0, 0], x.max() / 255, x.min().byte())
    for name in "celu elu hardtanh rrelu".split(): getattr(F, name)(x - 1, inplace=True)
    for name in "dropout dropout2d alpha_dropout feature_alpha_dropout".split(): getattr(F, name)(x, 0.5, True, True)
    F.dropout1d(line(x), inplace=True), F.dropout3d(volume(x).clone(), inplace=True)
    F.rrelu(x - 1, training=True, inplace=True), F.threshold(x, 0.5, 0, True), F.normalize(x, out=rl.empty(0))
    F.batch_norm(x, rl.zeros(4), rl.ones(4), training=True), F.instance_norm(x, rl.zeros(4), rl.ones(4))
    F.embedding(classes(x), matrix(x), max_norm=0.5), F.embedding_bag(classes(line(x)), matrix(x), max_norm=0.1)
    F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), nn.MultiheadAttention(4, 2, 0.5)(*[steps(x)] * 3)
    F.ctc_loss(steps(x).log_softmax(2), places([1], [2], [1], [3]), [2] * 4, [1] * 4)
    F.cosine_similarity(x.view(32, 1, 4), x.view(1, 32, 4), 2), F.pad(x, (0, 0)), F.pad(x, (0, 0, 0, 0), "reflect")
    F.interpolate(x, 4), F.interpolate(x, 4, mode="bilinear"), F.interpolate(x, 4, mode="area"), F.unfold(x, 1)
    F.fold(x.flatten(2), 4, 1), F.upsample(x, 4), F.pad(x, (-1, 0)), F.pad(x, (0, 0, 0, 0), "circular")
    rl.einsum("bchw->wbch", x), rl.einsum(x, [0, 1, 2, 3], [3, 2, 1, 0]), x.new(other=x), x.type(rl.float32)
    rl.tensordot(x, x, places([1], [1])), rl.tensordot(x[0], x[0], rl.tensor(2))
    rl.istft(vector(x).stft(2, 1, return_complex=True), 2, 1), rl.stft(vector(x) + 1j, 2, 1).istft(2, 1)
    rl.signal.windows.general_cosine(rl.tensor(3), a=[1, 1]), rl.fft.rfftfreq(rl.tensor(4))
    (x * 1j).imag
    rl.frombuffer(rl.ones(2).numpy(), dtype=rl.float32)
    rl.sparse_coo_tensor(places([0, 3]), x[0, 0, 0, :2]), sparse.FloatTensor(places([0, 3]), x[0, 0, 0, :2])
    rl.lu_unpack(*x.lu()), rl.lu_solve(x, *rl.lu(x)), x.lu_solve(*x.lu()), linalg.lu_solve(*linalg.lu_factor(x), x)
    for A in (square(x), rl.eye(5, 2)): linalg.lstsq(A, A, driver="gelsd"), rl.lobpcg(square(x)), rl.vander(A[0])
    rl.ormqr(*x.geqrf(), x), x.ormqr(x[..., 0], x), linalg.tensorinv(rl.eye(4).view(2, 2, 4))
    linalg.ldl_solve(*linalg.ldl_factor(x), x)
    rl.tensor_split(x, tensor_indices_or_sections=places(1, 2), dim=2)
    rl.sparse_csr_tensor(*compressed_parts(x)), rl.sparse_csc_tensor(*compressed_parts(x))
    rl.sparse_compressed_tensor(*compressed_parts(x), layout=rl.sparse_csr)
    s = square(x).to_sparse_csr(); s.crow_indices(), s.col_indices(), s.t().ccol_indices(), s.t().row_indices()
    s = square(x).to_sparse_csr(); s.to_sparse_csr(), s.t().to_sparse_csc(), s.to_sparse_coo(), s.to_sparse()
    s, m = scattered(x), square(x); sparse.mm(s, m, "amax"), sparse.sampled_addmm(s, m, m), rl.hspmm(s, m)
    s, m = scattered(x), square(x); rl.smm(s, m), s.smm(m), rl.sspaddmm(s, s, m), s.sspaddmm(s, m)
    sparse.softmax(scattered(x), 1), sparse.log_softmax(scattered(x), 0), sparse.spdiags(x[0, 0, 0], places(2), (4, 4))
    sparse.sum(scattered(x), 1), sparse.sum(scattered(x), 0)
    rl.as_strided_copy(x, (2,), (3,)), rl.as_strided_scatter(x, vector(x), (4,), (2,))
    rl.view_as_real_copy(rl.view_as_complex_copy(x.view(-1, 2)))
    x.nonzero_static(size=2), rl.empty_permuted((2, 3), (1, 0))
    y = reverse.track(x); reverse.pull_back([y], [y], [x + 1], False), reverse.untrack(x, 0)
    y = reverse.track(x); rl.autograd._passes.gradients([y], [x + 1], [y], True, False)
    rl.autograd.function.apply_function(rl.autograd.function._NoSecondDerivative, 1, x)
    with small_blocks(): rl.cdist(steps(x).requires_grad_(), steps(x) + 1, 3).sum().backward()
"""


def small_blocks():
    return unittest.mock.patch.dict(_derivatives._BLOCKS, cpu=8)


def is_settled(witness, record, calls):
    return witness.calls[identity(record)] >= calls and declared_effects(record) <= witness.seen[declaration(record)]


def run_composed(witness, record, makers, x, thoroughly):
    for make in makers:
        if not thoroughly and is_settled(witness, record, 1):
            break
        with contextlib.suppress(*REFUSALS):
            # Watching takes time, so a plain call first finds the arguments that are worth it.
            given = make(x.clone())
            shares = memory_of(record.function(*given)) & memory_of(given)
            if not is_settled(witness, record, 3) or (shares and not record.aliases):
                given = make(x.clone())
                with witness:
                    record.function(*given)


def run_native(witness, record, thoroughly):
    for seed in range(400):
        if is_settled(witness, record, 12 if thoroughly else 2):
            break
        draw = random_arguments.Arguments(random.Random(f"{record} {seed}")).draw
        args, kwargs = [], {}
        for name, kind, _, default, keyword_only in record.parameters:
            # Some overloads are reached only by position, and others only by name.
            if not default and not keyword_only and (seed % 2 or not args or record.function.__name__[:2] == "__"):
                args.append(draw(name, kind))
            elif not default or draw("", "Bool"):
                kwargs[name] = draw(name, kind)
        with contextlib.suppress(*REFUSALS), witness:
            record.function(*args, **kwargs)


def quantized(x):
    integers = (rl.arange(20) - 9).view(5, 4).char()
    return _C.pack_quantized(integers, 8), _C.pack_multipliers(integers[:, :1]), x.max().expand(5), 4


def run_samples(witness):
    rl.manual_seed(0)
    x, names = rl.rand(2, 4, 4, 4) * 0.9 + 0.05, {**vars(sample_calls), **globals()}
    for source in (*sample_calls.CASES, *CASES.strip().splitlines()):
        with witness:
            exec(source.strip(), {**names, "x": x.clone()})
    for function, makers, _ in gradient_cases.CASES.values():
        inputs = [make() if callable(make) else gradient_cases.randn(*make) for make in makers]
        with witness:
            function(*inputs)
    makers = [eval(f"lambda x: ({source},)", names) for source in (*sample_calls.ARGUMENTS, *ARGUMENTS)]
    first_records = {declaration(record): record for record in reversed(RECORDS)}
    for record in RECORDS:
        thoroughly = first_records[declaration(record)] is record
        if record.body is None:
            run_native(witness, record, thoroughly)
        else:
            run_composed(witness, record, makers, x, thoroughly)


@pytest.fixture(scope="module")
def witness():
    witness = Witness()
    rl.memory.set_limit(rl.memory.stats().live_bytes + 2**20)
    try:
        with warnings.catch_warnings(action="ignore"):
            run_samples(witness)
    finally:
        rl.memory.set_limit(None)
    return witness


def test_every_record_has_a_call(witness):
    assert [str(record) for record in RECORDS if not witness.calls[identity(record)]] == []


def test_nothing_happens_that_is_not_declared(witness):
    assert sorted(witness.undeclared) == []


def test_all_that_is_declared_happens(witness):
    unseen = {
        f"{record} {effect} {name}"
        for record in RECORDS
        for effect, name in declared_effects(record) - witness.seen[declaration(record)]
    }
    assert sorted(unseen) == []
