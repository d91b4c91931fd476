use crate::support::*;
use parking_lot::Mutex;
use rushlight_base::primitive::Distribution::{self, *};
use rushlight_base::{DType, GeneratorState, Primitive};

const N: usize = 20_001;

fn draw(distribution: Distribution, seed: u64, parameter: Option<f64>, y: &Array) -> Array {
    let parameter = parameter.map(|value| Array::of(y.dtype, &y.layout.shape, std::iter::repeat(value)));
    let state = Mutex::new(GeneratorState::new(seed));
    run(Primitive::Random(distribution, &state), &[parameter.as_ref()], &[Some(y)]).remove(0)
}

/// The largest gap between two samples' distribution functions: Kolmogorov and Smirnov's statistic.
fn distance(mut first: Vec<f64>, mut second: Vec<f64>) -> f64 {
    [&mut first, &mut second].into_iter().for_each(|sample| sample.sort_by(f64::total_cmp));
    let below = |sample: &[f64], x: f64| sample.partition_point(|&other| other <= x) as f64 / sample.len() as f64;
    first.iter().chain(&second).map(|&x| (below(&first, x) - below(&second, x)).abs()).fold(0.0, f64::max)
}

#[test]
fn every_distribution_is_the_cpus() {
    require_device!();
    let plain = [Uniform { low: -2.0, high: 3.0 }, Normal { mean: 1.0, std: 2.0 }, Exponential { rate: 0.5 }];
    let shaped = [(Bernoulli, 0.3), (Gamma, 0.4), (Gamma, 7.5), (Poisson, 2.5), (Poisson, 40.0)];
    let floats = plain.map(|plain| (plain, None)).into_iter().chain(shaped.map(|(kind, value)| (kind, Some(value))));
    let whole = [(Integers { low: -3, count: 10 }, None), (Integers { low: 5, count: (1 << 40) + 7 }, None)];
    let cases = floats.map(|case| (case, FLOATS)).chain(whole.map(|case| (case, INTEGERS)));
    for (turn, ((distribution, value), dtypes)) in cases.enumerate() {
        for dtype in some_of(dtypes, turn) {
            let (y, state) = (Array::blank(dtype, &[N]), Mutex::new(GeneratorState::new(1)));
            let parameter = value.map(|value| Array::of(dtype, &[N], std::iter::repeat(value)));
            let wanted =
                expected(Primitive::Random(distribution, &state), &[parameter.as_ref()], &[Some(&y)]).remove(0);
            let found = draw(distribution, 2, value, &y).numbers();
            // Chance alone passes either bound in fewer than one case in ten thousand.
            let gap = distance(found.clone(), wanted.numbers());
            assert!(gap < 0.0225, "{distribution:?} of {value:?} in {dtype} is {gap} from the CPU's");
            let mean = found.iter().sum::<f64>() / N as f64;
            let moment =
                |lag: usize| found.iter().zip(&found[lag..]).map(|(a, b)| (a - mean) * (b - mean)).sum::<f64>();
            assert!(
                (1..=4).all(|lag| moment(lag).abs() < 0.035 * moment(0)),
                "{distribution:?} in {dtype} is correlated"
            );
        }
    }
}

#[test]
fn the_generator_is_philox() {
    require_device!();
    let philox = |mut counter: [u32; 4], mut key: [u32; 2]| {
        for _ in 0..10 {
            let (first, second) = (u64::from(counter[0]) * 0xd251_1f53, u64::from(counter[2]) * 0xcd9e_8d57);
            let high = |product: u64, word: u32, key: u32| (product >> 32) as u32 ^ word ^ key;
            counter = [high(second, counter[1], key[0]), second as u32, high(first, counter[3], key[1]), first as u32];
            key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
        }
        counter
    };
    // The known answer that its authors publish.
    assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    let key = GeneratorState::new(3).next_u64();
    let words = (0..300).flat_map(|number| philox([number, 0, 0, 0], [key as u32, (key >> 32) as u32]));
    let wanted: Vec<_> = words.map(|word| f64::from(word >> 8) / 2f64.powi(24)).take(1199).collect();
    let aligned = Array::blank(DType::F32, &[1199]);
    for y in [aligned.clone().misaligned(), aligned] {
        assert_eq!(draw(Uniform { low: 0.0, high: 1.0 }, 3, None, &y).numbers(), wanted);
    }
}

#[test]
fn draws_stay_within_their_bounds() {
    require_device!();
    let uniform = draw(Uniform { low: 0.0, high: 1.0 }, 4, None, &Array::blank(DType::BF16, &[5000]));
    assert!(uniform.numbers().iter().all(|value| (0.0..1.0).contains(value)));
    let y = Array::blank(DType::F32, &[100]);
    for (distribution, value) in [(Bernoulli, 0.0), (Bernoulli, 1.0), (Poisson, 0.0), (Gamma, f64::INFINITY)] {
        assert_eq!(draw(distribution, 5, Some(value), &y).numbers(), [value; 100]);
    }
    assert!(draw(Gamma, 6, Some(1e-5), &y).numbers().iter().all(|&value| value > 0.0));
    assert!(draw(Gamma, 6, Some(-1.0), &y).numbers().iter().all(|value| value.is_nan()));
    for n in [1, 3000] {
        let mut order = draw(Permutation, 7, None, &Array::blank(DType::I64, &[n])).numbers();
        assert!(n == 1 || order.windows(2).filter(|pair| pair[0] < pair[1]).count().abs_diff(n / 2) < 100);
        order.sort_by(f64::total_cmp);
        assert!(order.iter().enumerate().all(|(at, &value)| value == at as f64));
    }
}

#[test]
fn an_impossible_parameter_is_an_error() {
    require_device!();
    let state = Mutex::new(GeneratorState::new(8));
    for (distribution, value, words) in
        [(Bernoulli, 1.5, "one is 1.5"), (Bernoulli, f64::NAN, "NaN"), (Poisson, -2.0, "one is -2")]
    {
        let (parameter, y) = (Array::of(DType::F32, &[2], [0.5, value]), Array::blank(DType::F32, &[2]));
        let (_, outcome) =
            run_on(Some(gpu()), Primitive::Random(distribution, &state), &[Some(&parameter)], &[Some(&y)]);
        assert!(outcome.unwrap_err().to_string().contains(words));
    }
}
