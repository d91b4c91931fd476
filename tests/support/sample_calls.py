"""Calls of most functions, as source text over a batch `x` of images with 4 channels and values between 0 and 1."""

import rushlight as rl
from rushlight.nn import functional as F  # noqa: F401  # for CASES
from rushlight.nn.utils import rnn  # noqa: F401  # for CASES
from rushlight.vision.transforms import functional as TF  # noqa: F401  # for CASES

CHUNKED = rl.nn.LinearCrossEntropyOptions(batch_chunk_size=2)


def line(x):
    return x[:, :, 0]


def volume(x):
    return x.unsqueeze(2).expand(-1, -1, 4, -1, -1)


def steps(x):
    return x[:, :, 0].transpose(1, 2)


def rows(x):
    return x[:, :, 0, 0]


def matrix(x):
    return x[0, 0]


def square(x):
    return x[0, 0] @ x[0, 0].T + rl.eye(x.shape[2])


def vector(x):
    return x[0, 0, 0]


def classes(x):
    return x.argmax(1)


# Each function and layer gets those of these arguments that it takes.
ARGUMENTS = [
    *("x", "x, x.flip(2)", "x, 2", "x, 0", "x, x, x.flip(3)", "x, x[:1]", "x, classes(x)", "[x, x]"),
    *("line(x), 2", "volume(x), 2", "matrix(x)", "matrix(x), matrix(x).T", "square(x)", "vector(x)"),
    *("vector(x), vector(x)", "x.shape[3]", "classes(x)", "classes(x), classes(x) + 1", "x > 0.5, x > 0.2"),
    *("rows(x), rows(x).flip(1)", "rows(x), classes(rows(x))", "rows(x), rows(x).flip(1), rows(x).flip(0)"),
]

CASES = [
    *(
        f"F.interpolate({source}, {resizing}, mode={mode})"
        for source, modes in {
            "x": ["'nearest'", "'nearest-exact'", "'area'", "'bilinear'", "'bicubic'", "'bilinear', align_corners=True"]
            + [f"'{mode}', antialias=True" for mode in ("bilinear", "bicubic", "lanczos")],
            "(x * 255).byte()": ["'nearest'"],
            "x.double()": ["'nearest'"],
            "line(x)": ["'linear'", "'nearest'"],
            "volume(x)": ["'trilinear'"],
        }.items()
        for mode in modes
        for resizing in ("10", "1", "x.shape[2]", "None, 2", "None, 1.05", "None, 0.6", "None, 13 / x.shape[3]")
    ),
    *(
        f"F.pad(x, {amounts}, '{mode}')"
        for mode in ("constant", "reflect", "replicate", "circular")
        for amounts in ("(1, 2, -1, 3)", "(0, -x.shape[3] % 4, 0, -x.shape[2] % 3)", "(x.shape[3] % 3 - 1, 1, 0, 0)")
    ),
    *(
        f"F.grid_sample(x, F.affine_grid(x[:, :2, 0, :3], x.shape, {aligned}), '{mode}', '{padding}', {aligned})"
        for mode, padding, aligned in [("bilinear", "zeros", False), ("bicubic", "reflection", True)]
    ),
    *(
        f"F.{name.format(rank)}({source}, {arguments})"
        for rank, source in enumerate(("line(x)", "x", "volume(x)"), 1)
        for name, arguments in {
            "conv{}d": f"rl.ones(2, 4, *[3] * {rank}), padding='same'",
            "conv_transpose{}d": f"rl.ones(4, 2, *[3] * {rank}), stride=2",
            "lp_pool{}d": "2, 2",
            "max_pool{}d": "3, 2, 1, ceil_mode=True",
            "avg_pool{}d": "3, 2, 1, ceil_mode=True",
            "adaptive_avg_pool{}d": "5",
        }.items()
    ),
    "F.max_unpool1d(*F.max_pool1d(line(x), 2, return_indices=True), 2)",
    "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)",
    "F.max_unpool3d(*F.max_pool3d(volume(x), 2, return_indices=True), 2)",
    "F.avg_pool2d(x, x.shape[2:])",
    "F.fractional_max_pool2d(x, 2, None, 0.6, False, x[:, :, 0, :2])",
    "F.fractional_max_pool2d_with_indices(x, 2, 3, _random_samples=x[:, :, 0, :2])",
    "F.fractional_max_pool3d(volume(x), 2, None, 0.6, False, x[:, :, 0, :3])",
    "F.fractional_max_pool3d_with_indices(volume(x), 2, 2, _random_samples=x[:, :, 0, :3])",
    "F.multilabel_margin_loss(matrix(x), matrix(x).argsort(1) - 1)",
    "F.linear_cross_entropy(matrix(x), x[0, :, 0], classes(x)[0, :, 0])",
    "F.linear_cross_entropy(matrix(x), x[0, :, 0], classes(x)[0, :, 0], options=CHUNKED)",
    "F.max_pool1d(line(x), x.shape[3])",
    "F.adaptive_avg_pool2d(x, (None, 1))",
    "F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1)",
    "F.upsample_bilinear(x, 9), F.upsample_nearest(x, 9)",
    "F.batch_norm(x, rl.zeros(4), rl.ones(4))",
    "F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[3:])",
    "F.group_norm(x[:, :, :1, :1].repeat(1, 1, 1, 2), 4)",
    "F.threshold(x, 0.5, 0), F.prelu(x, rl.ones(4))",
    "F.bilinear(steps(x), steps(x), rl.ones(2, 4, 4))",
    "F.embedding(classes(x), matrix(x), padding_idx=0)",
    "F.embedding_bag(classes(line(x)), rl.eye(4), mode='max')",
    "F.embedding_bag(classes(x).flatten(), rl.eye(4), rl.arange(x.shape[0]) * 3)",
    "F.grouped_mm(matrix(x), matrix(x).T.expand(2, -1, -1), offs=(vector(x)[:2] > 0.5).cumsum(0))",
    "rl._grouped_mm(matrix(x), matrix(x).T, rl.tensor([1, 3], dtype=rl.int32))",
    "rl._softmax_backward_data(x, x.softmax(2), 2, x.dtype), rl._log_softmax_backward_data(x, -x, 3, x.dtype)",
    "F.one_hot(classes(x), 4)",
    "F.scaled_dot_product_attention(x, x[:, :, 1:], x[:, :, 1:], is_causal=True)",
    "rl.einsum('bchw,bchv->bcwv', x, x[:1])",
    "rl.einsum('bc,bchw->bhw', rl.ones(1, 4), x)",
    "rl.einsum('bchw,bcwv->bchv', x, x.mT)",
    "rl.tensordot(x, matrix(x), 2), rl.addmm(vector(x), matrix(x).T, matrix(x))",
    "rl.linspace(0, x.shape[2] - 1, x.shape[0]), rl.logspace(0, 1, x.shape[3])",
    "rl.roll(x, (x.shape[0], -3), (2, 3)), rl.tensor_split(x, 3, 3)",
    "rl.meshgrid(vector(x), x[0, 0, :, 0], indexing='xy')",
    "rl.repeat_interleave(vector(x), classes(x)[0, 0]), x.repeat_interleave(2, 0)",
    "rl.bucketize(x, vector(x).sort()[0]), rl.diagflat(vector(x)), rl.kron(matrix(x), rows(x))",
    "rl.cdist(steps(x), steps(x.mT) + 1), rl.cdist(steps(x), rl.eye(4)), rl.cdist(steps(x), steps(x), 1)",
    "rl.quantile(x, 0.3, 3), rl.histc(x, 4, 0, 1)",
    "rl.histogram(x, 3, weight=x), rl.histogramdd(steps(x)[..., :2], [2, 3], density=True)",
    "rl.gradient(x, spacing=[vector(x).cumsum(0)], dim=3, edge_order=2), rl.nonzero_static(x > 0.9, size=x.shape[3])",
    "rl.expand_copy(x[:1], x.shape), rl.narrow_copy(x, 3, 1, x.shape[3] - 2), rl.permute_copy(x, (3, 1, 0, 2))",
    "rl.select_copy(x, 3, -1), rl.transpose_copy(x, 0, 3), rl.unfold_copy(x, 3, 2, 2), rl.view_copy(x, (-1, 2))",
    "rl.split_copy(x, 3, 1), rl.split_with_sizes_copy(x, [1, x.shape[3] - 1], 3), rl.unbind_copy(x, 1)",
    "rl.unsafe_chunk(x, 2, 1), rl.unsafe_split(x, 3, 1), rl.unsafe_split_with_sizes(x, [1, 3], 1)",
    "rl.squeeze_copy(x[:, :1], 1)",
    "rl.grid_sampler_2d(x, x.movedim(1, 3)[..., :2], 0, 0, True), rl.grid_sampler(x, x[..., :2], 0, 1, False)",
    "rl.grid_sampler_3d(volume(x), volume(x)[..., :3], 0, 0, True), rl.range(1, x.shape[3], 2)",
    "x * rl.sym_int(x.shape[2] / 3) / rl.sym_float(rl.sym_sum(x.shape)) + rl.sym_ite(rl.sym_not(False), 1, 2)",
    "rl.sym_max(x.shape[2], x.shape[3]) * x / rl.sym_min(x.shape[2] / 7, 1)",
    "TF.normalize(TF.center_crop(TF.resize(x, 9), 7), [0.5] * 4, [2] * 4), TF.resize(x, 9, max_size=11)",
    "TF.resize(x, [10, 10]), TF.resize(x, x.mT.shape[2:]), TF.center_crop(x, 11), TF.hflip(x)",
    *(
        f"TF.pad(x, [1, 7, x.shape[3] % 3 - 1, 0], 0, '{mode}')"
        for mode in ("constant", "edge", "reflect", "symmetric")
    ),
    "F.conv_tbc(steps(x).transpose(0, 1), rl.ones(3, 4, 2), rl.ones(2), 1)",
    "F.cosine_embedding_loss(rows(x), rows(x).flip(1), rl.ones(x.shape[0]))",
    "rl.addbmm(square(x), x[0], x[0].mT), rl.baddbmm(square(x), x[0], x[0].mT)",
    "rl.addmv(vector(x.mT), matrix(x), vector(x)), rl.mv(matrix(x), vector(x))",
    "rl.addr(matrix(x), vector(x.mT), vector(x)), rl.linalg.multi_dot([matrix(x), matrix(x).T, matrix(x)])",
    "rl.bincount(classes(x).flatten(), minlength=2), rl.unravel_index(classes(x), x.shape)",
    "rl.broadcast_to(x[:1], rl.broadcast_shapes(x.shape, (1, 1))), rl.vsplit(x[0], 2)",
    "rl.cross(x[:, :3], x[:, 1:], 1), rl.linalg.cross(x[:, :3], x[:1, 1:], dim=1)",
    "rl.diagonal_scatter(square(x), vector(x.mT)), rl.select_scatter(x, x[:, 0], 1, 2)",
    "rl.index_add(x, 3, classes(x)[0, 0], x), rl.index_reduce(x, 3, classes(x)[0, 0], x, 'amax')",
    "rl.index_copy(x, 3, rl.arange(x.shape[3]).flip(0), x), rl.index_fill(x, 2, classes(rows(x)), 0)",
    "rl.masked_scatter(x, x > 0.5, x), rl.put(x, rl.arange(x.shape[3]), vector(x) * 2)",
    "rl.scatter_reduce(x, 1, classes(x)[:, None], x, 'mean'), rl.renorm(x, 2, 0, 1)",
    "rl.segment_reduce(x, 'mean', offsets=rl.arange(0, x.shape[2], 2).expand(*x.shape[:2], -1), axis=2)",
    "rl.matrix_power(square(x) / 9, 3), rl.linalg.matrix_power(square(x) / 9, 2)",
    "rl.imag(x * 1j)",
    "rl.moveaxis(x, 1, 3), rl.movedim(x, 1, 3), rl.swapaxes(x, 0, 3), rl.swapdims(x, 0, 3)",
    "rl.tril_indices(*x.shape[2:]), rl.triu_indices(*x.shape[2:], 1), x * rl.numel(x)",
    "rnn.pad_sequence([matrix(x).T[:, :2], matrix(x)[:, :2]])",
]
