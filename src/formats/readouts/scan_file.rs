//! The volumes of a file of readouts, ordered by repetition, echo and position.

use std::collections::BTreeSet;

use super::{Assembler, Counters, gathered::Gathered};
use crate::formats::{Arrangement, AxisName, FormatError, ScanFile, arrangement::dot, error::invalid, mrd::Header};

/// Ends a scan whose readouts have all been pushed.
pub(in crate::formats) fn scan_file(assembler: Assembler, header: Header) -> Result<ScanFile, FormatError> {
    if assembler.has_spare_trajectory() {
        return Err(invalid(
            "--trajectory is not needed: the header calls the scan Cartesian, or its readouts carry their own",
        ));
    }
    let mut remainder = assembler.finish(false)?;
    let groups = &mut remainder.groups;
    let (_, first) = groups.first().ok_or_else(|| invalid("the file holds no lines of an image"))?;
    let framing = first.encoding().framing;
    if groups.iter().any(|(_, group)| group.encoding().framing != framing) {
        return Err(invalid("the encodings give images of different sizes, which one file cannot hold: use `serve`"));
    }
    number_variants(groups);
    groups.sort_by_key(|&(counters, _)| counters);
    let through = through_slices(groups);
    let depth = |group: &Gathered| dot(group.source().position, through.unwrap_or_default());
    if through.is_some() {
        groups.sort_by(|a, b| a.0.of_stack().cmp(&b.0.of_stack()).then(depth(&a.1).total_cmp(&depth(&b.1))));
    }
    let distinct =
        |part: fn(Counters) -> Counters| groups.iter().map(|group| part(group.0)).collect::<BTreeSet<_>>().len();
    let mut counts = [
        distinct(|counters| Counters { echo: 0, slice: 0, ..counters }),
        distinct(|Counters { echo, .. }| Counters { echo, ..Counters::default() }),
        distinct(|Counters { slice, .. }| Counters { slice, ..Counters::default() }),
    ];
    if counts.iter().product::<usize>() != groups.len() {
        log::warn!("some repetitions or echoes lack slices, so the images are written as one flat list");
        counts = [1, 1, groups.len()];
    }

    let planes = framing.delivered[0];
    let axes = [
        (AxisName::Repetition, counts[0] > 1),
        (AxisName::Echo, counts[1] > 1),
        (AxisName::Slice, counts[2] > 1 || planes == 1),
        (AxisName::Partition, planes > 1),
        (AxisName::Row, true),
        (AxisName::Column, true),
    ];
    let axes = axes.into_iter().filter_map(|(name, is_kept)| is_kept.then_some(name)).collect();
    let places = groups.iter().map(|(counters, group)| (*counters, group.source().pose())).collect();
    let slice_step = match counts[2] {
        slices @ 2.. if planes == 1 => Some((depth(&groups[slices - 1].1) - depth(&groups[0].1)) / (slices - 1) as f32),
        _ => None,
    };
    let slice_step = slice_step.filter(|step| step.is_normal() && *step > 0.0).unwrap_or(framing.spacing[0]);
    let marge = remainder.marge.map(|marge| marge.geometry);
    remainder.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let volumes = remainder.into_volumes().map(|assembled| {
        let assembled = assembled?;
        assembled.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(assembled.volume)
    });
    let arrangement =
        Arrangement { places, slice_step, marge, header: header.root, ..Arrangement::new(counts, framing, axes) };
    Ok(ScanFile { arrangement, volumes: Box::new(volumes) })
}

/// The direction in which the slices are stacked, unless they are not parallel. Without directions, their positions tell.
fn through_slices(groups: &[(Counters, Gathered)]) -> Option<[f32; 3]> {
    let poses = || groups.iter().map(|(_, group)| group.source().pose());
    let first = poses().next()?;
    if poses().all(|pose| pose.normal == [0.0; 3]) {
        let moves = poses().map(|pose| [0, 1, 2].map(|i| pose.position[i] - first.position[i]));
        let longest = moves.max_by(|a, b| dot(*a, *a).total_cmp(&dot(*b, *b)))?;
        let length = dot(longest, longest).sqrt();
        return length.is_normal().then(|| longest.map(|part| part / length));
    }
    poses().all(|pose| pose.is_aligned_with(&first)).then_some(first.normal)
}

/// Variants were numbered as they came, which may differ from slice to slice. This numbers them by their user counters.
fn number_variants(groups: &mut [(Counters, Gathered)]) {
    let slice_of = |counters: &Counters| Counters { variant: 0, ..*counters };
    groups.sort_by_key(|(counters, group)| (slice_of(counters), group.source().user));
    for variants in groups.chunk_by_mut(|a, b| slice_of(&a.0) == slice_of(&b.0)) {
        if variants[0].1.encoding().weighting.is_none() {
            (0..).zip(variants).for_each(|(number, (counters, _))| counters.variant = number);
        }
    }
}
