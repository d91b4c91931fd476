//! Gathers and scatters.

use crate::support::{Array, OfTwo, check_within, rounded, run};
use rushlight_base::primitive::Combine;
use rushlight_base::{DType, ErrorKind, Primitive};

/// Calls `test(dim, table, index, places)`, where `places` are those in the table that `index` names.
fn for_cases(test: impl Fn(usize, &Array, &Array, &[usize])) {
    let large = [([1, 700, 65], DType::F32), ([40, 30, 33], DType::F32), ([1, 1, 300], DType::F64)];
    for (case, (shape, dtype)) in DType::WITH_KERNELS.iter().map(|&dtype| ([3, 6, 9], dtype)).chain(large).enumerate() {
        for (dim, whole_rows) in (0..3).flat_map(|dim| [(dim, true), (dim, false)]) {
            let with =
                |size, otherwise: [usize; 3]| [0, 1, 2].map(|other| if other == dim { size } else { otherwise[other] });
            let size = shape[dim].min(11);
            let index = Array::uniform(
                DType::I64,
                &if whole_rows { with(shape[dim], [1; 3]) } else { shape },
                1,
                0.0,
                size as f64,
            )
            .expanded(&shape);
            let table = Array::uniform(dtype, &with(size, shape), 2, 0.0, 3.0);
            let inner: usize = shape[dim + 1..].iter().product();
            let place =
                |(i, chosen): (usize, f64)| (i / inner / shape[dim] * size + chosen as usize) * inner + i % inner;
            let places: Vec<_> = index.values.iter().copied().enumerate().map(place).collect();
            test(
                dim,
                &table.arrangements()[if case < DType::WITH_KERNELS.len() { case % 4 } else { 0 }],
                &index,
                &places,
            );
        }
    }
}

#[test]
fn gather_reads_the_named_places() {
    for_cases(|dim, x, index, places| {
        let (values, y) = (x.values.clone(), Array::zeros(x.dtype, &index.shape));
        let expected: Vec<_> = places.iter().map(|&place| values[place]).collect();
        check_within(Primitive::Gather { dim }, &[Some(x), Some(index)], &[Some(&y)], &[&expected], 0.0);
    });
}

#[test]
fn indices_that_count_down_flip_rows_within_their_bounds() {
    let (x, gather) = (Array::uniform(DType::F32, &[5, 70], 1, 0.0, 1.0), Primitive::Gather { dim: 1 });
    let down_from = |first: i64| Array::of(DType::I64, &[70], (0..).map(|i| first - i)).expanded(&[5, 70]);
    let flipped: Vec<_> = x.values.chunks(70).flat_map(|row| row.iter().rev().copied()).collect();
    check_within(gather, &[Some(&x), Some(&down_from(69))], &[Some(&x)], &[&flipped], 0.0);
    assert!([68, 70].into_iter().all(|first| run(gather, &[Some(&x), Some(&down_from(first))], &[Some(&x)]).is_err()));
}

#[test]
fn scatter_writes_in_order() {
    let table: [(_, OfTwo); 5] = [
        (None, |_, new| new),
        (Some(Combine::Sum), |old, new| old + new),
        (Some(Combine::Product), |old, new| old * new),
        (Some(Combine::Max), f64::max),
        (Some(Combine::Min), f64::min),
    ];
    for_cases(|dim, y, index, places| {
        let source = Array::uniform(y.dtype, &index.shape, 3, 0.0, 3.0);
        for (combine, merge) in table.into_iter().take(if places.len() > 1000 { 2 } else { 5 }) {
            let mut expected = y.values.clone();
            for (&place, new) in places.iter().zip(source.values.clone()) {
                expected[place] = rounded(merge(expected[place], new), y.dtype);
            }
            check_within(
                Primitive::Scatter { dim, combine },
                &[Some(index), Some(&source)],
                &[Some(y)],
                &[&expected],
                0.0,
            );
        }
    });
}

#[test]
fn an_index_out_of_range_is_an_error_that_names_it() {
    let x = Array::of(DType::F32, &[3], [1.0, 2.0, 3.0]);
    for bad in [3, -4, i64::MIN, 1 << 62] {
        let index = Array::of(DType::I64, &[3], [0, bad, 1]);
        for outcome in [
            run(Primitive::WrapIndex { dim: 0, size: 3 }, &[Some(&index)], &[Some(&index)]),
            run(Primitive::Gather { dim: 0 }, &[Some(&x), Some(&index)], &[Some(&x)]),
            run(Primitive::Scatter { dim: 0, combine: None }, &[Some(&index), Some(&x)], &[Some(&x)]),
        ] {
            assert!(
                outcome.is_err_and(
                    |error| error.kind() == ErrorKind::Index && error.to_string().contains(&bad.to_string())
                )
            );
        }
    }
    let index = Array::of(DType::I64, &[3], [-3, -1, 2]);
    check_within(Primitive::WrapIndex { dim: 0, size: 3 }, &[Some(&index)], &[Some(&index)], &[&[0.0, 2.0, 2.0]], 0.0);
}

#[test]
fn nonzero_lists_the_true_places_or_notices_a_wrong_count() {
    let places = [0.0, 7.0, 8.0, 30.0, 42.0];
    let mask = Array::of(DType::Bool, &[43], (0..).map(|i| places.contains(&f64::from(i))));
    check_within(Primitive::Nonzero, &[Some(&mask)], &[Some(&Array::zeros(DType::I64, &[5]))], &[&places], 0.0);
    for count in [4, 6] {
        assert!(run(Primitive::Nonzero, &[Some(&mask)], &[Some(&Array::zeros(DType::I64, &[count]))]).is_err());
    }
}
