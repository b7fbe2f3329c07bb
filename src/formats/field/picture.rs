//! Some planes of a measured field map, in colour and with contours, over the object that it was measured on.

use ndarray::Axis;

use crate::{
    field_fit::FieldFit,
    formats::{FormatError, Picture},
};

const MOST_PLANES: usize = 6;
const ACROSS: usize = 3;
const TILE: usize = 256;
const GAP: usize = 10;
/// The least number of contours from zero to the end of the scale.
const CONTOURS: f32 = 3.0;

pub(super) fn of(fit: &FieldFit) -> Result<Picture, FormatError> {
    let ((depth, rows, columns), (line, letter)) = (fit.hertz.dim(), Picture::LETTER);
    let (count, zoom) = (depth.min(MOST_PLANES), (TILE / rows.max(columns)).max(1));
    let cell = (rows * zoom + line + GAP, (columns * zoom).max(TILE) + GAP);
    let legend = GAP + count.div_ceil(ACROSS) * cell.0;
    let mut picture = Picture::try_new(legend + 4 * line + GAP, count.clamp(2, ACROSS) * cell.1 + GAP)?;
    let end = fit.hertz.fold(1.0_f32, |end, hertz| end.max(hertz.abs()));
    let decade = 10_f32.powf((end / CONTOURS).log10().floor());
    let spacing =
        [5.0, 2.0].map(|step| step * decade).into_iter().find(|step| CONTOURS * step <= end).unwrap_or(decade);
    let white = Picture::white_of(fit.signal.as_slice().expect("the layout is standard"));

    for tile in 0..count {
        let (plane, top, left) =
            ((2 * tile + 1) * depth / (2 * count), GAP + tile / ACROSS * cell.0, GAP + tile % ACROSS * cell.1);
        let [hertz, signal] = [&fit.hertz, &fit.signal].map(|values| values.index_axis(Axis(0), plane));
        let band = |row: usize, column: usize| (hertz[[row / zoom, column / zoom]] / spacing).floor();
        picture.paint((top, left), (rows * zoom, columns * zoom), |row, column| {
            let (at, own) = ([row / zoom, column / zoom], band(row, column));
            let is_contour = own != band(row.saturating_sub(1), column) || own != band(row, column.saturating_sub(1));
            colour(hertz[at] / end, if is_contour { 0.1 } else { 0.4 + 0.6 * (signal[at] / white).min(1.0) })
        });
        picture.text((top + rows * zoom + 2, left), &format!("plane {}", plane + 1), Picture::PLAIN);
    }
    picture.text((legend, GAP), &format!("{:>7.0} Hz", -end), Picture::PLAIN);
    let left = GAP + 11 * letter;
    picture.paint((legend, left), (line, TILE), |_, column| colour(2.0 * column as f32 / TILE as f32 - 1.0, 1.0));
    picture.text((legend, left + TILE + letter), &format!("{end:+.0} Hz"), Picture::PLAIN);
    let words = format!(
        "A contour every {spacing} Hz. The object is bright, and in its true shape.\n\
         In the dark the map is only carried on from there."
    );
    picture.text((legend + 3 * line / 2, GAP), &words, Picture::PLAIN);
    Ok(picture)
}

/// From blue at -1 through white to red at 1.
fn colour(share: f32, brightness: f32) -> [u8; 3] {
    [1.0 + 0.9 * share.min(0.0), 1.0 - 0.75 * share.abs(), 1.0 - 0.9 * share.max(0.0)]
        .map(|part| (255.0 * part * brightness) as u8)
}
