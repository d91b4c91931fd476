//! Rotation about the centre, with Pillow's bits.

use crate::Filter;
use crate::image::{Image, Size};
use std::io::Result;

/// An affine map from the result's coordinates to the source's: a row for x, and one for y.
#[derive(Clone, Copy)]
struct Map([[f64; 3]; 2]);

impl Map {
    fn at(self, x: f64, y: f64) -> [f64; 2] {
        self.0.map(|[across, down, offset]| across * x + down * y + offset)
    }

    fn with_origin(self, [x, y]: [f64; 2]) -> Map {
        let Map([[a, b, _], [c, d, _]]) = self;
        Map([[a, b, x], [c, d, y]])
    }

    fn corners(self, size: Size) -> [[f64; 2]; 4] {
        let (width, height) = (size.width as f64, size.height as f64);
        [self.at(0.0, 0.0), self.at(width, 0.0), self.at(width, height), self.at(0.0, height)]
    }

    /// The map for a turn, and the size of the result.
    fn turn(size: Size, degrees: f64, expand: bool) -> (Map, Size) {
        let degrees = degrees.rem_euclid(360.0);
        // To fifteen decimals, which makes right angles exact.
        let rounded = |value: f64| format!("{value:.15}").parse().unwrap_or(value);
        let (sin, cos) = (rounded((-degrees.to_radians()).sin()), rounded((-degrees.to_radians()).cos()));
        let (width, height) = (size.width as f64, size.height as f64);
        let map = Map([[cos, sin, 0.0], [-sin, cos, 0.0]]);
        let [x, y] = map.at(-width / 2.0, -height / 2.0);
        let map = map.with_origin([x + width / 2.0, y + height / 2.0]);
        if !expand {
            return (map, size);
        }
        let extent = |axis: usize| {
            let places = map.corners(size).map(|corner| corner[axis]).into_iter();
            places.clone().fold(f64::MIN, f64::max).ceil() - places.fold(f64::MAX, f64::min).floor()
        };
        let (wide, high) = if degrees == 90.0 || degrees == 270.0 { (height, width) } else { (extent(0), extent(1)) };
        let origin = map.at(-(wide - width) / 2.0, -(high - height) / 2.0);
        (map.with_origin(origin), Size { width: wide as usize, height: high as usize })
    }
}

fn linear([a, b]: [f64; 2], t: f64) -> f64 {
    a + (b - a) * t
}

fn cubic([a, b, c, d]: [f64; 4], t: f64) -> f64 {
    b + t * (-a + c + t * (2.0 * (a - b) + c - d + t * (-a + b - c + d)))
}

impl Image {
    /// Turned anticlockwise. Filters other than the bilinear and the bicubic one take the nearest pixel.
    pub(crate) fn rotated(self, degrees: f64, filter: Filter, expand: bool, fill: [u8; 4]) -> Result<Image> {
        let (map, size) = Map::turn(self.size, degrees, expand);
        let mut result = Image::blank(size, self.depth)?;
        for row in result.rows_mut() {
            row.iter_mut().zip(fill[..self.depth].iter().cycle()).for_each(|(byte, fill)| *byte = *fill);
        }
        match filter {
            Filter::Bilinear => self.interpolate(map, linear, &mut result),
            Filter::Bicubic => self.interpolate(map, cubic, &mut result),
            _ if self.depth == 1 => self.pick::<1>(map, &mut result),
            _ => self.pick::<4>(map, &mut result),
        }
        Ok(result)
    }

    fn contains(&self, [x, y]: [f64; 2]) -> bool {
        (0.0..self.size.width as f64).contains(&x) && (0.0..self.size.height as f64).contains(&y)
    }

    fn pick<const DEPTH: usize>(&self, map: Map, result: &mut Image) {
        // Positions are multiples of 2⁻¹⁶ wherever they would fit 32 bits that way.
        let is_fixed = map.corners(result.size).as_flattened().iter().all(|place| place.abs() < 32768.0);
        let snap = |value: f64| if is_fixed { (value * 65536.0 + 0.5).floor() / 65536.0 } else { value };
        let mut start = map.0.map(|[across, down, offset]| snap(offset + across * 0.5 + down * 0.5));
        let [across, down] = [0, 1].map(|column| map.0.map(|row| snap(row[column])));
        for row in result.rows_mut() {
            let [mut x, mut y] = start;
            for pixel in row.as_chunks_mut::<DEPTH>().0 {
                if self.contains([x, y]) {
                    *pixel = self.row(y as usize).as_chunks().0[x as usize];
                }
                (x, y) = (x + across[0], y + across[1]);
            }
            start = [start[0] + down[0], start[1] + down[1]];
        }
    }

    fn interpolate<const N: usize>(&self, map: Map, blend: impl Fn([f64; N], f64) -> f64, result: &mut Image) {
        let neighbours = |place: f64, length: usize| {
            let before = (place - 0.5).floor();
            let index =
                |tap| (before as isize + 1 + tap as isize - N as isize / 2).clamp(0, length as isize - 1) as usize;
            (std::array::from_fn::<_, N, _>(index), place - 0.5 - before)
        };
        for (y, row) in result.rows_mut().enumerate() {
            for (x, pixel) in row.chunks_exact_mut(self.depth).enumerate() {
                let place = map.at(x as f64 + 0.5, y as f64 + 0.5);
                if self.contains(place) {
                    let (columns, right) = neighbours(place[0], self.size.width);
                    let (rows, down) = neighbours(place[1], self.size.height);
                    for (channel, byte) in pixel.iter_mut().take(3).enumerate() {
                        let along = |y| blend(columns.map(|x| self.pixel(x, y)[channel].into()), right);
                        *byte = blend(rows.map(along), down) as u8;
                    }
                }
            }
        }
    }
}
