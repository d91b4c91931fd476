//! Changes of colour, with Pillow's bits. Where single and double precision are mixed, those bits need it.

use crate::image::Image;
use std::io::Result;

#[inline(always)]
pub(crate) fn luma([r, g, b, _]: [u8; 4]) -> u8 {
    ((u32::from(r) * 19595 + u32::from(g) * 38470 + u32::from(b) * 7471 + 0x8000) >> 16) as u8
}

/// Rounded down and clamped. Unlike a cast, it becomes vector instructions.
#[inline(always)]
fn byte(value: f32) -> u8 {
    (value.floor().clamp(0.0, 255.0) + (1 << 23) as f32).to_bits() as u8
}

/// `factor` of the way from `base` to `value`.
#[inline(always)]
fn blend(base: u8, value: u8, factor: f32) -> u8 {
    byte(f32::from(base) + factor * (f32::from(value) - f32::from(base)))
}

/// Whole numbers from 0 to 255, like those that `from_hsv` takes.
#[inline(always)]
fn to_hsv([r, g, b, _]: [u8; 4]) -> [f64; 3] {
    let (most, least) = (r.max(g).max(b), r.min(g).min(b));
    let below_most = |value: u8| f64::from(f32::from(most - value) / f32::from((most - least).max(1)));
    let (red, green, blue) = (below_most(r), below_most(g), below_most(b));
    let cool = if most == g { 2.0 + red - blue } else { 4.0 + green - red };
    let sixths = if most == r { blue - green } else { cool };
    let turn = f64::from(sixths as f32) / 6.0 + 1.0;
    let (hue, saturation) = ((turn - turn.floor()) as f32, f32::from(most - least) / f32::from(most.max(1)));
    [(f64::from(hue) * 255.0).floor(), (f64::from(saturation) * 255.0).floor(), most.into()]
}

#[inline(always)]
fn from_hsv([hue, saturation, value]: [f64; 3]) -> [u8; 4] {
    let sixths = hue * 6.0 / 255.0;
    let (past, saturation) = ((sixths - sixths.floor()) as f32, (saturation / 255.0) as f32);
    let dimmed = |by: f64| (value * (1.0 - by) + 0.5).floor() as f32;
    let (least, falling) = (dimmed(saturation.into()), dimmed((saturation * past).into()));
    let rising = dimmed(f64::from(saturation) * (1.0 - f64::from(past)));
    // Each channel goes through the same six phases, a third of a turn from the next.
    let channel = |lead: f32| {
        let phase = sixths.floor() as f32 + lead;
        let phase = if phase < 6.0 { phase } else { phase - 6.0 };
        let changing = if phase == 0.0 { falling } else { rising };
        let steady = if phase < 3.0 { least } else { value as f32 };
        byte(if (phase == 0.0) | (phase == 3.0) { changing } else { steady })
    };
    [channel(5.0), channel(3.0), channel(1.0), 255]
}

/// Changes each pixel of a colour image, and leaves a grey one alone.
macro_rules! recolour {
    ($image:ident, |$colour:ident| $change:expr) => {
        for y in 0..if $image.depth == 4 { $image.size.height } else { 0 } {
            for pixel in $image.row_mut(y).as_chunks_mut().0 {
                // As one word, so that a pixel takes one lane.
                let word = u32::from_le_bytes(*pixel);
                let $colour = [word as u8, (word >> 8) as u8, (word >> 16) as u8, 255];
                let [r, g, b, _] = $change;
                *pixel = (u32::from(r) | u32::from(g) << 8 | u32::from(b) << 16 | 255 << 24).to_le_bytes();
            }
        }
    };
}

vectorised! {
    fn blend_with(image: &mut Image, base: u8, factor: f32) {
        for y in 0..image.size.height {
            for value in image.row_mut(y) {
                *value = blend(base, *value, factor);
            }
        }
    }
}

vectorised! {
    fn blend_with_grey(image: &mut Image, factor: f32) {
        recolour!(image, |colour| {
            let (grey, [r, g, b, _]) = (luma(colour), colour);
            [blend(grey, r, factor), blend(grey, g, factor), blend(grey, b, factor), 255]
        });
    }
}

vectorised! {
    fn shift_hue(image: &mut Image, shift: f64) {
        recolour!(image, |colour| {
            let [hue, saturation, value] = to_hsv(colour);
            from_hsv([if hue + shift < 256.0 { hue + shift } else { hue + shift - 256.0 }, saturation, value])
        });
    }
}

impl Image {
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
        blend_with(self, 0, factor);
    }

    pub(crate) fn adjust_contrast(&mut self, factor: f32) {
        let total = |row: &[u8]| -> u64 {
            match self.depth {
                1 => row.iter().map(|&grey| u64::from(grey)).sum(),
                _ => row.as_chunks().0.iter().map(|&colour| u64::from(luma(colour))).sum(),
            }
        };
        let mean = self.rows().map(total).sum::<u64>() as f64 / (self.size.width * self.size.height) as f64;
        blend_with(self, (mean + 0.5) as u8, factor);
    }

    pub(crate) fn adjust_saturation(&mut self, factor: f32) {
        blend_with_grey(self, factor);
    }

    /// `turns` is a fraction of the colour wheel.
    pub(crate) fn adjust_hue(&mut self, turns: f32) {
        shift_hue(self, ((f64::from(turns) * 255.0) as i32 as u8).into());
    }
}
