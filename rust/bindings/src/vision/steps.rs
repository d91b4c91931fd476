//! Transforms as their Python classes describe them: a name, and a tuple of settings.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rushlight_vision::{Border, Filter, Size, Step, Target};

fn unknown(what: &str, name: &str) -> PyErr {
    PyValueError::new_err(format!("there is no {what} {name:?}"))
}

fn size([height, width]: [usize; 2]) -> Size {
    Size { width, height }
}

fn filter(name: String) -> PyResult<Filter> {
    Ok(match name.as_str() {
        "nearest" | "nearest-exact" => Filter::Nearest,
        "box" => Filter::Box,
        "bilinear" => Filter::Bilinear,
        "hamming" => Filter::Hamming,
        "bicubic" => Filter::Bicubic,
        "lanczos" => Filter::Lanczos,
        other => return Err(unknown("interpolation", other)),
    })
}

fn border((mode, [r, g, b]): (String, [u8; 3])) -> PyResult<Border> {
    Ok(match mode.as_str() {
        "constant" => Border::Constant([r, g, b, 255]),
        "edge" => Border::Edge,
        "reflect" => Border::Reflect,
        "symmetric" => Border::Symmetric,
        other => return Err(unknown("padding mode", other)),
    })
}

pub fn step(name: &str, settings: &Bound<'_, PyAny>) -> PyResult<Step> {
    let at = |position: usize| settings.get_item(position);
    let first_size = || at(0)?.extract().map(size);
    let filter_at = |position| filter(at(position)?.extract()?);
    Ok(match name {
        "resize" => Step::Resize(Target::Exact(first_size()?), filter_at(1)?),
        "resize_shorter" => Step::Resize(Target::ShorterSide(at(0)?.extract()?, at(1)?.extract()?), filter_at(2)?),
        "center_crop" => Step::CenterCrop(first_size()?),
        "random_crop" => Step::RandomCrop(first_size()?, at(1)?.extract::<Option<_>>()?.map(border).transpose()?),
        "random_resized_crop" => Step::RandomResizedCrop {
            size: first_size()?,
            scale: at(1)?.extract()?,
            ratio: at(2)?.extract()?,
            filter: filter_at(3)?,
        },
        "hflip" => Step::HorizontalFlip(at(0)?.extract()?),
        "vflip" => Step::VerticalFlip(at(0)?.extract()?),
        "pad" => Step::Pad(at(0)?.extract()?, border(at(1)?.extract()?)?),
        "grayscale" => Step::Grayscale { channels: at(0)?.extract()? },
        "random_rotation" => {
            let [r, g, b] = at(3)?.extract()?;
            let (degrees, expand) = (at(0)?.extract()?, at(2)?.extract()?);
            Step::RandomRotation { degrees, filter: filter_at(1)?, expand, fill: [r, g, b, 255] }
        }
        "color_jitter" => Step::ColorJitter(settings.extract()?),
        other => return Err(unknown("transform", other)),
    })
}
