//! `calibrate`: a site's scans to a copy of the model with thresholds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32, Matrix, Model, Settings,
    calibration::{Guarantee, LeftOut, Outcome, References, Referral, Rule, Survey},
    formats::{Outputs, npy},
};

use ndarray::Array3;

use crate::progress;

const TABLE_SHARES: [f64; 9] = [0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75];

#[derive(clap::Args)]
pub struct Arguments {
    /// Centred k-space as .npy, one file a subject. NAME.truth.npy beside NAME.npy holds its reference images
    #[arg(required = true, value_name = "SCANS")]
    scans: Vec<PathBuf>,
    /// The calibrated copy of the model
    #[arg(long, short, value_name = "MODEL")]
    output: PathBuf,
    /// An imported model [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The console's images are the forward FFT of its k-space, as for `recon`
    #[arg(long)]
    forward_fft: bool,
    /// The share of the slices that the Lipschitz threshold refers
    #[arg(long, value_name = "SHARE", default_value_t = Rule::default().refer)]
    refer: f64,
    /// The share that ood_score refers, when each subject is scored against the others
    #[arg(long, value_name = "SHARE", default_value_t = Rule::default().unfamiliar)]
    unfamiliar: f64,
    /// Keeps the anatomy that the model already knows as familiar, besides that of these scans
    #[arg(long)]
    extend: bool,
    /// The acceptable mean absolute error inside the anatomy, as a share of the image's 99th percentile
    #[arg(long, value_name = "E", default_value_t = Rule::default().max_error)]
    max_error: f64,
    /// Refers a slice whose estimated error is over this share of the inverse FFT's
    #[arg(long, value_name = "R", default_value_t = Rule::default().max_error_ratio)]
    max_error_ratio: f64,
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
    /// Random perturbations of each slice [default: the model's, or 4]
    #[arg(long, value_name = "K", help_heading = "Engine")]
    probes: Option<usize>,
    /// A probe's deviation over that of the network's input [default: the model's, or 0.1]
    #[arg(long, value_name = "F", help_heading = "Engine")]
    probe_size: Option<f32>,
    /// The noise deviation of each part of a sample [default: from each slice]
    #[arg(long, value_name = "S", help_heading = "Engine")]
    noise_sd: Option<f32>,
    /// Threads that share the work on a slice
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Engine")]
    threads: usize,
    /// Lets stock tract run nodes that have no operator here
    #[arg(long, help_heading = "Engine")]
    allow_allocation: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { refer, extend, unfamiliar, max_error, max_error_ratio, confidence, seed, .. } = arguments;
    let Arguments { probes, probe_size, noise_sd, threads, allow_allocation, .. } = arguments;
    let references = match arguments.risk {
        Some(risk) => References::Certify { guarantee: Guarantee { risk, confidence }, seed },
        None if arguments.fit => References::Fit,
        None => References::Unused,
    };
    let rule = Rule { refer, extend, unfamiliar, max_error, max_error_ratio, references };
    let model = arguments.model.as_ref().map_or_else(Model::embedded, Model::open)?;
    let settings = Settings { probes, probe_size, noise_sd, threads, allow_allocation, ..Settings::default() };
    let mut survey = Survey::new(&model, &settings)?;

    let subjects = subjects(&arguments.scans)?;
    let inputs = subjects.iter().flat_map(|subject| subject.reference.iter().chain([&subject.scan]));
    Outputs::new([&arguments.output], inputs.chain(&arguments.model))?;
    rule.check(subjects.iter().filter(|subject| subject.reference.is_some()).count())?;

    let mut left_out = BTreeMap::new();
    let bar = progress(0);
    for (number, subject) in subjects.iter().enumerate() {
        let mut kspace = npy::read_kspace(&subject.scan)?;
        if arguments.forward_fft {
            kspace.mapv_inplace(|sample| sample.conj());
        }
        // Files are read one at a time, so those to come are taken to be as long as this one.
        bar.set_length(bar.position() + (kspace.dim().0 * (subjects.len() - number)) as u64);
        subject.add_to(&mut survey, number, &kspace, |why| {
            bar.inc(1);
            why.into_iter().for_each(|why| *left_out.entry(why.to_string()).or_insert(0) += 1);
        })?;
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
}

/// A pattern such as `*.npy` also names the references, which are no subjects.
fn subjects(files: &[PathBuf]) -> anyhow::Result<Vec<Subject>> {
    let reference_of =
        |scan: &Path| scan.with_extension("truth").with_added_extension(scan.extension().unwrap_or("npy".as_ref()));
    let references: BTreeSet<_> = files.iter().map(|file| reference_of(file)).collect();
    let mut seen = BTreeSet::new();
    let subject = |scan: &PathBuf| {
        let real_path = scan.canonicalize().with_context(|| format!("{scan:?}"))?;
        ensure!(seen.insert(real_path), "{scan:?} is given twice, and would count as two subjects");
        Ok(Subject { scan: scan.clone(), reference: Some(reference_of(scan)).filter(|file| file.exists()) })
    };
    files.iter().filter(|&file| !references.contains(file)).map(subject).collect()
}

impl Subject {
    /// `done` hears of each slice, and why it was left out if it was.
    fn add_to(
        &self,
        survey: &mut Survey,
        number: usize,
        kspace: &Array3<Complex32>,
        mut done: impl FnMut(Option<LeftOut>),
    ) -> anyhow::Result<()> {
        let (slices, rows, columns) = kspace.dim();
        let references = self.reference.as_ref().map(npy::read_real).transpose()?;
        if let Some(shape) = references.as_ref().map(|images| images.shape()) {
            let fits = shape == kspace.shape() || (slices == 1 && shape == [rows, columns]);
            ensure!(fits, "{:?} is shaped {:?}, but its references {shape:?}", self.scan, kspace.shape());
        }
        let mut references = references.as_ref().map(|images| images.iter().copied());
        for (index, slice) in kspace.outer_iter().enumerate() {
            let slice: Vec<_> = slice.iter().copied().collect();
            let reference: Option<Vec<_>> = references.as_mut().map(|pixels| pixels.take(slice.len()).collect());
            let outcome = survey.add(number, Matrix::new(rows, columns), &slice, reference.as_deref());
            done(outcome.with_context(|| format!("{:?}, slice {index}", self.scan))?);
        }
        Ok(())
    }
}

fn describe(outcome: &Outcome) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (name, cases) in [("lipschitz", &outcome.lipschitz), ("predicted_error", &outcome.predicted_error)] {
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
    writeln!(text, "{}\n", outcome.calibration)?;
    let (referred, slices) = (outcome.referred.values().sum::<usize>(), outcome.lipschitz.len());
    writeln!(text, "The whole gate refers {referred} of these {slices} slices.")?;
    for (reason, count) in &outcome.referred {
        writeln!(text, "{count:>6} {}", reason.name())?;
    }
    Ok(text)
}
