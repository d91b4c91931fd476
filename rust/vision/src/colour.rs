//! Changes of colour, with Pillow's bits. Where single and double precision are mixed, those bits need it.

use crate::image::Image;
use std::io::Result;

#[inline(always)]
pub(crate) fn luma([r, g, b, _]: [u8; 4]) -> u8 {
    ((u32::from(r) * 19595 + u32::from(g) * 38470 + u32::from(b) * 7471 + 0x8000) >> 16) as u8
}

/// `factor` of the way from `base` to `value`.
#[inline(always)]
fn blend(base: u8, value: u8, factor: f32) -> u8 {
    (f32::from(base) + factor * (f32::from(value) - f32::from(base))) as u8
}

fn to_hsv([r, g, b, _]: [u8; 4]) -> [u8; 3] {
    let (most, least) = (r.max(g).max(b), r.min(g).min(b));
    if most == least {
        return [0, 0, most];
    }
    let spread = f32::from(most - least);
    let [red, green, blue] = [r, g, b].map(|value| f64::from(f32::from(most - value) / spread));
    let sixths = match most {
        _ if most == r => blue - green,
        _ if most == g => 2.0 + red - blue,
        _ => 4.0 + green - red,
    };
    let turn = f64::from(sixths as f32) / 6.0 + 1.0;
    let hue = (if turn < 1.0 { turn } else { turn - 1.0 }) as f32;
    [(f64::from(hue) * 255.0) as u8, (f64::from(spread / f32::from(most)) * 255.0) as u8, most]
}

fn from_hsv([hue, saturation, value]: [u8; 3]) -> [u8; 4] {
    let sixths = f64::from(hue) * 6.0 / 255.0;
    let sector = sixths as u8;
    let (past, saturation) = ((sixths - f64::from(sector)) as f32, (f64::from(saturation) / 255.0) as f32);
    let dimmed = |by: f64| (f64::from(value) * (1.0 - by) + 0.5) as u8;
    let (least, falling) = (dimmed(saturation.into()), dimmed((saturation * past).into()));
    let rising = dimmed(f64::from(saturation) * (1.0 - f64::from(past)));
    match sector % 6 {
        0 => [value, rising, least, 255],
        1 => [falling, value, least, 255],
        2 => [least, value, rising, 255],
        3 => [least, falling, value, 255],
        4 => [rising, least, value, 255],
        _ => [value, least, falling, 255],
    }
}

impl Image {
    /// Changes each pixel of a colour image, and leaves a grey one alone.
    fn recolour(&mut self, change: impl Fn([u8; 4]) -> [u8; 4]) {
        if self.depth == 4 {
            self.rows_mut().flat_map(|row| row.as_chunks_mut().0).for_each(|pixel| *pixel = change(*pixel));
        }
    }

    fn blend_with(&mut self, base: u8, factor: f32) {
        let table: [u8; 256] = std::array::from_fn(|value| blend(base, value as u8, factor));
        self.rows_mut().flatten().for_each(|byte| *byte = table[usize::from(*byte)]);
    }

    pub(crate) fn into_grey(self) -> Result<Image> {
        if self.depth == 1 {
            return Ok(self);
        }
        let mut result = Image::blank(self.size, 1)?;
        for (greys, colours) in result.rows_mut().zip(self.rows()) {
            greys.iter_mut().zip(colours.as_chunks().0).for_each(|(grey, colour)| *grey = luma(*colour));
        }
        Ok(result)
    }

    pub(crate) fn into_colour(self) -> Result<Image> {
        if self.depth == 4 {
            return Ok(self);
        }
        let mut result = Image::blank(self.size, 4)?;
        for (colours, greys) in result.rows_mut().zip(self.rows()) {
            colours.as_chunks_mut().0.iter_mut().zip(greys).for_each(|(colour, &g)| *colour = [g, g, g, 255]);
        }
        Ok(result)
    }

    pub(crate) fn adjust_brightness(&mut self, factor: f32) {
        self.blend_with(0, factor);
    }

    pub(crate) fn adjust_contrast(&mut self, factor: f32) {
        let total = |row: &[u8]| -> u64 {
            match self.depth {
                1 => row.iter().map(|&grey| u64::from(grey)).sum(),
                _ => row.as_chunks().0.iter().map(|&colour| u64::from(luma(colour))).sum(),
            }
        };
        let mean = self.rows().map(total).sum::<u64>() as f64 / (self.size.width * self.size.height) as f64;
        self.blend_with((mean + 0.5) as u8, factor);
    }

    pub(crate) fn adjust_saturation(&mut self, factor: f32) {
        self.recolour(|colour| colour.map(|value| blend(luma(colour), value, factor)));
    }

    /// `turns` is a fraction of the colour wheel.
    pub(crate) fn adjust_hue(&mut self, turns: f32) {
        let shift = (f64::from(turns) * 255.0) as i32 as u8;
        self.recolour(|colour| {
            let [hue, saturation, value] = to_hsv(colour);
            from_hsv([hue.wrapping_add(shift), saturation, value])
        });
    }
}
