//! The experiment of Bhutto et al., on dense AUTOMAPs that were trained from random weights.

use std::path::{Path, PathBuf, absolute};

use automap_gate::{Complex32, Model};
use ndarray::Axis;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use xshell::{Shell, cmd};

use super::{
    detection::Detection,
    page::{Figure, Page},
    ranking::Ranking,
    rows::{Measure, Row, Runner},
    scans::{self, Scan},
    statistics::mean,
};

pub const PROBE_SIZES: [f32; 2] = [0.05, 0.2];
/// The recipe's folders of unfamiliar scans, and what they hold.
const LIMBS: [(&str, &str); 2] = [("filling-limbs", "limbs that fill the image"), ("limbs", "limbs as large as heads")];

const SETTING: &str = "The paper (Bhutto, Zhu, Liu, Koonjoo, Rosen and Rosen) tested 5,000 brain images against 5,000 \
    knees. It gives AUCs of 0.868 for the Lipschitz value, 0.9997 for the variance of outputs, 0.873 for an ensemble \
    and 0.870 for dropout. Here the network is 32 x 32 and runs in int8, and the baselines are narrower networks in float. The images \
    are magnitudes with a peak of 1, and errors are mean absolute errors. Brackets hold 95% intervals from resampling \
    subjects.";

/// Trains the networks unless that has been done, and quantizes the first. Returns the folder of the experiment.
pub fn prepare(
    images: &Path,
    python: &Path,
    command: Option<&Path>,
    output: &Path,
) -> anyhow::Result<(PathBuf, Model)> {
    let (images, work) = (absolute(images)?, absolute(output.join("experiment"))?);
    let python = if python.components().count() > 1 { absolute(python)? } else { python.into() };
    let shell = Shell::new()?;
    shell.change_dir(crate::root());
    if work.exists() {
        eprintln!("{} exists, so its networks are used and not trained again", work.display());
    } else {
        // An interrupted training must not pass for a finished one.
        let unfinished = tempfile::tempdir_in(output)?;
        let trained = absolute(unfinished.path().join("experiment"))?;
        cmd!(shell, "{python} -m models.recipe experiment {images} {trained}").run()?;
        std::fs::rename(trained, &work)?;
    }
    let [float, samples, int8] = ["automap.onnx", "automap.samples.npy", "int8.onnx"].map(|name| work.join(name));
    let (cargo, command) = (env!("CARGO"), command.map(absolute).transpose()?);
    let command = match command {
        Some(built) => shell.cmd(built),
        None => cmd!(shell, "{cargo} run --quiet --release --bin automap-gate --"),
    };
    command
        .args([Path::new("import"), &float, Path::new("--quantize"), &samples, Path::new("--output"), &int8])
        .args(["--matrix", "32x32", "--scale", "peak"])
        .run()?;
    Ok((work, Model::open(int8)?))
}

#[derive(Serialize)]
pub struct Paper {
    /// Over the whole image, for heads and for each kind of limb.
    mean_errors: Vec<(&'static str, Option<f64>)>,
    trials: Vec<Trial>,
    #[serde(skip)]
    figures: Vec<Figure>,
}

/// The figures for one probe size.
#[derive(Serialize)]
struct Trial {
    probe_size: f32,
    heads: Ranking,
    limbs: Vec<(&'static str, Detection)>,
}

impl Paper {
    pub fn new(model: &Model, folder: &Path, probe_sizes: &[f32]) -> anyhow::Result<Self> {
        let heads = scans::read(&folder.join("heads"))?;
        let limbs = LIMBS.iter().map(|&(subfolder, name)| Ok((name, scans::read(&folder.join(subfolder))?)));
        let limbs = limbs.collect::<anyhow::Result<Vec<_>>>()?;
        let trials = probe_sizes.iter().map(|&size| Trial::new(model, size, &heads, &limbs));
        let mut paper = Self { trials: trials.collect::<Result<_, _>>()?, mean_errors: vec![], figures: vec![] };

        let runner = Runner::new(model, None);
        for (name, scans) in [("heads", heads)].into_iter().chain(limbs) {
            let errors = runner.rows(&scans)?.into_iter().map(|row| row.errors[&Measure::WholeImage]);
            paper.mean_errors.push((name, mean(errors)));
            let example = &scans[scans.len() / 2];
            let images = runner.run(example)?.images;
            let [image, truth] = [&images, &example.truth].map(|planes| planes.index_axis(Axis(0), 0));
            paper.figures.push(Figure::new(format!("One of the {name}"), [], image, truth));
        }
        Ok(paper)
    }

    pub fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        page.paragraph(SETTING);
        let row =
            |(name, error): &(&str, Option<f64>)| vec![name.to_string(), format!("{:.4}", error.unwrap_or(f64::NAN))];
        page.table("Mean error", &["", "Over the whole image"], self.mean_errors.iter().map(row));
        self.figures.iter().try_for_each(|figure| page.figure(figure))?;
        for Trial { probe_size, heads, limbs } in &self.trials {
            heads.write(page)?;
            for (name, detection) in limbs {
                detection.write(
                    page,
                    &format!("Heads against {name}, with probes of size {probe_size}"),
                    &heads.rows,
                )?;
            }
        }
        Ok(())
    }
}

impl Trial {
    fn new(model: &Model, size: f32, heads: &[Scan], limbs: &[(&'static str, Vec<Scan>)]) -> anyhow::Result<Self> {
        let runner = Runner::new(model, Some(size));
        let rows = with_perturbed_errors(&runner, heads, size)?;
        let limbs = limbs.iter().map(|(name, scans)| Ok((*name, Detection::new(&rows, runner.rows(scans)?)?)));
        let limbs = limbs.collect::<anyhow::Result<_>>()?;
        Ok(Self { probe_size: size, heads: Ranking::new(rows, Some(size), Measure::PerturbedPass)?, limbs })
    }
}

/// The paper ranks errors at each level of added noise. This noise is as large as a probe, but is none of the probes.
fn with_perturbed_errors(runner: &Runner, scans: &[Scan], size: f32) -> anyhow::Result<Vec<Row>> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut noise = || Complex32::new(generator.sample(StandardNormal), generator.sample(StandardNormal));
    let perturb = |scan: &Scan| {
        let part_power = mean(scan.kspace.iter().map(Complex32::norm_sqr)).unwrap_or(0.0) as f32 / 2.0;
        scan.with_kspace(scan.kspace.mapv(|sample| sample + noise() * size * part_power.sqrt()))
    };
    let perturbed: Vec<_> = scans.iter().map(perturb).collect();
    let mut rows = runner.rows(scans)?;
    for (row, perturbed) in rows.iter_mut().zip(runner.rows(&perturbed)?) {
        row.errors.insert(Measure::PerturbedPass, perturbed.errors[&Measure::WholeImage]);
    }
    Ok(rows)
}
