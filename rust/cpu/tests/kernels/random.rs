//! Random numbers, against what PyTorch 2.14 draws after `manual_seed(5)`.

use crate::support::{Array, run, tolerance};
use parking_lot::Mutex;
use rushlight_base::primitive::Distribution::{self, *};
use rushlight_base::{DType, GeneratorState, Primitive};
use rushlight_cpu::{Level, with_level};

/// Checks the first and the last value, and how many words were used.
#[track_caller]
fn check(distribution: Distribution, parameter: Option<f64>, y: Array, [first, last]: [f64; 2], words: usize) {
    let parameter = parameter.map(|value| Array::of(y.dtype, &y.shape, std::iter::repeat(value)));
    let mut reference = GeneratorState::new(5);
    reference.fill(&mut vec![0; words]);
    let next = reference.next_u32();
    for level in Level::supported() {
        let state = Mutex::new(GeneratorState::new(5));
        let draw = || {
            run(Primitive::Random(distribution, &state), &[parameter.as_ref()], &[Some(&y)]).unwrap()[0].values.clone()
        };
        // SAFETY: the processor has the level.
        let values = unsafe { with_level(level, draw) };
        for (got, want) in [(values[0], first), (values[values.len() - 1], last)] {
            assert!((got - want).abs() <= tolerance(y.dtype), "{got} is not {want}");
        }
        assert_eq!(state.lock().next_u32(), next);
    }
}

#[test]
fn a_seed_gives_pytorchs_numbers() {
    use DType::*;
    let (n, normal) = (|dtype, n| Array::zeros(dtype, &[n]), Normal { mean: 0.0, std: 1.0 });
    check(Uniform { low: 0.0, high: 1.0 }, None, n(F32, 625), [0.83025187, 0.81553286], 625);
    check(Uniform { low: -0.3, high: 1.7 }, None, n(F64, 20), [0.9840300132561881, 0.7156645699844324], 40);
    check(Uniform { low: -0.3, high: 1.7 }, None, n(BF16, 20), [1.359375, 1.5390625], 20);
    check(normal, None, n(F32, 15), [-0.48678076, 0.6846422], 32);
    check(normal, None, n(F32, 20), [1.84232986, -1.50694036], 36);
    check(normal, None, n(F32, 32), [1.84232986, 1.74703145], 32);
    check(SerialNormal { mean: 0.0, std: 1.0 }, None, n(F32, 20), [-0.48678076, -1.18937457], 40);
    check(normal, None, n(F64, 20), [0.8235713931461853, 0.17401661386364128], 72);
    check(normal, None, n(F16, 20), [1.8427734375, 1.7470703125], 32);
    check(Exponential { rate: 1.0 }, None, n(F64, 20), [1.0272642114155888, 0.7089357364154724], 40);
    check(Integers { low: 0, count: (1 << 28) - 1 }, None, n(I64, 3), [148147046.0, 250105852.0], 3);
    check(Integers { low: 0, count: 1 << 28 }, None, n(I32, 3), [236996814.0, 220060790.0], 6);
    check(Permutation, None, n(I64, 100_000), [53411.0, 57622.0], 99_999);
    check(Bernoulli, Some(0.5), n(F32, 19), [0.0, 1.0], 19);
    check(Gamma, Some(2.5), n(F32, 5), [1.52622771, 3.23492599], 22);
    check(Gamma, Some(0.5), n(F32, 5), [0.14163032, 0.05024232], 32);
    check(Poisson, Some(2.5), n(F32, 5), [2.0, 1.0], 32);
    check(Poisson, Some(25.5), n(F32, 5), [28.0, 31.0], 20);
}

#[test]
fn uniform_numbers_never_round_up_to_the_bound() {
    let (state, y) = (Mutex::new(GeneratorState::new(1)), Array::zeros(DType::BF16, &[5000]));
    let values =
        run(Primitive::Random(Uniform { low: 0.0, high: 1.0 }, &state), &[], &[Some(&y)]).unwrap()[0].values.clone();
    assert!(values.iter().all(|value| (0.0..1.0).contains(value)));
}

#[test]
fn a_bad_parameter_is_refused_before_anything_is_drawn() {
    let state = Mutex::new(GeneratorState::new(1));
    for (distribution, bad) in [(Bernoulli, 1.5), (Bernoulli, f64::NAN), (Poisson, -1.0), (Poisson, f64::NAN)] {
        let parameter = Array::of(DType::F32, &[2], [0.5, bad]);
        assert!(run(Primitive::Random(distribution, &state), &[Some(&parameter)], &[Some(&parameter)]).is_err());
    }
    assert_eq!(state.lock().to_bytes(), GeneratorState::new(1).to_bytes());
}
