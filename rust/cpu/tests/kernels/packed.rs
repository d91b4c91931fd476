use crate::support::{Array, Random, call_everywhere, indices, tolerance};
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, DType};
use rushlight_cpu::packed::{Activation, Conv, Epilogue, Linear, run_in_bands};

const DTYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const ACTIVATIONS: [Activation; 10] = [
    Activation::Relu,
    Activation::Clamp { low: -0.25, high: 0.5 },
    Activation::LeakyRelu { slope: 0.125 },
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Silu,
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Hardswish,
    Activation::Hardsigmoid,
];

fn activate(activation: Option<Activation>, x: f64) -> f64 {
    let ramp = (x / 6.0 + 0.5).clamp(0.0, 1.0);
    match activation {
        None => x,
        Some(Activation::Relu) => x.clamp(0.0, f64::INFINITY),
        Some(Activation::Clamp { low, high }) => x.clamp(low.into(), high.into()),
        Some(Activation::LeakyRelu { slope }) => x * if x > 0.0 { 1.0 } else { slope.into() },
        Some(Activation::Gelu) => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Some(Activation::GeluTanh) => 0.5 * x * (1.0 + (0.797_884_560_802_865 * (x + 0.044715 * x.powi(3))).tanh()),
        Some(Activation::Silu) => x / (1.0 + (-x).exp()),
        Some(Activation::Sigmoid) => 1.0 / (1.0 + (-x).exp()),
        Some(Activation::Tanh) => x.tanh(),
        Some(Activation::Hardswish) => x * ramp,
        Some(Activation::Hardsigmoid) => ramp,
    }
}

/// A layer's operands, and what follows its product.
struct Case {
    x: Array,
    weight: Array,
    bias: Array,
    residual: Array,
    has_bias: bool,
    has_residual: bool,
    activation: Option<Activation>,
}

impl Case {
    /// The weights are scaled so that results are about 1.
    fn new(random: &mut Random, dtype: DType, [x, weight, y]: [&[usize]; 3]) -> Case {
        let scale = 3.0 / (weight[1..].iter().product::<usize>() as f64).sqrt();
        let some = random.pick(&ACTIVATIONS);
        let mut uniform =
            |dtype, shape, most: f64| Array::uniform(dtype, shape, random.between(1, 1 << 20) as u64, -most, most);
        Case {
            x: uniform(dtype, x, 1.0),
            weight: uniform(dtype, weight, scale),
            bias: uniform(DType::F32, &weight[..1], 1.0),
            residual: uniform(dtype, y, 1.0),
            has_bias: random.pick(&[true, true, false]),
            has_residual: random.pick(&[true, false]),
            activation: random.pick(&[None, Some(Activation::Relu), Some(some), Some(some)]),
        }
    }

    /// The results at each level. `layer` gets the input, the weight, the bias, the epilogue and the output.
    fn run(
        &self,
        layer: impl Fn(&Buffer<'_>, &Buffer<'_>, Option<&Buffer<'_>>, &Epilogue<'_>, &Buffer<'_>),
    ) -> Vec<Array> {
        call_everywhere(&[&self.x, &self.weight, &self.bias, &self.residual], &self.residual, |inputs, y| {
            let epilogue = Epilogue { residual: self.has_residual.then_some(inputs[3]), activation: self.activation };
            layer(&inputs[0], &inputs[1], self.has_bias.then_some(&inputs[2]), &epilogue, y)
        })
    }

    #[track_caller]
    fn compare(&self, results: Vec<Array>, products: Vec<f64>) {
        let (shape, dtype) = (&self.residual.shape, self.x.dtype);
        let pixels: usize = shape[2..].iter().product();
        for (at, product) in products.into_iter().enumerate() {
            let bias = if self.has_bias { self.bias.values[at / pixels % shape[1]] } else { 0.0 };
            let residual = if self.has_residual { self.residual.values[at] } else { 0.0 };
            let wanted = activate(self.activation, product + bias + residual);
            for (level, found) in results.iter().map(|result| result.values[at]).enumerate() {
                let is_close = wanted.is_finite() && (found - wanted).abs() <= 3e-5 + tolerance(dtype) * wanted.abs();
                assert!(
                    is_close || found == wanted || (found.is_nan() && wanted.is_nan()),
                    "{dtype} {:?} by {:?} with {:?}: level {level} has {found} at {at}, not {wanted}",
                    self.x.shape,
                    self.weight.shape,
                    self.activation,
                );
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Layer {
    images: usize,
    /// For each group.
    channels: [usize; 2],
    size: [usize; 2],
    taps: [usize; 2],
    spec: ConvSpec,
}

impl Layer {
    fn square(images: usize, channels: [usize; 2], size: [usize; 2], [taps, stride, padding]: [usize; 3]) -> Layer {
        let spec =
            ConvSpec { stride: [1, stride, stride], padding: [0, padding, padding], dilation: [1; 3], groups: 1 };
        Layer { images, channels, size, taps: [taps; 2], spec }
    }

    fn in_groups(self, groups: usize) -> Layer {
        Layer { spec: ConvSpec { groups, ..self.spec }, ..self }
    }

    fn case(&self, random: &mut Random, dtype: DType) -> Case {
        let Layer { images, channels: [inputs, outputs], size, taps, spec } = *self;
        let [rows, columns] = [0, 1].map(|dim| {
            let reach = size[dim] + 2 * spec.padding[dim + 1] - (taps[dim] - 1) * spec.dilation[dim + 1];
            reach.div_ceil(spec.stride[dim + 1])
        });
        let x = [images, spec.groups * inputs, size[0], size[1]];
        let weight = [spec.groups * outputs, inputs, taps[0], taps[1]];
        let mut case = Case::new(random, dtype, [&x, &weight, &[images, spec.groups * outputs, rows, columns]]);
        case.x = case.x.laid_out(&random.pick(&[CHANNELS_LAST, CHANNELS_LAST, [0, 1, 2, 3]]), 1);
        case.weight = case.weight.laid_out(&random.pick(&[CHANNELS_LAST, [0, 1, 2, 3]]), random.between(1, 2));
        case.residual = case.residual.laid_out(&CHANNELS_LAST, 1);
        case
    }

    fn run(&self, case: &Case) -> Vec<Array> {
        // SAFETY: the buffers are those of the layer.
        case.run(|x, weight, bias, epilogue, y| unsafe {
            Conv::pack(&self.spec, weight, bias).unwrap().run(x, epilogue, y).unwrap()
        })
    }

    fn products(&self, case: &Case) -> Vec<f64> {
        let Layer { channels: [inputs, outputs], size, taps, spec, .. } = *self;
        let product = |[image, output, y, x]: [usize; 4]| {
            let first = (image * spec.groups + output / outputs) * inputs;
            let mut sum = 0.0;
            for (tap, shift) in indices(taps).enumerate() {
                let [y, x] = [(0, y), (1, x)].map(|(dim, at)| {
                    (at * spec.stride[dim + 1] + shift[dim] * spec.dilation[dim + 1])
                        .wrapping_sub(spec.padding[dim + 1])
                });
                for input in 0..if y < size[0] && x < size[1] { inputs } else { 0 } {
                    sum += case.x.values[((first + input) * size[0] + y) * size[1] + x]
                        * case.weight.values[(output * inputs + input) * taps[0] * taps[1] + tap];
                }
            }
            sum
        };
        indices(case.residual.shape[..].try_into().unwrap()).map(product).collect()
    }

    #[track_caller]
    fn check(&self, random: &mut Random) {
        for dtype in [DType::F32, random.pick(&[DType::BF16, DType::BF16, DType::F16])] {
            let case = self.case(random, dtype);
            case.compare(self.run(&case), self.products(&case));
        }
    }
}

#[test]
fn linear_layers_of_any_size() {
    let mut random = Random(1);
    let mut sizes = vec![[1, 1, 1], [1, 1700, 100], [7, 801, 48], [20, 1600, 200], [300, 24, 144], [600, 40, 24]];
    sizes.extend([[200, 800, 80], [50, 64, 1100]]);
    sizes.extend((0..40).map(|_| [20, 70, 70].map(|most| random.between(1, most))));
    for ([m, k, n], dtype) in sizes.into_iter().flat_map(|size| DTYPES.map(|dtype| (size, dtype))) {
        let mut case = Case::new(&mut random, dtype, [&[m, k], &[n, k], &[m, n]]);
        case.x.strides[0] += random.between(0, 3);
        case.weight = case.weight.arrangements()[random.between(0, 2)].clone();
        let dot = |[row, column]: [usize; 2]| {
            case.x.values[row * k..][..k].iter().zip(&case.weight.values[column * k..]).map(|(x, w)| x * w).sum()
        };
        // SAFETY: the buffers are those of the layer.
        let results = case.run(|x, weight, bias, epilogue, y| unsafe {
            Linear::pack(weight, bias).unwrap().run(x, epilogue, y).unwrap()
        });
        case.compare(results, indices([m, n]).map(dot).collect());
    }
}

#[test]
fn convolutions_of_any_geometry() {
    let mut random = Random(2);
    for _ in 0..150 {
        let mut pair = |low, high| [random.between(low, high), random.between(low, high)];
        let (taps, stride, padding, dilation, extra) = (pair(1, 4), pair(1, 3), pair(0, 3), pair(1, 2), pair(0, 9));
        let size =
            [0, 1].map(|dim| ((taps[dim] - 1) * dilation[dim]).saturating_sub(2 * padding[dim]) + 1 + extra[dim]);
        let [stride, padding, dilation] =
            [(1, stride), (0, padding), (1, dilation)].map(|(first, [y, x])| [first, y, x]);
        let spec = ConvSpec { stride, padding, dilation, groups: random.pick(&[1, 1, 2, 5]) };
        let channels = [random.pick(&[1, 1, 2, 3, 8, 17, 32]), random.pick(&[1, 1, 4, 16, 24, 35])];
        Layer { images: random.between(1, 3), channels, size, taps, spec }.check(&mut random);
    }
}

#[test]
fn the_layers_of_image_networks() {
    let mut random = Random(3);
    for layer in [
        Layer::square(2, [3, 32], [37, 40], [7, 2, 3]),
        Layer::square(1, [3, 48], [48, 32], [16, 16, 0]),
        Layer::square(2, [150, 40], [11, 12], [3, 2, 1]),
        Layer::square(2, [48, 96], [14, 14], [1, 2, 0]),
        Layer::square(3, [48, 96], [2, 1], [1, 2, 0]),
        Layer::square(2, [32, 80], [15, 15], [1, 1, 0]),
        Layer::square(1, [4, 4], [14, 14], [3, 1, 1]).in_groups(8),
        // Its input is copied in two parts.
        Layer::square(3, [3, 2], [400, 400], [2, 50, 1]),
    ] {
        layer.check(&mut random);
    }
}

#[test]
fn winograds_method() {
    let mut random = Random(4);
    for layer in [
        Layer::square(1, [32, 32], [8, 8], [3, 1, 1]),
        Layer::square(2, [150, 40], [7, 7], [3, 1, 1]),
        Layer::square(1, [19, 21], [14, 17], [3, 1, 0]),
        Layer::square(3, [16, 16], [18, 21], [3, 1, 2]),
        Layer::square(1, [24, 48], [12, 11], [3, 1, 1]).in_groups(2),
    ] {
        layer.check(&mut random);
        layer.check(&mut random);
    }
}

#[test]
fn depthwise_layers() {
    let mut random = Random(5);
    for (taps, stride) in [3, 5, 7].into_iter().flat_map(|taps| [(taps, 1), (taps, 2)]) {
        for (channels, width, padding) in [(16, 7 * stride, taps / 2), (43, 31, taps / 2), (72, 23, 0), (300, 130, 1)] {
            Layer::square(2, [1, 1], [taps, width], [taps, stride, padding]).in_groups(channels).check(&mut random);
        }
    }
}

#[test]
fn values_that_are_not_finite_reach_only_the_outputs_that_read_them() {
    let mut random = Random(6);
    for layer in [
        Layer::square(2, [32, 40], [12, 12], [3, 1, 1]),
        Layer::square(2, [3, 16], [12, 12], [3, 2, 1]),
        Layer::square(2, [17, 16], [12, 12], [1, 1, 0]),
        Layer::square(2, [1, 1], [12, 12], [3, 1, 1]).in_groups(24),
    ] {
        for (dtype, activation) in DTYPES.into_iter().zip([Some(Activation::Relu), None, Some(ACTIVATIONS[1])]) {
            let mut case = Case { activation, ..layer.case(&mut random, dtype) };
            for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY] {
                let at = random.between(0, case.x.values.len() - 1);
                case.x.values[at] = value;
            }
            case.compare(layer.run(&case), layer.products(&case));
        }
    }
}

#[test]
fn nothing_leaks_through_a_mask() {
    let (mut random, layer) = (Random(7), Layer::square(1, [32, 32], [12, 12], [3, 1, 1]));
    let mut case = layer.case(&mut random, DType::F32);
    case.weight.values.chunks_mut(9).for_each(|kernel| kernel[6..].fill(0.0));
    let before = layer.run(&case);
    case.x.values.chunks_mut(144).for_each(|plane| plane[72..].fill(1000.0));
    for (before, after) in before.iter().zip(layer.run(&case)) {
        assert!(before.values.chunks(144).zip(after.values.chunks(144)).all(|(a, b)| a[..72] == b[..72] && a != b));
    }
}

#[test]
fn an_image_has_the_same_bits_alone_as_in_a_batch() {
    let mut random = Random(8);
    for (channels, taps, side) in [([80, 32], 3, 7), ([80, 32], 3, 2), ([900, 32], 1, 1)] {
        for dtype in DTYPES {
            let layer = Layer::square(12, channels, [side; 2], [taps, 1, taps / 2]);
            let mut case = layer.case(&mut random, dtype);
            let together = layer.run(&case);
            for array in [&mut case.x, &mut case.residual] {
                array.values.truncate(array.values.len() / 12);
                array.shape[0] = 1;
            }
            for (together, alone) in together.iter().zip(layer.run(&case)) {
                assert!(together.values.starts_with(&alone.values));
            }
        }
    }
}

#[test]
fn layers_in_bands_give_the_bits_of_layers_in_turn() {
    let mut random = Random(9);
    let pointwise = |channels| Layer::square(0, channels, [0; 2], [1, 1, 0]);
    let depthwise = |channels, kernel| Layer::square(0, [1, 1], [0; 2], kernel).in_groups(channels);
    for (images, mut size, layers) in [
        (1, [41, 90], [pointwise([8, 96]), depthwise(96, [3, 2, 1]), pointwise([96, 8])]),
        (2, [23, 70], [pointwise([5, 150]), depthwise(150, [5, 1, 2]), pointwise([150, 5])]),
        (
            2,
            [75, 300],
            [Layer::square(0, [3, 32], [0; 2], [3, 2, 1]), depthwise(32, [3, 1, 2]), depthwise(32, [1, 3, 0])],
        ),
    ] {
        let dtype = if images == 1 { DType::F32 } else { random.pick(&DTYPES) };
        let cases = layers.map(|layer| {
            let case = Layer { images, size, ..layer }.case(&mut random, dtype);
            size = [case.residual.shape[2], case.residual.shape[3]];
            case
        });
        let [first, second, last] = &cases;
        let inputs =
            [&first.weight, &second.weight, &last.weight, &first.x, &first.residual, &second.residual, &last.residual];
        let [in_bands, in_turn] = [true, false].map(|in_bands| {
            // SAFETY: each layer takes what the one before gives. The first two residuals serve as room for that.
            call_everywhere(&inputs, &last.residual, |inputs, y| unsafe {
                let packed = [0, 1, 2].map(|at| Conv::pack(&layers[at].spec, &inputs[at], None).unwrap());
                let stages = [0, 1, 2].map(|at| (&packed[at], cases[at].activation));
                assert!(packed.iter().all(Conv::suits_bands));
                if in_bands {
                    return run_in_bands(&stages, &inputs[3], Some(&inputs[6]), y).unwrap();
                }
                for (at, (layer, activation)) in stages.into_iter().enumerate() {
                    let (residual, y) = if at == 2 { (Some(inputs[6]), y) } else { (None, &inputs[4 + at]) };
                    layer.run(&inputs[3 + at], &Epilogue { residual, activation }, y).unwrap();
                }
            })
        });
        assert!(in_bands.iter().zip(in_turn).all(|(a, b)| a.values == b.values));
    }
}

#[test]
fn unpacking_gives_the_weight_back() {
    for (dtype, shape, groups) in [([21, 901, 1, 1], 1), ([40, 3, 5, 7], 2), ([48, 99, 3, 3], 1), ([19, 1, 3, 5], 19)]
        .into_iter()
        .flat_map(|(shape, groups)| DTYPES.map(|dtype| (dtype, shape, groups)))
    {
        let spec = ConvSpec { stride: [1; 3], padding: [0; 3], dilation: [1; 3], groups };
        let weight = Array::uniform(dtype, &shape, 9, -1.0, 1.0);
        let results =
            // SAFETY: both buffers have the weight's shape.
            call_everywhere(&[&weight.clone().laid_out(&CHANNELS_LAST, 2)], &weight, |inputs, output| unsafe {
                let layer = Conv::pack(&spec, &inputs[0], None).unwrap();
                assert!(layer.bytes() < 3 * weight.values.len() * dtype.size());
                layer.unpack(output)
            });
        assert!(results.iter().all(|result| result.values == weight.values));
    }
}
