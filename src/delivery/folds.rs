//! Which pixels of a line can be straightened, and whether tissue lies where they cannot.
//!
//! Straightening needs places that rise along the line, so that each part of the bent image is delivered once. A map that
//! is wild in the air breaks that, and would paint copies of the anatomy there. So the line is cut into pieces that rise
//! smoothly, the most credible pieces keep their pixels, and the others stay black.

use std::{cmp::Reverse, ops::Range};

/// A smooth field stretches the image by a factor in this range. At the lower end it folds, and beyond the upper it tears.
const STRETCH: Range<f32> = 0.05..4.0;
/// Random values hardly ever rise or fall smoothly for this many pixels on end.
const LEAST_PIECE: usize = 6;
/// The stretch of a smooth field changes by less than this from one pixel to the next.
const KINK: f32 = 0.5;
/// Places that differ by less than this many pixels may differ only by rounding.
const ROUNDING: f32 = 1e-3;
/// A piece keeps this many bent pixels away from a more credible one, whose last pixel it would otherwise show again.
const CLEARANCE: f32 = 1.5;
/// An edge blurs over fewer pixels than this, so tissue that goes on for so long is no edge.
const BLUR: usize = 3;

/// A stretch in 16 bits, so that all of them take half the memory of an image. Zero marks a pixel that stays black.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stretch(u16);

impl Stretch {
    const ONE: f32 = 65536.0 / STRETCH.end;

    #[inline(always)]
    pub fn factor(self) -> Option<f32> {
        (self.0 > 0).then(|| f32::from(self.0) / Self::ONE)
    }
}

/// Where the pixels of one delivered line are found in the bent one.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub places: &'a [f32],
    /// The distance between them in an even magnet.
    pub step: f32,
    pub bent_length: usize,
}

/// What a frame shows along some lines.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tissue {
    /// The delivered pixels that show tissue, and the sum of their stretches.
    delivered: u32,
    stretch: f32,
    /// The pixels of the bent image that show tissue which is delivered nowhere.
    lost: u32,
    has_fold: bool,
}

impl Tissue {
    /// The mean over the anatomy, or 1 if there is none.
    pub fn stretch(&self) -> f32 {
        if self.delivered > 0 { self.stretch / self.delivered as f32 } else { 1.0 }
    }

    /// Whether tissue has folded over other tissue, or more is lost than specks of noise and ghosts explain.
    pub fn is_spoiled(&self) -> bool {
        self.has_fold || self.lost > 30 + self.delivered / 20
    }
}

impl Places<'_> {
    /// From this pixel to the next.
    fn slope(&self, pixel: usize) -> f32 {
        (self.places[pixel + 1] - self.places[pixel]) / self.step
    }

    /// Finds the stretch of each pixel. `pieces` is scratch, with room for one for each pixel.
    pub fn settle(&self, stretches: &mut [Stretch], pieces: &mut Vec<Range<usize>>) {
        let Self { places, step, bent_length } = *self;
        let is_measured = |place: f32| place > -1.0 && place < bent_length as f32;
        let goes_on = |a: &f32, b: &f32| is_measured(*a) && is_measured(*b) && STRETCH.contains(&((b - a) / step));
        let mut start = 0;
        pieces.clear();
        for piece in places.chunk_by(goes_on) {
            if piece.len() >= LEAST_PIECE.min(places.len().div_ceil(2)) && is_measured(piece[0]) {
                pieces.push(start..start + piece.len());
            }
            start += piece.len();
        }
        // Where a map was not measured it is often filled to its edge with one value, mostly zero. That comes last.
        let shift =
            |pixel: usize| places[pixel] - (pixel as f32 - (places.len() / 2) as f32) * step - (bent_length / 2) as f32;
        let differs =
            |piece: &Range<usize>, from: f32| piece.clone().any(|pixel| (shift(pixel) - from).abs() > ROUNDING);
        let is_inner = |piece: &Range<usize>| piece.start > 0 && piece.end < places.len();
        let is_fill = |piece: &Range<usize>, value: f32| !is_inner(piece) && !differs(piece, value);
        let credit = |piece: &Range<usize>| (!is_fill(piece, shift(piece.start)), !is_fill(piece, 0.0), piece.len());
        pieces.sort_unstable_by_key(|piece| (Reverse(credit(piece)), piece.start));

        stretches.fill(Stretch::default());
        for piece in pieces.iter() {
            let kept = |pixel: usize| stretches[pixel].factor().map(|_| places[pixel]);
            let above = (0..piece.start).rev().find_map(kept).unwrap_or(f32::MIN);
            let below = (piece.end..places.len()).find_map(kept).unwrap_or(f32::MAX);
            for pixel in piece.clone().filter(|&pixel| (above + CLEARANCE..below - CLEARANCE).contains(&places[pixel]))
            {
                stretches[pixel] = Stretch((self.stretch(pixel, piece) * Stretch::ONE).round() as u16);
            }
        }
    }

    /// The derivative of the places. Beside a kink, as at the edge of a masked map, the gentler side counts.
    fn stretch(&self, pixel: usize, piece: &Range<usize>) -> f32 {
        let before = (pixel > piece.start).then(|| self.slope(pixel - 1));
        let after = (pixel + 1 < piece.end).then(|| self.slope(pixel));
        match before.zip(after) {
            Some((before, after)) if (before - after).abs() < KINK => before.midpoint(after),
            Some((before, after)) => {
                if (before - 1.0).abs() < (after - 1.0).abs() {
                    before
                } else {
                    after
                }
            }
            None => before.or(after).unwrap_or(1.0),
        }
    }

    /// The pixel of the bent line that is nearest to the place of one that is kept.
    #[inline(always)]
    pub fn nearest(&self, pixel: usize) -> usize {
        ((self.places[pixel] + 0.5) as u32 as usize).min(self.bent_length - 1)
    }

    /// Adds this line to `tissue`. `shows` tells which pixels of the bent line hold any.
    pub fn survey(&self, stretches: &[Stretch], shows: &[bool], tissue: &mut Tissue) {
        let (mut start, mut last) = (0, None);
        for run in stretches.chunk_by(|a, b| a.factor().is_some() == b.factor().is_some()) {
            let pixels = start..start + run.len();
            start = pixels.end;
            if run[0].factor().is_some() {
                self.survey_gap(last, Some(pixels.start), shows, tissue);
                last = Some(pixels.end - 1);
                let inside = pixels.zip(run).filter(|&(pixel, _)| shows[self.nearest(pixel)]);
                let (count, sum) =
                    inside.fold((0, 0), |(count, sum), (_, stretch)| (count + 1, sum + u32::from(stretch.0)));
                tissue.delivered += count;
                tissue.stretch += sum as f32 / Stretch::ONE;
            }
        }
        self.survey_gap(last, None, shows, tissue);
    }

    /// Looks at the black pixels between two that are kept. `None` stands for an end of the line.
    fn survey_gap(&self, before: Option<usize>, after: Option<usize>, shows: &[bool], tissue: &mut Tissue) {
        let black = before.map_or(0, |pixel| pixel + 1)..after.unwrap_or(self.places.len());
        if black.is_empty() {
            return;
        }
        let [from, to] = [before, after].map(|pixel| pixel.map(|pixel| self.nearest(pixel)));
        let skipped = shows.get(from.map_or(0, |from| from + 1)..to.unwrap_or(shows.len())).unwrap_or_default();
        tissue.lost += skipped.iter().filter(|&&shows| shows).count() as u32;

        let is_solid = |first: usize, last: usize| shows[first..shows.len().min(last + 1)].iter().all(|&shows| shows);
        let falls = |pixel: usize| (-STRETCH.end..STRETCH.start).contains(&self.slope(pixel));
        let is_torn = from.zip(to).is_some_and(|(from, to)| is_solid(from.saturating_sub(BLUR), to + BLUR));
        // Where the places turn back inside the tissue, all that lies beyond has folded onto it.
        let turns_after = from.is_some_and(|from| is_solid(from.saturating_sub(BLUR), from))
            && (black.start - 1..black.end - 1).take(LEAST_PIECE).all(falls);
        let turns_before = to.is_some_and(|to| is_solid(to, to + BLUR)) && black.rev().take(LEAST_PIECE).all(falls);
        tissue.has_fold |= is_torn || turns_after || turns_before;
    }
}
