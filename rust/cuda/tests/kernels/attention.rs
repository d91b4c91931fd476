use crate::norms::wide;
use crate::support::*;
use rushlight_base::primitive::{AttentionSpec, MaskSpec};
use rushlight_base::{Backend, DType, Primitive};
use rushlight_cuda::settings::with_scratch_limit;

const PLAIN: AttentionSpec = AttentionSpec { scale: 0.7, causal: false, dropout: None };

/// `dy`, `q`, `k` and `v`, for `[batch, heads, queries, keys, key size, value size]`.
fn arrays(dtype: DType, [b, h, l, s, e, f]: [usize; 6]) -> [Array; 4] {
    [(l, f, 1), (l, e, 2), (s, e, 3), (s, f, 4)]
        .map(|(rows, size, seed)| Array::random(dtype, &[b, h, rows, size], seed))
}

fn check_attention(spec: AttentionSpec, arrays: &[Array; 4], mask: Option<&Array>) {
    check_into(&[0, 1, 2, 3], spec, arrays, mask);
}

/// The results have their dimensions in `order`.
fn check_into(order: &[usize], spec: AttentionSpec, [dy, q, k, v]: &[Array; 4], mask: Option<&Array>) {
    let blank = |like: &Array| Array::blank(like.dtype, &like.layout.shape).laid_out(order, 1);
    let (y, statistics) = (blank(dy), Array::blank(wide(q.dtype), &[&q.layout.shape[..3], &[2]].concat()));
    let (inputs, outputs) = ([Some(q), Some(k), Some(v), mask], [Some(&y), Some(&statistics)]);
    // Tensor cores take the weights in 16 bits.
    let slack = 2.0;
    check_within(Primitive::Attention(spec), &inputs, &outputs, slack);
    let saved = expected(Primitive::Attention(spec), &inputs, &outputs);
    let inputs = [Some(dy), Some(q), Some(k), Some(v), mask, Some(&saved[0]), Some(&saved[1])];
    check_within(Primitive::AttentionBackward(spec), &inputs, &[q, k, v].map(blank).each_ref().map(Some), slack);
}

#[test]
fn causal_blocks_and_dropout_agree_with_the_cpu() {
    require_device!();
    let dropout = Some((MaskSpec::new(0x1234_5678_9abc_def0, 0.7), 1.0 / 0.7));
    for dtype in some_of(FLOATS, 2) {
        for sizes in
            [[1, 1, 1, 1, 1, 1], [2, 3, 19, 19, 8, 8], [1, 2, 5, 37, 3, 6], [2, 1, 21, 6, 5, 1], [1, 2, 1, 9001, 2, 3]]
        {
            for (causal, dropout) in [(false, None), (true, None), (false, dropout), (true, dropout)] {
                // One block, then a few heads or queries in each.
                for limit in [usize::MAX, 8000, 1000] {
                    let spec = AttentionSpec { causal, dropout, ..PLAIN };
                    with_scratch_limit(limit, || check_attention(spec, &arrays(dtype, sizes), None));
                }
            }
        }
    }
}

#[test]
fn masks_broadcast_and_may_hide_every_key() {
    require_device!();
    let scores = [2, 3, 9, 11];
    for dtype in some_of(FLOATS, 2) {
        let arrays = arrays(dtype, [2, 3, 9, 11, 4, 5]);
        for shape in [scores, [1, 1, 9, 11], [2, 1, 1, 11], [1, 3, 9, 1]] {
            let truths = Array::random(DType::Bool, &shape, 5);
            let numbers =
                truths.numbers().into_iter().map(|truth| if truth == 0.0 { f64::NEG_INFINITY } else { truth });
            for mask in [Array::of(wide(dtype), &shape, numbers), truths] {
                let mask = mask.expanded(&scores);
                check_attention(PLAIN, &arrays, Some(&mask));
                with_scratch_limit(600, || {
                    check_attention(AttentionSpec { causal: true, ..PLAIN }, &arrays, Some(&mask))
                });
            }
        }
    }
}

#[test]
fn attention_reads_any_strides() {
    require_device!();
    for batch in [1, 2] {
        let usual = arrays(DType::F32, [batch, 3, 6, 7, 4, 5]);
        for (order, spacing) in [([0, 2, 1, 3], 1), ([2, 0, 1, 3], 1), ([0, 1, 3, 2], 1), ([0, 1, 2, 3], 2)] {
            check_attention(PLAIN, &usual.clone().map(|array| array.laid_out(&order, spacing)), None);
        }
        let one_head = arrays(DType::F32, [batch, 1, 6, 7, 4, 5]);
        let [_, _, k, v] = [0, 1, 2, 3].map(|which| one_head[which].expanded(&usual[which].layout.shape));
        let dy = Array::of(DType::F32, &[1; 4], [1.0]).expanded(&usual[0].layout.shape);
        check_attention(PLAIN, &[dy, usual[1].clone(), k, v], None);
    }
}

#[test]
fn heads_are_shared_and_results_lie_in_either_order() {
    require_device!();
    for dtype in some_of(FLOATS, 2) {
        for (key_heads, order) in [(2, [0, 1, 2, 3]), (2, [0, 2, 1, 3]), (1, [0, 2, 1, 3]), (6, [0, 2, 1, 3])] {
            let ([dy, q, ..], [.., k, v]) =
                (arrays(dtype, [2, 6, 5, 7, 4, 3]), arrays(dtype, [2, key_heads, 5, 7, 4, 3]));
            let [y, dq, dk, dv] =
                [&dy, &q, &k, &v].map(|like| Array::blank(dtype, &like.layout.shape).laid_out(&order, 1));
            let statistics = Array::blank(wide(dtype), &[2, 6, 5, 2]);
            let (inputs, outputs) = ([Some(&q), Some(&k), Some(&v), None], [Some(&y), Some(&statistics)]);
            check_within(Primitive::Attention(PLAIN), &inputs, &outputs, 2.0);
            let saved = expected(Primitive::Attention(PLAIN), &inputs, &outputs);
            let inputs = [Some(&dy), Some(&q), Some(&k), Some(&v), None, Some(&saved[0]), Some(&saved[1])];
            check_within(Primitive::AttentionBackward(PLAIN), &inputs, &[Some(&dq), Some(&dk), Some(&dv)], 4.0);
        }
    }
}

#[test]
fn memory_does_not_grow_with_the_square_of_the_length() {
    require_device!();
    const LIMIT: usize = 32 << 10;
    gpu().reset_peak();
    // The scores would take 360 KB, and the eight largest arrays 19 KB together.
    let (arrays, before) = (arrays(DType::F32, [1, 1, 300, 300, 2, 2]), gpu().memory_stats().live_bytes);
    with_scratch_limit(LIMIT, || check_attention(PLAIN, &arrays, None));
    assert!(gpu().memory_stats().peak_bytes - before <= 2 * LIMIT);
}

#[test]
fn large_heads_may_lie_between_each_other() {
    require_device!();
    for dtype in some_of(FLOATS, 2) {
        let [dy, q, k, v] = arrays(dtype, [3, 2, 9, 131, 64, 8]);
        let arrays = [dy.laid_out(&[0, 2, 1, 3], 1), q, k.laid_out(&[0, 2, 1, 3], 1), v.laid_out(&[2, 0, 1, 3], 1)];
        // One block, blocks that straddle two samples, and blocks of a few queries.
        for (limit, causal) in [(usize::MAX, false), (45_000, false), (23_000, true), (5000, true)] {
            let spec = AttentionSpec { causal, scale: 0.2, ..PLAIN };
            for order in [[0, 1, 2, 3], [0, 2, 1, 3]] {
                with_scratch_limit(limit, || check_into(&order, spec, &arrays, None));
            }
        }
    }
}
