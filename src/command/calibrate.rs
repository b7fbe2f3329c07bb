//! `calibrate`: a site's scans to a copy of the model with thresholds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Model, Settings,
    calibration::{CalibrationError, Effect, Guarantee, LeftOut, Mask, Outcome, References, Referral, Rule, Survey},
    formats::{Arrangement, Outputs, ScanFile, npy},
};
use indicatif::ProgressBar;
use ndarray::{ArrayD, ArrayView3};

use crate::{options::ScanOptions, progress, recon::InputOptions};

const TABLE_SHARES: [f64; 9] = [0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75];

#[derive(clap::Args)]
pub struct Arguments {
    /// Scans in any format of `recon`, one file a subject. NAME.truth.npy beside a scan holds its reference images, and
    /// NAME.trajectory.npy a trajectory for images of their size
    #[arg(required = true, value_name = "SCANS")]
    scans: Vec<PathBuf>,
    /// The calibrated copy of the model
    #[arg(long, short, value_name = "MODEL")]
    output: PathBuf,
    /// An imported model [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Also tries each scan shortened in these ways, for the thresholds of shortened scans: lines, points, regular, partial,
    /// partitions or ellipse, with the share that is kept, such as lines:0.5
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    masks: Vec<Mask>,
    /// The share of these slices that the Lipschitz threshold refers [default: towards 0.05, as far as the subjects support]
    #[arg(long, value_name = "SHARE")]
    refer: Option<f64>,
    /// The share that ood_score marks, when each subject is scored against the others [default: towards 0.02, likewise]
    #[arg(long, value_name = "SHARE")]
    unfamiliar: Option<f64>,
    /// Treats the model as one with no thresholds: the limits and the familiar anatomy come from these scans alone
    #[arg(long)]
    afresh: bool,
    /// Keeps the anatomy that the model already knows, even with --afresh
    #[arg(long)]
    extend: bool,
    /// The acceptable mean absolute error inside the anatomy, as a share of the image's 99th percentile [default: the
    /// model's limit; 0.1 if it has none, and with --risk]
    #[arg(long, value_name = "E")]
    max_error: Option<f64>,
    /// Refers a slice whose estimated error is over this share of the inverse FFT's [default: the model's, or 0.95]
    #[arg(long, value_name = "R")]
    max_error_ratio: Option<f64>,
    /// Refers a slice whose noise is over this share of the tissue's brightness [default: the model's, or 0.2]
    #[arg(long, value_name = "N")]
    max_noise: Option<f64>,
    /// Delivers unfamiliar anatomy, marked, when the other tests pass. Only for the default model and its like
    #[arg(long)]
    deliver_unfamiliar: bool,
    /// Refers unfamiliar anatomy [default: as the model does]
    #[arg(long, conflicts_with = "deliver_unfamiliar")]
    refer_unfamiliar: bool,
    /// Guarantees that at most this share of accepted slices exceed --max-error (Learn then Test)
    #[arg(long, value_name = "SHARE", help_heading = "With references")]
    risk: Option<f64>,
    /// The confidence of that guarantee
    #[arg(long, value_name = "C", default_value_t = 0.95, requires = "risk", help_heading = "With references")]
    confidence: f64,
    /// Draws the one slice of each subject that the guarantee rests on
    #[arg(long, value_name = "N", default_value_t = 0, requires = "risk", help_heading = "With references")]
    seed: u64,
    /// Refits predicted_error to the references. A guarantee then takes a second run, on other subjects
    #[arg(long, conflicts_with = "risk", help_heading = "With references")]
    fit: bool,
    /// Random perturbations of each slice [default: the model's, or 4 for an AUTOMAP]
    #[arg(long, value_name = "K", help_heading = "Engine")]
    probes: Option<usize>,
    /// A probe's deviation over that of the noise, or of an AUTOMAP's input [default: the model's, or 0.1 for an AUTOMAP]
    #[arg(long, value_name = "F", help_heading = "Engine")]
    probe_size: Option<f32>,
    /// The noise deviation of each part of a sample, before averaging [default: from noise readouts and the data]
    #[arg(long, value_name = "S", help_heading = "Engine")]
    noise_sd: Option<f32>,
    /// Threads that share the work
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Engine")]
    threads: usize,
    /// Lets stock tract run nodes that have no operator here
    #[arg(long, help_heading = "Engine")]
    allow_allocation: bool,
    #[command(flatten)]
    reading: InputOptions,
    #[command(flatten)]
    scan: ScanOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { refer, afresh, extend, unfamiliar, max_error, max_error_ratio, confidence, seed, .. } = arguments;
    let Arguments { probes, probe_size, noise_sd, threads, allow_allocation, max_noise, .. } = arguments;
    let deliver_unfamiliar =
        arguments.deliver_unfamiliar.then_some(true).or(arguments.refer_unfamiliar.then_some(false));
    let references = match arguments.risk {
        Some(risk) => References::Certify { guarantee: Guarantee { risk, confidence }, seed },
        None if arguments.fit => References::Fit,
        None => References::Unused,
    };
    let rule = Rule {
        refer,
        afresh,
        extend,
        unfamiliar,
        max_error,
        max_error_ratio,
        max_noise,
        deliver_unfamiliar,
        references,
    };
    let model = arguments.model.as_ref().map_or_else(Model::embedded, Model::open)?;
    let settings = Settings { probes, probe_size, noise_sd, threads, allow_allocation, ..Settings::default() };
    let mut survey = Survey::new(&model, &settings, arguments.scan.settings(), &arguments.masks)?;

    let subjects = subjects(&arguments.scans)?;
    let inputs =
        subjects.iter().flat_map(|subject| subject.reference.iter().chain(&subject.trajectory).chain([&subject.scan]));
    Outputs::new([&arguments.output], inputs.chain(&arguments.model))?;
    rule.check(subjects.iter().filter(|subject| subject.reference.is_some()).count())?;

    let mut left_out = BTreeMap::new();
    let bar = progress(0);
    for (number, subject) in subjects.iter().enumerate() {
        let scan = subject.open(&arguments.reading)?;
        // Files are read one at a time, so those to come are taken to be as long as this one.
        bar.set_length(bar.position() + (scan.arrangement.slices() * (subjects.len() - number)) as u64);
        let whys = subject.add_to(&mut survey, number, scan, &bar).map_err(|error| match error.downcast_ref() {
            Some(&CalibrationError::Copy(other)) => {
                error.context(format!("it is a copy of {:?}", subjects[other].scan))
            }
            _ => error,
        });
        for why in whys.with_context(|| format!("{:?}", subject.scan))? {
            *left_out.entry(why.to_string()).or_insert(0) += 1;
        }
    }
    bar.finish_and_clear();
    for (why, count) in left_out {
        log::warn!("{count} of the slices are left out ({why})");
    }
    let outcome = survey.calibrate(&rule)?;
    let text = describe(&outcome)?;
    model.with_calibration(outcome.calibration).save(&arguments.output)?;
    say!("{}", text.trim_end());
    Ok(())
}

struct Subject {
    scan: PathBuf,
    reference: Option<PathBuf>,
    trajectory: Option<PathBuf>,
}

/// A pattern such as `*.npy` also names the files beside the scans, which are no subjects.
fn subjects(files: &[PathBuf]) -> anyhow::Result<Vec<Subject>> {
    let beside = |scan: &Path| {
        let is_upper_case = scan.extension().is_some_and(|extension| extension == "NPY");
        ["truth", "trajectory"]
            .map(|kind| scan.with_extension(format!("{kind}.{}", if is_upper_case { "NPY" } else { "npy" })))
    };
    let references: BTreeSet<_> = files.iter().flat_map(|file| beside(file)).collect();
    let mut seen = BTreeSet::new();
    let subject = |scan: &PathBuf| {
        let real_path = scan.canonicalize().with_context(|| format!("{scan:?}"))?;
        ensure!(seen.insert(real_path), "{scan:?} is given twice, and would count as two subjects");
        let [reference, trajectory] = beside(scan).map(|file| Some(file).filter(|file| file.exists()));
        Ok(Subject { scan: scan.clone(), reference, trajectory })
    };
    files.iter().filter(|&file| !references.contains(file)).map(subject).collect()
}

impl Subject {
    fn open(&self, reading: &InputOptions) -> anyhow::Result<ScanFile> {
        let mut options = reading.read_options()?;
        if let Some((trajectory, reference)) = self.trajectory.as_ref().zip(self.reference.as_ref()) {
            let (images, axes) = (npy::read_real(reference)?, npy::read_real(trajectory)?.shape().last().copied());
            let mut matrix = [1; 3];
            let sides = images.shape().iter().rev().take(axes.unwrap_or(0));
            matrix.iter_mut().rev().zip(sides).for_each(|(side, &found)| *side = found);
            options.trajectory = Some(npy::read_trajectory(trajectory, matrix)?);
        }
        Ok(ScanFile::open_with(&self.scan, &options)?)
    }

    /// Returns why each slice that was left out was.
    fn add_to(
        &self,
        survey: &mut Survey,
        number: usize,
        scan: ScanFile,
        bar: &ProgressBar,
    ) -> anyhow::Result<Vec<LeftOut>> {
        let references = self.reference.as_ref().map(npy::read_real).transpose()?;
        let references = references.map(|images| in_order_of_planes(&images, &scan.arrangement)).transpose()?;
        let (mut left_out, mut first) = (Vec::new(), 0);
        for volume in scan.volumes {
            let volume = volume?;
            let [planes, rows, columns] = volume.framing.delivered;
            let view = |pixels| ArrayView3::from_shape((planes, rows, columns), pixels);
            let reference = references.as_ref().map(|pixels| view(&pixels[first * rows * columns..])).transpose()?;
            left_out.extend(survey.add(number, volume, reference).with_context(|| format!("plane {}", first + 1))?);
            first += planes;
            bar.inc(planes as u64);
        }
        Ok(left_out)
    }
}

/// References are shaped as the `.npy` that `recon` writes for their scan, with or without its axes of length 1.
fn in_order_of_planes(images: &ArrayD<f32>, arrangement: &Arrangement) -> anyhow::Result<Vec<f32>> {
    let indices: Vec<_> = (0..arrangement.pixels()).collect();
    let (places, mut pixels) = (arrangement.arrange(&indices), vec![0.0; indices.len()]);
    let long = |shape: &[usize]| shape.iter().copied().filter(|&length| length > 1).collect::<Vec<_>>();
    ensure!(
        long(images.shape()) == long(places.shape()),
        "its images are shaped {:?}, but its references {:?}",
        places.shape(),
        images.shape()
    );
    places.iter().zip(images).for_each(|(&place, &pixel)| pixels[place] = pixel);
    Ok(pixels)
}

fn describe(outcome: &Outcome) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let kinds = [
        ("Fully sampled", &outcome.whole),
        ("Shortened", &outcome.shortened),
        ("Shortened multi-coil", &outcome.shortened_coils),
        ("Off-grid", &outcome.off_grid),
    ];
    for (kind, effect) in kinds {
        if let Some(effect) = effect {
            writeln!(text, "{kind} slices\n")?;
            describe_effect(effect, &mut text)?;
        }
    }
    writeln!(text, "{}", outcome.calibration).map(|()| text)
}

fn describe_effect(effect: &Effect, text: &mut String) -> std::fmt::Result {
    for (name, cases) in [("lipschitz", &effect.lipschitz), ("predicted_error", &effect.predicted_error)] {
        writeln!(text, "{name:>15}  referred  mean error  worst error")?;
        let mut rows: Vec<_> = TABLE_SHARES.iter().filter_map(|&share| Referral::of(cases, share)).collect();
        rows.dedup();
        for Referral { threshold, referred, mean_error, worst_error } in rows {
            let [mean, worst] =
                [mean_error, worst_error].map(|error| error.map_or("-".into(), |error| format!("{error:.4}")));
            writeln!(text, "{threshold:>15.4}  {:>7.1}%  {mean:>10}  {worst:>11}", 100.0 * referred)?;
        }
        writeln!(text)?;
    }
    let (referred, slices) = (effect.referred.values().sum::<usize>(), effect.lipschitz.len());
    writeln!(text, "The whole gate refers {referred} of these {slices} slices.")?;
    effect.referred.iter().try_for_each(|(reason, count)| writeln!(text, "{count:>6} {}", reason.name()))?;
    effect.shortfalls.iter().try_for_each(|shortfall| writeln!(text, "{shortfall}"))?;
    writeln!(text)
}
