//! A field for a scan whose volumes come one by one.

use super::{Field, Site};
use crate::{
    formats::{Arrangement, AxisName, arrangement::dot, marge::MargeGeometry, mrd::Header, readouts::Assembled},
    scan::ScanError,
};

pub(in crate::formats) struct StreamField {
    field: Field,
    /// It is known once the scan has ended, which is when MaRGE's volumes come.
    pub marge: Option<MargeGeometry>,
    /// The first slice counter that the header announces, and how many there are.
    slices: [usize; 2],
    /// The counter of the last volume, and how far along its normal it lay.
    last: Option<(usize, f32)>,
}

impl StreamField {
    pub fn new(field: Field, header: &Header) -> Self {
        let limit =
            |name| header.root.text_at(&format!("encoding/encodingLimits/slice/{name}")).parse::<u16>().unwrap_or(0);
        let [first, last] = ["minimum", "maximum"].map(limit).map(usize::from);
        Self { field, marge: None, slices: [first, last.saturating_sub(first) + 1], last: None }
    }

    /// A map with no geometry has its slices in the order of their counters.
    pub fn attach(&mut self, Assembled { counters, source, volume, .. }: &mut Assembled) -> Result<(), ScanError> {
        // Some streams repeat the partition as the slice, so their limits do not tell how many slabs there are.
        let ([first, announced], pose) = (self.slices, source.pose());
        let slices = if volume.framing.delivered[0] > 1 { 1 } else { announced };
        let arrangement = Arrangement::new([1, 1, slices], volume.framing, AxisName::OF_IMAGES.into());
        let arrangement = Arrangement { marge: self.marge, ..arrangement };
        let is_placed = pose.is_stated() && arrangement.has_pixel_size();
        let (slice, depth) = (usize::from(counters.slice).saturating_sub(first), dot(pose.position, pose.normal));
        // A file's slices go by position, so an array that was measured from files fits only counters that do too.
        let turns_back = |(last, last_depth): (usize, f32)| (slice as f32 - last as f32) * (depth - last_depth) < 0.0;
        let is_out_of_order = self.last.replace((slice, depth)).is_some_and(turns_back);
        if !(self.field.has_geometry() && is_placed) && (slice >= slices || is_out_of_order) {
            return Err(ScanError::Inconsistent(
                "a field map with no orientation serves one slab, or announced slices whose counters rise with their \
                 position: give a NIfTI file that has one"
                    .into(),
            ));
        }
        self.field.attach(volume, Site { arrangement: &arrangement, volume: slice, pose: is_placed.then_some(pose) })
    }
}
