use crate::support::{Array, Random, check, indices, run};
use rushlight_base::primitive::{AvgPoolSpec, Sliding, Window};
use rushlight_base::{DType, ErrorKind, Primitive};

/// A pooling of `planes` planes from `size` to `result`.
struct Layer {
    window: Window,
    planes: usize,
    size: [usize; 3],
    result: [usize; 3],
}

impl Layer {
    fn random(random: &mut Random, most_dilation: usize) -> Layer {
        let mut sliding = Sliding { kernel: [1; 3], stride: [1; 3], padding: [0; 3], dilation: [1; 3] };
        let (mut size, mut result, dims, adaptive) = ([1; 3], [1; 3], random.between(1, 3), random.between(0, 3) == 0);
        for dim in 3 - dims..3 {
            (sliding.kernel[dim], sliding.stride[dim]) = (random.between(1, 4), random.between(1, 3));
            (sliding.padding[dim], sliding.dilation[dim]) =
                (random.between(0, sliding.kernel[dim] / 2), random.between(1, most_dilation));
            let span = (sliding.kernel[dim] - 1) * sliding.dilation[dim] + 1;
            let most = random.pick(&[1, [0, 1200, 45, 9][dims]]);
            size[dim] = span.saturating_sub(2 * sliding.padding[dim]).max(1) + random.between(0, most);
            let ceiling = random.between(0, 1) * (sliding.stride[dim] - 1);
            let slid = (size[dim] + 2 * sliding.padding[dim] - span + ceiling) / sliding.stride[dim] + 1;
            result[dim] = if adaptive { random.between(1, 7) } else { slid };
        }
        let window = if adaptive { Window::Adaptive } else { Window::Sliding(sliding) };
        Layer { window, planes: random.pick(&[1, 2, 5, 16, 37]), size, result }
    }

    fn two_by_two(random: &mut Random) -> Layer {
        let window =
            Window::Sliding(Sliding { kernel: [1, 2, 2], stride: [1, 2, 2], padding: [0; 3], dilation: [1; 3] });
        let size @ [depth, height, width] = [random.between(1, 2), random.between(2, 21), random.between(7, 70)];
        Layer { window, planes: random.pick(&[1, 5, 37]), size, result: [depth, height / 2, width / 2] }
    }

    /// As the channels of a channels-last image make it.
    fn with_whole_rows(random: &mut Random, most_dilation: usize) -> Layer {
        let mut layer = Layer::random(random, most_dilation);
        if let Window::Sliding(sliding) = &mut layer.window {
            (sliding.kernel[2], sliding.stride[2], sliding.padding[2]) = (1, 1, 0);
        }
        layer.size[2] = random.pick(&[8, 19, 64, 75]);
        (layer.result[2], layer.planes) = (layer.size[2], layer.planes.min(2));
        layer
    }

    fn shape(&self, [z, y, x]: [usize; 3]) -> [usize; 5] {
        [1, self.planes, z, y, x]
    }

    /// Each tap of a window: its offset in the plane if it has one, and whether it lies within the padded plane.
    fn taps(&self, output: [usize; 3]) -> Vec<(Option<usize>, bool)> {
        let along = [0, 1, 2].map(|dim| {
            let (size, at) = (self.size[dim], output[dim]);
            let Window::Sliding(Sliding { kernel, stride, padding, dilation }) = self.window else {
                let covered = at * size / self.result[dim]..((at + 1) * size).div_ceil(self.result[dim]);
                return covered.map(|input| (Some(input), true)).collect::<Vec<_>>();
            };
            let padded = (0..kernel[dim]).map(|tap| at * stride[dim] + tap * dilation[dim]);
            padded
                .map(|at| (at.checked_sub(padding[dim]).filter(|&at| at < size), at < size + 2 * padding[dim]))
                .collect()
        });
        let tap = |index: [usize; 3]| {
            let offset = (0..3).try_fold(0, |offset, dim| Some(offset * self.size[dim] + along[dim][index[dim]].0?));
            (offset, (0..3).all(|dim| along[dim][index[dim]].1))
        };
        indices(along.each_ref().map(Vec::len)).map(tap).collect()
    }

    /// Calls `visit(output, first input of its plane, taps)` for every output.
    fn each_window(&self, mut visit: impl FnMut(usize, usize, &[(Option<usize>, bool)])) {
        let [inputs, outputs] = [self.size, self.result].map(|sizes| sizes.iter().product::<usize>());
        for (at, output) in indices(self.result).enumerate() {
            let taps = self.taps(output);
            (0..self.planes).for_each(|plane| visit(plane * outputs + at, plane * inputs, &taps));
        }
    }
}

const DTYPES: [DType; 4] = [DType::F32, DType::F32, DType::F64, DType::I64];

#[test]
fn maxima_and_their_gradients() {
    let mut random = Random(5);
    for case in 0..260 {
        let layer = match case {
            ..40 => Layer::with_whole_rows(&mut random, 3),
            40..200 => Layer::random(&mut random, 3),
            _ => Layer::two_by_two(&mut random),
        };
        let dtype = random.pick(&DTYPES);
        let (mut x, dy) =
            (random.array(dtype, &layer.shape(layer.size)), random.array(dtype, &layer.shape(layer.result)));
        for value in x.values.iter_mut().filter(|_| dtype.is_float()) {
            *value = random.pick(&[f64::NAN, f64::NEG_INFINITY, 0.5, 0.5, *value, *value, *value, *value, *value]);
        }
        let by_tap = case >= 200 || (layer.window != Window::Adaptive && random.between(0, 1) == 1);
        let (mut y, mut dx) = (Array::zeros(dtype, &dy.shape), Array::zeros(dtype, &x.shape));
        let mut position = Array::zeros(if by_tap { DType::U8 } else { DType::I64 }, &dy.shape);
        layer.each_window(|at, first, taps| {
            let inside = taps
                .iter()
                .enumerate()
                .filter_map(|(tap, (offset, _))| Some((tap, (*offset)?, x.values[first + (*offset)?])));
            let best = inside.reduce(|best, next| if next.2 > best.2 || next.2.is_nan() { next } else { best });
            let (tap, offset, value) =
                best.unwrap_or((0, 0, if dtype.is_float() { f64::NEG_INFINITY } else { i64::MIN as f64 }));
            (y.values[at], position.values[at]) = (value, if by_tap { tap } else { offset } as f64);
            if best.is_some() || !by_tap {
                dx.values[first + offset] += dy.values[at];
            }
        });
        check(Primitive::MaxPool(layer.window), &[Some(&x)], &[Some(&y), Some(&position)]);
        check(Primitive::MaxPool(layer.window), &[Some(&x)], &[Some(&y)]);
        check(Primitive::MaxPoolBackward(layer.window), &[Some(&dy), Some(&position)], &[Some(&dx)]);
    }
}

#[test]
fn means_and_their_gradients() {
    let mut random = Random(6);
    for case in 0..200 {
        let make = if case < 40 { Layer::with_whole_rows } else { Layer::random };
        let (layer, dtype) = (make(&mut random, 1), random.pick(&DTYPES));
        let (count_padding, divisor) = (random.between(0, 1) == 1, random.pick(&[None, None, Some(-3)]));
        let (x, dy) = (random.array(dtype, &layer.shape(layer.size)), random.array(dtype, &layer.shape(layer.result)));
        let (mut y, mut dx) = (Array::zeros(dtype, &dy.shape), Array::zeros(dtype, &x.shape));
        layer.each_window(|at, first, taps| {
            let count =
                taps.iter().filter(|(offset, padded)| if count_padding { *padded } else { offset.is_some() }).count();
            let divisor = divisor.unwrap_or(count.max(1) as i64) as f64;
            let divide = |value: f64| if dtype.is_float() { value / divisor } else { (value / divisor).trunc() };
            let inside = taps.iter().filter_map(|(offset, _)| *offset);
            y.values[at] = divide(inside.clone().map(|offset| x.values[first + offset]).sum());
            inside.for_each(|offset| dx.values[first + offset] += divide(dy.values[at]));
        });
        let spec = AvgPoolSpec { window: layer.window, count_padding, divisor };
        check(Primitive::AvgPool(spec), &[Some(&x)], &[Some(&y)]);
        check(Primitive::AvgPoolBackward(spec), &[Some(&dy)], &[Some(&dx)]);
    }
}

#[test]
fn a_position_outside_the_plane_is_an_error() {
    let (dy, dx) = (Array::zeros(DType::F32, &[1; 5]), Array::zeros(DType::F32, &[1, 1, 1, 2, 2]));
    for position in [-1.0, 4.0] {
        let position = Array::new(DType::I64, &[1; 5], vec![position]);
        let outcome = run(Primitive::MaxPoolBackward(Window::Adaptive), &[Some(&dy), Some(&position)], &[Some(&dx)]);
        assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Index));
    }
}
