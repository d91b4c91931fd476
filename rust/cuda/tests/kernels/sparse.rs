use crate::support::*;
use rushlight_base::{DType, Primitive};

#[test]
fn sparse_products_agree_with_the_cpu() {
    require_device!();
    let starts = Array::of(DType::I64, &[6], [0i64, 3, 3, 40, 41, 41]);
    let [rows, columns] = [5.0, 7.0].map(|size| Array::uniform(DType::I64, &[41], 1, 0.0, size));
    for dtype in some_of(FLOATS, 0) {
        let values = Array::uniform(if dtype.is_half() { DType::F32 } else { dtype }, &[41], 2, -1.0, 1.0);
        for k in [1, 45] {
            let dense = |shape: &[usize]| Array::uniform(dtype, shape, 3, -1.0, 1.0);
            let sums = Array::blank(dtype, &[2, 5, k]);
            check(Primitive::SparseMatMul, &[&dense(&[2, 7, k]), &starts, &columns, &values], &[&sums], 4.0);
            for largest in [false, true] {
                let outputs = [&Array::blank(dtype, &[5, k]), &Array::blank(DType::I64, &[5, k])];
                check(
                    Primitive::SparseExtreme { largest },
                    &[&dense(&[7, k]), &starts, &columns, &values],
                    &outputs,
                    1.0,
                );
            }
            let dots = Array::blank(dtype, &[41]);
            check(Primitive::SampledDots, &[&dense(&[5, k]), &dense(&[7, k]), &rows, &columns], &[&dots], 4.0);
        }
    }
}
