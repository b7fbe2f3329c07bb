//! Labels that the data of a whole scan plainly contradict, and what is done about each.

use std::{cmp::Reverse, collections::BTreeMap, iter};

use ndarray::{ArrayView1, Ix3, s};

use super::{
    Counters, EncodingSpace,
    gathered::Gathered,
    group::{Group, check_same_image},
};
use crate::{
    Complex32, Matrix,
    scan::{ScanError, limits, third_axis::ThirdAxis},
};

/// Adds readouts that are flagged as not for the image, where they are just the lines that it lacks.
pub(super) fn use_flagged_lines(
    groups: &mut BTreeMap<Counters, Option<Gathered>>,
    mut flagged: Vec<(Counters, Group)>,
    warnings: &mut Vec<String>,
) -> Result<(), ScanError> {
    let lines_of = |group: &Group| group.came.iter().filter(|&&next| next > 0).count();
    flagged.sort_by_cached_key(|(_, group)| Reverse(lines_of(group)));
    let (has_no_image, mut used) = (groups.is_empty(), 0);
    for (counters, lines) in flagged {
        // The standard puts calibration lines in the gaps of the image, so those need no warning.
        let (count, is_usual) = (lines_of(&lines), !has_no_image && lines.source.is_calibration());
        match groups.get_mut(&counters) {
            Some(Some(Gathered::Grid(image))) if completes(image, &lines, count) => image.absorb(&lines, None)?,
            None if has_no_image && count > 1 => drop(groups.insert(counters, Some(Gathered::Grid(lines)))),
            _ => continue,
        }
        used += if is_usual { 0 } else { count };
    }
    if used > 0 {
        warnings.push(format!("{used} lines came only with flags that say they are not for the image, and were used"));
    }
    Ok(())
}

fn completes(image: &Group, flagged: &Group, count: usize) -> bool {
    let is_new = iter::zip(&image.came, &flagged.came).all(|(&image, &flagged)| image == 0 || flagged == 0);
    // One dummy readout with its counters left at zero must not become the edge of k-space.
    let is_inside = || {
        let Some(at) = flagged.came.iter().position(|&next| next > 0) else { return false };
        image.came.iter().take(at).any(|&next| next > 0) && image.came.iter().skip(at).any(|&next| next > 0)
    };
    is_new
        && image.lengths[1] == flagged.lengths[1]
        && check_same_image(&image.source, &flagged.source).is_ok()
        && (count > 1 || is_inside())
}

/// Settles whether groups that each hold one plane are slices or partitions. `groups` are in the order of their counters.
pub(super) fn settle_partitions(
    groups: Vec<(Counters, Group)>,
    broke_off: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Counters, Group)>, ScanError> {
    let mut stacks = BTreeMap::<_, Vec<_>>::new();
    groups
        .into_iter()
        .for_each(|(counters, group)| stacks.entry(counters.of_stack()).or_default().push((counters, group)));
    let mut settled = Vec::new();
    for (counters, stack) in stacks {
        let (reading, warning) = read(&stack, broke_off)?;
        warnings.extend(warning.map(str::to_owned).filter(|warning| !warnings.contains(warning)));
        match reading {
            Reading::AsLabelled => settled.extend(stack),
            Reading::Slices => {
                for (counters, plane) in stack {
                    let mut slice = Group::new(&plane.source, &plane.encoding.with_partitions(1)?)?;
                    slice.absorb(&plane, Some(0))?;
                    settled.push((counters, slice));
                }
            }
            Reading::Partitions(encoding, partitions) => {
                let mut volume = Group::new(&stack[0].1.source, &encoding)?;
                volume.source.slice = 0;
                iter::zip(stack, partitions)
                    .try_for_each(|((_, plane), partition)| volume.absorb(&plane, Some(partition)))?;
                settled.push((counters, volume));
            }
        }
    }
    Ok(settled)
}

enum Reading {
    AsLabelled,
    Slices,
    /// One volume, and the partition of each group in it.
    Partitions(Box<EncodingSpace>, Vec<usize>),
}

const SLICES: &str = "the header announces partitions, but the readouts are those of 2D slices, and were read as such";
const PARTITIONS: &str = "the `slice` counter numbers the partitions of a 3D scan, and was read as such";
const UNCLEAR: &str = "the header announces partitions and only the `slice` counter varies, so it was read as the \
    partition; if these are 2D slices, give each its position or announce one partition";

fn read(stack: &[(Counters, Group)], broke_off: bool) -> Result<(Reading, Option<&'static str>), ScanError> {
    let first = &stack[0].1;
    let (encoding, announced) = (first.encoding, first.shape()[0]);
    let Some(own) = stack.iter().map(|(_, group)| group.only_partition()).collect::<Option<Vec<_>>>() else {
        return Ok((Reading::AsLabelled, None));
    };
    let is_one_slab =
        stack.len() > 1 && stack.iter().all(|(_, group)| check_same_image(&first.source, &group.source).is_ok());
    if own.iter().any(|&partition| partition != own[0]) || first.source.kspace_encode_step_2 != 0 {
        // MaRGE repeats each readout's partition in `slice`.
        let is_repeated = is_one_slab && own.is_sorted_by(|a, b| a < b);
        return Ok((if is_repeated { Reading::Partitions(encoding.into(), own) } else { Reading::AsLabelled }, None));
    }

    // Every readout says that it is of partition 0.
    let slices: Vec<_> = stack.iter().map(|(counters, _)| usize::from(counters.slice)).collect();
    let third_axis =
        if is_one_slab && stack.len() <= Matrix::MAX_SIDE { third_axis(stack)? } else { ThirdAxis::Unclear };
    let indices = slices.iter().map(|&slice| encoding.partitions.index("partition", slice, announced).ok());
    let indices = indices.collect::<Option<Vec<_>>>().filter(|_| is_one_slab);
    // MaRGE counts from 1.
    let indices = (is_one_slab && stack.len() == announced).then(|| (0..announced).collect()).or(indices);
    let wants_planes = encoding.wanted.matrix[0] > 1;
    Ok(match (third_axis, indices) {
        (ThirdAxis::Partitions, Some(indices)) => (Reading::Partitions(encoding.into(), indices), Some(PARTITIONS)),
        (ThirdAxis::Partitions, None) => {
            let encoding = encoding.with_partitions(stack.len())?;
            (Reading::Partitions(encoding.into(), (0..stack.len()).collect()), Some(PARTITIONS))
        }
        (ThirdAxis::Unclear, Some(indices)) if wants_planes => {
            (Reading::Partitions(encoding.into(), indices), Some(UNCLEAR))
        }
        _ if announced == 1 => (Reading::AsLabelled, None),
        // This may be a 3D scan that ended after its first partition.
        _ if wants_planes && (broke_off || (stack.len() == 1 && encoding.partitions.is_stated)) => {
            (Reading::AsLabelled, None)
        }
        _ => (Reading::Slices, Some(SLICES)),
    })
}

fn third_axis(stack: &[(Counters, Group)]) -> Result<ThirdAxis, ScanError> {
    let [_, _, rows, columns] = stack[0].1.shape();
    limits::samples(&[stack.len(), rows, columns])?;
    let mut planes = limits::collect(Ix3(stack.len(), rows, columns), iter::repeat(Complex32::ZERO))?;
    for (plane, (_, group)) in stack.iter().enumerate() {
        group.rows().for_each(|(row, samples)| planes.slice_mut(s![plane, row, ..]).assign(&ArrayView1::from(samples)));
    }
    Ok(ThirdAxis::of(planes.view()))
}
