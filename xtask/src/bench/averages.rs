//! Aligning and averaging repeats, which comes before the engine and may allocate.

use automap_gate::formats::{AxisName, ReadOptions, ScanFile};
use ndarray::{Axis, stack};
use serde::{Deserialize, Serialize};

use super::{
    protocol::Protocol,
    timing::{Runs, TURNS},
};
use crate::receiver::drifting_repeats;

const REPEATS: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct AverageTimes {
    scan: String,
    drift_pixels: f32,
    /// The median over all repeats after the first, which is only copied.
    ms_per_repeat: f64,
}

pub fn measure() -> anyhow::Result<Vec<AverageTimes>> {
    let mut options = ReadOptions::default();
    options.axes = vec![AxisName::Average, AxisName::Partition, AxisName::Coil, AxisName::Row, AxisName::Column];
    let mut all = Vec::new();
    println!("\n{:<38} drift, pixels  ms for each repeat", format!("the mean of {REPEATS} repeats"));
    for protocol in [Protocol::slice(Protocol::VOLUME.matrix), Protocol::VOLUME] {
        for drift_pixels in [0.0, 2.0] {
            let sound = Protocol { noise_sd: 0.0, ..protocol }.kspace(0);
            let repeats = drifting_repeats(&sound, REPEATS, drift_pixels, 2.0 * protocol.noise_sd);
            let array = stack(Axis(0), &Vec::from_iter(repeats.iter().map(|repeat| repeat.view())))?.into_dyn();
            let mut runs = Runs::default();
            for _ in 0..TURNS {
                let array = array.clone();
                let volume = runs.time(|| Ok(ScanFile::from_array(array, &options)?.volumes.next().transpose()?))?;
                anyhow::ensure!(volume.is_some_and(|mean| mean.faults.is_empty()), "the repeats were not aligned");
            }
            let (scan, ms_per_repeat) = (protocol.to_string(), runs.median() / (REPEATS - 1) as f64);
            println!("  {scan:<36} {drift_pixels:>13} {ms_per_repeat:>19.2}");
            all.push(AverageTimes { scan, drift_pixels, ms_per_repeat });
        }
    }
    Ok(all)
}
