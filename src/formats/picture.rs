//! Labelled images on one PNG.

use std::{convert::Infallible, io::Write};

use embedded_graphics::{
    Drawable, Pixel,
    geometry::{OriginDimensions, Point, Size},
    mono_font::{MonoTextStyle, ascii::FONT_7X14},
    pixelcolor::{Rgb888, RgbColor},
    prelude::DrawTarget,
    text::{Baseline, Text},
};
use ndarray::{Array2, ArrayView2};

use super::{FormatError, error::invalid};
use crate::{
    Path,
    scan::{Slice, limits},
};

const BACKGROUND: [u8; 3] = [24, 24, 28];

/// A picture to draw on. Places are (top, left) in pixels, and what falls outside is dropped.
pub struct Picture(Canvas);

struct Canvas(Array2<[u8; 3]>);

impl Picture {
    /// The height and width of a letter.
    pub const LETTER: (usize, usize) =
        (FONT_7X14.character_size.height as usize, FONT_7X14.character_size.width as usize);
    /// The colour of ordinary text.
    pub const PLAIN: [u8; 3] = [220, 220, 220];

    /// The value for white is found from about this many pixels.
    const RANKED_PIXELS: usize = 1 << 18;

    /// A dark picture of this height and width.
    pub fn new(height: usize, width: usize) -> Self {
        Self(Canvas(Array2::from_elem((height, width), BACKGROUND)))
    }

    /// As [`Picture::new`], for a size that a scan decides and that memory may not hold.
    pub(super) fn try_new(height: usize, width: usize) -> Result<Self, FormatError> {
        Ok(Self(Canvas(limits::collect(ndarray::Ix2(height, width), std::iter::repeat(BACKGROUND))?)))
    }

    /// Green for the network's image, amber for a referred, flagged or unfamiliar slice, and red for a lost one.
    pub fn colour_of(slice: &Slice) -> [u8; 3] {
        match &slice.verdict {
            Ok(verdict) if verdict.path == Path::Network && verdict.flags.is_empty() && !verdict.unfamiliar => {
                [110, 220, 140]
            }
            Ok(_) => [255, 190, 80],
            Err(_) => [255, 100, 100],
        }
    }

    /// The value to show as white. One spike must not darken a whole scan, so the brightest pixels saturate.
    pub fn white_of(pixels: &[f32]) -> f32 {
        let step = (pixels.len() / Self::RANKED_PIXELS) | 1;
        let mut lit: Vec<_> = pixels.iter().step_by(step).copied().filter(|&pixel| pixel > 0.0).collect();
        let rank = lit.len() - lit.len() / 500;
        rank.checked_sub(1).map_or(1.0, |rank| *lit.select_nth_unstable_by(rank, f32::total_cmp).1)
    }

    /// Draws an image with each pixel as a square of `zoom`.
    pub fn image(&mut self, (top, left): (usize, usize), image: ArrayView2<'_, f32>, zoom: usize, white: f32) {
        self.paint((top, left), (image.nrows() * zoom, image.ncols() * zoom), |row, column| {
            [(image[[row / zoom, column / zoom]] / white * 255.0).round() as u8; 3]
        });
    }

    /// Fills a rectangle of this height and width with the colour of each of its rows and columns.
    pub(super) fn paint(
        &mut self,
        (top, left): (usize, usize),
        size: (usize, usize),
        colour: impl Fn(usize, usize) -> [u8; 3],
    ) {
        ndarray::indices(size)
            .into_iter()
            .for_each(|(row, column)| self.0.set(top + row, left + column, colour(row, column)));
    }

    /// Draws lines of ASCII text.
    pub fn text(&mut self, (top, left): (usize, usize), text: &str, [red, green, blue]: [u8; 3]) {
        let style = MonoTextStyle::new(&FONT_7X14, Rgb888::new(red, green, blue));
        let Ok(_) =
            Text::with_baseline(text, Point::new(left as i32, top as i32), style, Baseline::Top).draw(&mut self.0);
    }

    /// Writes the picture as a PNG.
    pub fn write(&self, writer: &mut dyn Write) -> Result<(), FormatError> {
        let Size { width, height } = self.0.size();
        let mut encoder = png::Encoder::new(writer, width, height);
        encoder.set_color(png::ColorType::Rgb);
        // The usual setting takes longer than reconstructing the scan.
        encoder.set_deflate_compression(png::DeflateCompression::Level(1));
        let mut png = encoder.write_header().map_err(invalid)?;
        let mut rows = png.stream_writer().map_err(invalid)?;
        rows.write_all(self.0.0.as_slice().expect("the layout is standard").as_flattened())?;
        rows.finish().map_err(invalid)?;
        png.finish().map_err(invalid)
    }
}

impl Canvas {
    fn set(&mut self, row: usize, column: usize, colour: [u8; 3]) {
        if let Some(pixel) = self.0.get_mut([row, column]) {
            *pixel = colour;
        }
    }
}

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        Size::new(self.0.ncols() as u32, self.0.nrows() as u32)
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        for Pixel(point, colour) in pixels {
            self.set(point.y as usize, point.x as usize, [colour.r(), colour.g(), colour.b()]);
        }
        Ok(())
    }
}
