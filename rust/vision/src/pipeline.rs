//! A list of transforms, run on one image. They draw the random numbers that their Python versions draw.

use crate::image::{Image, Region, Size};
use crate::{Batch, Border, Filter, Output, PassOrder, Words, below, decode, named, unfit};
use std::io::{Error, ErrorKind, Result};
use std::path::PathBuf;

/// The least and the most of a setting.
type Bounds = [f64; 2];

/// Decodes a file that the decoders here refuse with the given error, or else says what is wrong with it.
pub type Fallback = fn(&[u8], Error) -> Result<Image>;

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Exact(Size),
    /// The aspect is kept, and the longer side may have a limit.
    ShorterSide(usize, Option<usize>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Resize(Target, Filter),
    CenterCrop(Size),
    /// With a border, an image that is too small is padded.
    RandomCrop(Size, Option<Border>),
    RandomResizedCrop {
        size: Size,
        scale: Bounds,
        ratio: Bounds,
        filter: Filter,
    },
    HorizontalFlip(f64),
    VerticalFlip(f64),
    /// Left, top, right and bottom.
    Pad([usize; 4], Border),
    Grayscale {
        channels: usize,
    },
    RandomRotation {
        degrees: Bounds,
        filter: Filter,
        expand: bool,
        fill: [u8; 4],
    },
    /// Brightness, contrast, saturation and hue.
    ColorJitter([Option<Bounds>; 4]),
}

/// Where an image comes from.
pub enum Item {
    File(PathBuf),
    Encoded { name: String, data: Vec<u8> },
    Pixels(Image),
}

impl Item {
    fn name(&self) -> String {
        match self {
            Item::File(path) => path.display().to_string(),
            Item::Encoded { name, .. } => name.clone(),
            Item::Pixels(_) => "an image".into(),
        }
    }
}

/// An image that is decoded as late as possible, so that a crop can spare most of the work.
enum Lazy {
    Encoded { data: Vec<u8>, size: Size, fallback: Fallback },
    Decoded(Image),
}

impl Lazy {
    fn size(&self) -> Size {
        match self {
            Lazy::Encoded { size, .. } | Lazy::Decoded(Image { size, .. }) => *size,
        }
    }

    fn region(self, region: Region) -> Result<Image> {
        match self {
            Lazy::Decoded(image) => Ok(image.cropped(region)),
            Lazy::Encoded { data, size, fallback } => decode::region(&data, region).or_else(|refusal| {
                let image = fallback(&data, refusal)?;
                let is_as_declared = image.size == size;
                is_as_declared.then(|| image.cropped(region)).ok_or_else(|| crate::damaged("it declares two sizes"))
            }),
        }
    }

    fn whole(self) -> Result<Image> {
        let size = self.size();
        self.region(Region::whole(size))
    }

    fn padded(self, sides: [usize; 4], border: Border) -> Result<Self> {
        Ok(if sides == [0; 4] { self } else { Lazy::Decoded(self.whole()?.padded(sides, border)?) })
    }
}

/// As `uniform_` draws a float32 number.
fn uniform(words: &mut Words, bounds: Bounds) -> f32 {
    let [low, high] = bounds.map(|bound| bound as f32);
    let value = (words() & 0xff_ffff) as f32 / (1 << 24) as f32 * (high - low) + low;
    if value == high { low } else { value }
}

fn rounded(value: f64) -> usize {
    value.round_ties_even() as usize
}

fn placed_at_random(size: Size, within: Size, words: &mut Words) -> Region {
    let top = below(words, within.height - size.height + 1);
    Region { top, left: below(words, within.width - size.width + 1), size }
}

fn random_region(within: Size, scale: Bounds, ratio: Bounds, words: &mut Words) -> Region {
    let (width, height) = (within.width as f64, within.height as f64);
    for _ in 0..10 {
        let area = width * height * f64::from(uniform(words, scale));
        let logarithm = uniform(words, ratio.map(|ratio| f64::from(ratio as f32).ln()));
        let aspect = f64::from(f64::from(logarithm).exp() as f32);
        let size = Size { width: rounded((area * aspect).sqrt()), height: rounded((area / aspect).sqrt()) };
        if (1..=within.width).contains(&size.width) && (1..=within.height).contains(&size.height) {
            return placed_at_random(size, within, words);
        }
    }
    let size = match width / height {
        aspect if aspect < ratio[0] => Size { height: rounded(width / ratio[0]).clamp(1, within.height), ..within },
        aspect if aspect > ratio[1] => Size { width: rounded(height * ratio[1]).clamp(1, within.width), ..within },
        _ => within,
    };
    Region { left: (within.width - size.width) / 2, top: (within.height - size.height) / 2, size }
}

impl Target {
    fn size_for(self, Size { width, height }: Size) -> Size {
        let (mut short, limit) = match self {
            Target::Exact(size) => return size,
            Target::ShorterSide(short, limit) => (short, limit),
        };
        let mut long = (short as f64 * width.max(height) as f64 / width.min(height) as f64) as usize;
        if let Some(limit) = limit.filter(|&limit| long > limit) {
            (short, long) = ((limit as f64 * short as f64 / long as f64) as usize, limit);
        }
        if width <= height { Size { width: short, height: long } } else { Size { width: long, height: short } }
    }
}

fn jitter(image: &mut Image, bounds: [Option<Bounds>; 4], words: &mut Words) {
    let adjustments = [Image::adjust_brightness, Image::adjust_contrast, Image::adjust_saturation, Image::adjust_hue];
    let mut order = [0, 1, 2, 3];
    (0..3).for_each(|place| order.swap(place, place + below(words, 4 - place)));
    let factors = bounds.map(|bounds| bounds.map(|bounds| uniform(words, bounds)));
    for which in order {
        if let Some(factor) = factors[which] {
            adjustments[which](image, factor);
        }
    }
}

impl Step {
    fn run(&self, image: Lazy, order: PassOrder, words: &mut Words) -> Result<Image> {
        let have = image.size();
        let lacking = |want: Size| [want.width.saturating_sub(have.width), want.height.saturating_sub(have.height)];
        match *self {
            Step::Resize(target, filter) => image.whole()?.resized(target.size_for(have), filter, order),
            Step::CenterCrop(size) => {
                let [x, y] = lacking(size.checked()?);
                let image = image.padded([x / 2, y / 2, x.div_ceil(2), y.div_ceil(2)], Border::Constant([0; 4]))?;
                let Size { width, height } = image.size();
                let [left, top] = [width - size.width, height - size.height].map(|spare| rounded(spare as f64 / 2.0));
                image.region(Region { left, top, size })
            }
            Step::RandomCrop(size, border) => {
                let image = match (lacking(size.checked()?), border) {
                    ([0, 0], _) => image,
                    ([x, y], Some(border)) => image.padded([x, y, x, y], border)?,
                    _ => {
                        let [want, have] = [size, have].map(|size| (size.height, size.width));
                        return Err(unfit(format!(
                            "a crop of size {want:?} is larger than the image, of size {have:?}"
                        )));
                    }
                };
                let within = image.size();
                image.region(if within == size { Region::whole(size) } else { placed_at_random(size, within, words) })
            }
            Step::RandomResizedCrop { size, scale, ratio, filter } => {
                image.region(random_region(have, scale, ratio, words))?.resized(size, filter, order)
            }
            Step::HorizontalFlip(chance) | Step::VerticalFlip(chance) => {
                let mut image = image.whole()?;
                match self {
                    _ if uniform(words, [0.0, 1.0]) >= chance as f32 => {}
                    Step::HorizontalFlip(_) => image.flip_horizontally(),
                    _ => image.flip_vertically(),
                }
                Ok(image)
            }
            Step::Pad(sides, border) => image.whole()?.padded(sides, border),
            Step::Grayscale { channels: 1 } => image.whole()?.into_grey(),
            Step::Grayscale { .. } => image.whole()?.into_grey()?.into_colour(),
            Step::RandomRotation { degrees, filter, expand, fill } => {
                image.whole()?.rotated(uniform(words, degrees).into(), filter, expand, fill)
            }
            Step::ColorJitter(bounds) => {
                let mut image = image.whole()?;
                jitter(&mut image, bounds, words);
                Ok(image)
            }
        }
    }
}

#[derive(Clone)]
pub struct Pipeline {
    pub steps: Vec<Step>,
    pub order: PassOrder,
    pub output: Output,
    pub fallback: Fallback,
}

impl Pipeline {
    /// One image, without a dimension for the batch.
    pub fn single<B: Batch>(&self, item: Item, words: &mut Words) -> Result<B> {
        let image = self.image(item, words)?;
        let mut batch = self.output.allocate(&image.shape())?;
        self.output.write(&image, &mut batch, 0);
        Ok(batch)
    }

    /// Nothing if there are no items, or once `is_stopped` says so.
    pub fn batch<B: Batch>(
        &self,
        items: Vec<Item>,
        words: &mut Words,
        is_stopped: impl Fn() -> bool,
    ) -> Result<Option<B>> {
        let (count, mut begun) = (items.len(), None);
        for (index, item) in items.into_iter().enumerate() {
            if is_stopped() {
                return Ok(None);
            }
            let name = item.name();
            let image = self.image(item, words)?;
            let shape @ [channels, height, width] = image.shape();
            let (batch, expected) = match &mut begun {
                Some(begun) => begun,
                None => begun.insert((self.output.allocate(&[count, channels, height, width])?, shape)),
            };
            if shape != *expected {
                let mend = "resize or crop them to one size";
                let message =
                    format!("{name} has shape {shape:?}, but the first of its batch has {expected:?}: {mend}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            self.output.write(&image, batch, index);
        }
        Ok(begun.map(|(batch, _)| batch))
    }

    fn image(&self, item: Item, words: &mut Words) -> Result<Image> {
        let name = item.name();
        let run = || {
            let mut image = match item {
                Item::File(path) => self.open(crate::archive::read_file(&path)?)?,
                Item::Encoded { data, .. } => self.open(data)?,
                Item::Pixels(image) => Lazy::Decoded(image),
            };
            for step in &self.steps {
                image = Lazy::Decoded(step.run(image, self.order, words)?);
            }
            image.whole()
        };
        run().map_err(|error| named(&name, error))
    }

    fn open(&self, data: Vec<u8>) -> Result<Lazy> {
        match decode::size(&data) {
            Ok(size) => Ok(Lazy::Encoded { data, size, fallback: self.fallback }),
            Err(refusal) => (self.fallback)(&data, refusal).map(Lazy::Decoded),
        }
    }
}
