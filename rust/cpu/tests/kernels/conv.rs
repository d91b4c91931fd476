use crate::support::{Array, Random, check, check_within, indices};
use rushlight_base::primitive::{CHANNELS_LAST, ConvSpec};
use rushlight_base::{DType, Primitive};

#[derive(Clone, Copy)]
struct Layer {
    images: usize,
    /// For each group.
    inputs: usize,
    outputs: usize,
    size: [usize; 3],
    kernel: [usize; 3],
    spec: ConvSpec,
}

impl Layer {
    fn square(
        images: usize,
        inputs: usize,
        outputs: usize,
        size: [usize; 2],
        kernel: usize,
        stride: usize,
        padding: usize,
    ) -> Layer {
        let spec =
            ConvSpec { stride: [1, stride, stride], padding: [0, padding, padding], dilation: [1; 3], groups: 1 };
        Layer { images, inputs, outputs, size: [1, size[0], size[1]], kernel: [1, kernel, kernel], spec }
    }

    /// Checks the convolution and both of its gradients, and for floats also with the channels last.
    fn check(self, random: &mut Random, dtype: DType) {
        let Layer { images, inputs, outputs, size, kernel, spec } = self;
        let reach = |dim: usize| size[dim] + 2 * spec.padding[dim] - (kernel[dim] - 1) * spec.dilation[dim];
        let result = [0, 1, 2].map(|dim| reach(dim).div_ceil(spec.stride[dim]));
        let shape = |outer, inner, [z, y, x]: [usize; 3]| [outer, inner, z, y, x];
        let x = random.array(dtype, &shape(images, spec.groups * inputs, size));
        let weight = random.array(dtype, &shape(spec.groups * outputs, inputs, kernel));
        let dy = random.array(dtype, &shape(images, spec.groups * outputs, result));
        let bias = (random.between(0, 1) == 1).then(|| random.array(dtype, &[spec.groups * outputs]));
        let [mut y, mut dx, mut dweight] = [&dy, &x, &weight].map(|like| Array::zeros(dtype, &like.shape));

        let mut products = Vec::new();
        for (to, place) in indices(result).enumerate() {
            for (tap, shift) in indices(kernel).enumerate() {
                let from = (0..3).try_fold(0, |from, dim| {
                    let at = (place[dim] * spec.stride[dim] + shift[dim] * spec.dilation[dim])
                        .checked_sub(spec.padding[dim])?;
                    (at < size[dim]).then_some(from * size[dim] + at)
                });
                products.extend(from.map(|from| (from, tap, to)));
            }
        }
        let [source, taps, target] = [size, kernel, result].map(|sizes| sizes.iter().product::<usize>());
        for (plane, [image, group, output]) in indices([images, spec.groups, outputs]).enumerate() {
            let channel = group * outputs + output;
            y.values[plane * target..][..target].fill(bias.as_ref().map_or(0.0, |bias| bias.values[channel]));
            for input in 0..inputs {
                let (first, first_tap) =
                    (((image * spec.groups + group) * inputs + input) * source, (channel * inputs + input) * taps);
                for &(from, tap, to) in &products {
                    let (from, tap, to) = (first + from, first_tap + tap, plane * target + to);
                    y.values[to] += x.values[from] * weight.values[tap];
                    dx.values[from] += dy.values[to] * weight.values[tap];
                    dweight.values[tap] += dy.values[to] * x.values[from];
                }
            }
        }
        for order in &[[0, 1, 2, 3, 4], CHANNELS_LAST][..1 + usize::from(dtype.is_float())] {
            let [x, y, dx, dy] = [&x, &y, &dx, &dy].map(|array| array.clone().laid_out(order, 1));
            check(Primitive::Conv(spec), &[Some(&x), Some(&weight), bias.as_ref()], &[Some(&y)]);
            check(Primitive::ConvInputGrad(spec), &[Some(&dy), Some(&weight)], &[Some(&dx)]);
            check(Primitive::ConvWeightGrad(spec), &[Some(&dy), Some(&x)], &[Some(&dweight)]);
        }
    }
}

#[test]
fn random_layers_in_one_to_three_dimensions() {
    let mut random = Random(3);
    for _ in 0..350 {
        let mut layer = Layer::square(random.between(1, 3), 1, 1, [1, 1], 1, 1, 0);
        (layer.inputs, layer.outputs) = (random.pick(&[1, 1, 2, 5, 16, 19]), random.pick(&[1, 1, 3, 10, 16, 33]));
        layer.spec.groups = random.pick(&[1, 1, 2, 3]);
        let dims = random.between(1, 3);
        for dim in 3 - dims..3 {
            layer.kernel[dim] = random.between(1, [0, 6, 4, 3][dims]);
            layer.spec.stride[dim] = random.pick(&[1, 1, 1, 2, 2, 3, 5]);
            layer.spec.dilation[dim] = random.pick(&[1, 1, 1, 2, 4]);
            layer.spec.padding[dim] = random.pick(&[0, 0, 1, 2, 5]);
            let span = (layer.kernel[dim] - 1) * layer.spec.dilation[dim] + 1;
            let least = span.saturating_sub(2 * layer.spec.padding[dim]).max(1);
            layer.size[dim] = least + random.pick(&[0, 1, 1, 1]) * random.between(0, [0, 70, 14, 4][dims]);
        }
        let dtype = random.pick(&[DType::F32, DType::F32, DType::F32, DType::F64, DType::I64, DType::BF16, DType::F16]);
        layer.check(&mut random, dtype);
    }
}

#[test]
fn layers_of_several_blocks() {
    let long = Layer { size: [1, 1, 2500], kernel: [1, 1, 5], ..Layer::square(2, 3, 4, [1, 1], 1, 1, 0) };
    let mut depthwise = Layer::square(3, 1, 1, [30, 37], 3, 1, 1);
    depthwise.spec.groups = 19;
    let mut grouped = Layer::square(3, 24, 20, [8, 16], 1, 1, 0);
    grouped.spec.groups = 2;
    let mut strided_depthwise = Layer::square(21, 1, 1, [7, 6], 5, 2, 2);
    strided_depthwise.spec.groups = 33;
    let layers = [
        strided_depthwise,
        Layer {
            spec: ConvSpec { groups: 2, ..Layer::square(1, 1, 1, [1, 1], 3, 1, 0).spec },
            ..Layer::square(3, 48, 32, [11, 16], 3, 1, 0)
        },
        Layer::square(7, 100, 90, [7, 5], 3, 1, 1),
        Layer::square(1, 32, 32, [4, 301], 3, 1, 2),
        long,
        Layer { inputs: 16, outputs: 32, size: [1, 1, 700], ..long },
        Layer { size: [1, 700, 1], kernel: [1, 5, 1], ..long },
        depthwise,
        grouped,
        Layer::square(3, 3, 18, [61, 50], 7, 2, 3),
        Layer::square(9, 10, 20, [12, 12], 5, 1, 0),
        Layer::square(5, 70, 80, [6, 7], 3, 2, 1),
        Layer::square(19, 32, 70, [4, 4], 3, 1, 1),
        Layer::square(2, 16, 32, [35, 33], 3, 1, 1),
        Layer::square(5, 150, 140, [5, 5], 1, 1, 0),
        Layer::square(3, 40, 48, [23, 22], 1, 2, 0),
        Layer::square(7, 20, 30, [4, 4], 4, 1, 0),
        Layer::square(6, 34, 40, [9, 7], 2, 1, 0),
    ];
    let mut random = Random(4);
    for layer in layers {
        layer.check(&mut random, DType::F32);
        layer.check(&mut random, DType::F64);
        layer.check(&mut random, DType::BF16);
    }
}

#[test]
fn depthwise_layers_of_three_by_three() {
    let mut random = Random(9);
    for case in 0..60 {
        let (stride, padding) = (random.between(1, 2), random.pick(&[0, 1, 1, 1, 2, 3, 20]));
        let size = [
            random.pick(&[3, 4, 9, 10]) + if case % 10 == 0 { 130 } else { 0 },
            stride * random.between(11, 36) + case % 2,
        ];
        let mut layer = Layer::square(random.between(2, 3), 1, 1, size, 3, stride, padding);
        (layer.spec.groups, layer.spec.padding[1]) = (random.between(8, 9), random.between(0, 3));
        layer.check(&mut random, [DType::F64, DType::F32, DType::F32, DType::BF16][case / 2 % 4]);
    }
}

#[test]
fn a_depthwise_weight_meets_only_the_inputs_under_it() {
    for (stride, width, outputs) in [(1, 13, 11), (2, 24, 11)] {
        let spec = ConvSpec { stride: [1, stride, stride], padding: [0; 3], dilation: [1; 3], groups: 16 };
        // At stride 1 the last column is under the last tap alone, and at stride 2 under none.
        let column = |at: usize| if at % width == width - 1 { f64::INFINITY } else { 1.0 };
        let x = Array::of(DType::F32, &[1, 16, 1, 3, width], (0..).map(column));
        let dy = Array::of(DType::F32, &[1, 16, 1, 1, outputs], std::iter::repeat(1.0));
        let sum = |at: usize| if stride == 1 && at % 3 == 2 { f64::INFINITY } else { outputs as f64 };
        let dweight = Array::of(DType::F32, &[16, 1, 1, 3, 3], (0..).map(sum));
        check_within(
            Primitive::ConvWeightGrad(spec),
            &[Some(&dy), Some(&x)],
            &[Some(&dweight)],
            &[&dweight.values],
            0.0,
        );
    }
}
