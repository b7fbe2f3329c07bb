//! A bare array of k-space to the volumes of a scan.

use std::mem;

use ndarray::{Array3, Array4, ArrayD, ArrayView3, Axis, Ix5, IxDyn, s};

use super::{
    Arrangement, AxisName, FormatError, ReadOptions, ScanFile, axes::name_axes, calibration_lines::CalibrationLines,
    error::invalid, trajectory::check_array,
};
use crate::{
    Complex32, Trajectory,
    scan::{
        Framing, ScanError, Volume,
        limits::{self, MAX_COILS, MAX_SLICES},
        repeats::Mean,
        third_axis::ThirdAxis,
    },
};

/// Images narrower than this are unlikely to be meant, if another axis of the array is at least twice as long.
const NARROW_SIDE: usize = 8;

/// `usual_axes` are those that the container implies, if any, and `framing` is given the grid of one volume.
pub(super) fn scan(
    array: ArrayD<Complex32>,
    options: &ReadOptions,
    usual_axes: &[AxisName],
    framing: impl FnOnce([usize; 3]) -> Framing,
) -> Result<ScanFile, FormatError> {
    let shape = array.shape().to_vec();
    limits::samples(&shape)?;
    let is_guessed = options.axes.is_empty();
    let mut axes = name_axes(&shape, if is_guessed { usual_axes } else { &options.axes })?;
    let calibration =
        options.calibration.as_ref().map(|lines| CalibrationLines::new(lines, &axes, &shape)).transpose()?;
    let mut array = AxisName::with_all(array, &axes);
    let &[repetitions, echoes, slices, _, partitions, coils, rows, columns] = array.shape() else {
        unreachable!("each name has one axis")
    };
    let volumes = repetitions * echoes * slices;
    check_array(options, &axes, [rows, columns])?;
    let trajectory = options.trajectory.clone();
    let grid = trajectory.as_ref().map_or([partitions, rows, columns], Trajectory::matrix);
    limits::grid(grid)?;
    if grid[0] > 1 && !axes.contains(&AxisName::Partition) {
        axes.insert(axes.iter().position(|&axis| axis == AxisName::Row).unwrap_or(0), AxisName::Partition);
    }
    limits::check("coils", coils, MAX_COILS)?;
    limits::check("slices", volumes * grid[0], MAX_SLICES)?;

    let side = grid[1].min(grid[2]);
    if side == 1 || (is_guessed && side < NARROW_SIDE && shape.iter().any(|&length| length >= 2 * NARROW_SIDE)) {
        let names = axes.iter().map(AxisName::to_string).collect::<Vec<_>>().join(",");
        log::warn!("read as {names}, this array gives images of {rows}x{columns}: if that is wrong, pass --axes");
    }
    let has_unnamed_partitions = is_guessed
        && trajectory.is_none()
        && partitions == 1
        && slices > 2
        && (0..coils).any(|coil| ThirdAxis::of(array.slice(s![0, 0, .., 0, 0, coil, .., ..])) == ThirdAxis::Partitions);
    if has_unnamed_partitions {
        log::warn!(
            "the planes of this array are not slices, since it is k-space along their axis too, and none is accepted. {}",
            advice(&axes, array.slice(s![0, 0, .., 0, 0, 0, .., ..]))
        );
    }

    let mut framing = framing(grid);
    if let Some(extent) = options.field_of_view {
        let [_, rows, columns] = framing.delivered.map(|length| length as f32);
        let thickness = extent.depth.map_or(framing.spacing[0], |depth| depth / (slices * grid[0]) as f32);
        framing.spacing = [thickness, extent.height / rows, extent.width / columns];
    }
    let (mask, readout) = (mask_for([partitions, rows, columns], options)?, options.readout);
    let volume = move |index: usize| {
        let indices = [index / (echoes * slices), index / slices % echoes, index % slices];
        let mut volume = volume_at(&mut array, indices, framing, trajectory.clone())?;
        (volume.mask, volume.readout) = (mask.clone(), readout);
        volume.calibration =
            calibration.as_ref().map(|lines| lines.for_volume(indices, volume.kspace.shape())).transpose()?;
        volume.is_unnamed_partition = has_unnamed_partitions;
        // The engine can use the array's memory for the last volume, which of a 3D scan is often the only one.
        if index + 1 == volumes {
            array = ArrayD::default(IxDyn(&[]));
        }
        Ok(volume)
    };
    let arrangement = Arrangement::new([repetitions, echoes, slices], framing, axes);
    Ok(ScanFile { arrangement, volumes: Box::new((0..volumes).map(volume)) })
}

/// What to give as `--axes`, where the axes that were `guessed` to be slice, row and column are not. `stack` has those
/// three. The planes are most likely along the shortest, and may be partitions or slices.
fn advice(guessed: &[AxisName], stack: ArrayView3<'_, Complex32>) -> String {
    use AxisName::{Column, Partition, Row, Slice};
    let shortest = (0..3).min_by_key(|&axis| stack.len_of(Axis(axis))).unwrap_or(0);
    let order = [[0, 1, 2], [1, 0, 2], [2, 0, 1]][shortest];
    let option = |planes| {
        let renamed = |name| {
            let place = order.iter().position(|&axis| [Slice, Row, Column][axis] == name);
            place.map_or(name, |place| [planes, Row, Column][place]).to_string()
        };
        format!("--axes {}", guessed.iter().copied().map(renamed).collect::<Vec<_>>().join(","))
    };
    let choice = match ThirdAxis::of(stack.permuted_axes(order)) {
        ThirdAxis::Partitions => option(Partition),
        ThirdAxis::Slices => option(Slice),
        ThirdAxis::Unclear => format!("{} for 2D slices, or {} for a 3D scan", option(Slice), option(Partition)),
    };
    format!("If the planes lie along its shortest axis, pass {choice}")
}

/// The declared mask, repeated along the axes that it lacks or has only once.
fn mask_for(grid: [usize; 3], options: &ReadOptions) -> Result<Option<Array3<bool>>, FormatError> {
    let Some(mask) = &options.mask else { return Ok(None) };
    let misfit =
        || invalid(format!("the mask is shaped {:?}, but the partitions, rows and columns are {grid:?}", mask.shape()));
    Ok(Some(limits::copy(&mask.broadcast(grid).ok_or_else(misfit)?)?))
}

/// The mean of the averages at this repetition, echo and slice. `array` has the axes of [`AxisName::ALL`].
fn volume_at(
    array: &mut ArrayD<Complex32>,
    indices: [usize; 3],
    framing: Framing,
    trajectory: Option<Trajectory>,
) -> Result<Volume, ScanError> {
    let [.., partitions, coils, rows, columns] = *array.shape() else { unreachable!("each name has one axis") };
    let shape = [partitions, coils, rows, columns];
    let mean = if array.is_standard_layout() && array.len() == shape.iter().product::<usize>() {
        // An array that is one volume is handed over, so that a large 3D scan is not held twice.
        let whole: Result<Array4<_>, _> = mem::take(array).into_shape_with_order(shape);
        Mean::along(whole.expect("it has that many samples"), trajectory)
    } else {
        let repeats = indices.into_iter().fold(array.view(), |view, index| view.index_axis_move(Axis(0), index));
        let repeats = repeats.into_dimensionality::<Ix5>().expect("five axes are left");
        let mut mean = Mean::along(limits::copy(&repeats.index_axis(Axis(0), 0))?, trajectory);
        repeats.outer_iter().skip(1).try_for_each(|repeat| mean.add_whole(repeat))?;
        mean
    };
    mean.warning().inspect(|warning| log::warn!("{warning}"));
    Ok(mean.into_volume(framing))
}
