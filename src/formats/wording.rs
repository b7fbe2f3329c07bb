//! Verdicts in plain words, for the person who reads the images. Every output takes them from here.

use crate::{Flag, Reason, Verdict, scan::Slice};

pub(super) const UNCERTAINTY: &str = "A map of the noise in each pixel, and not an image of the patient.";
const UNFAMILIAR: &str = "the anatomy is unlike what the AI was tested on";

/// One sentence on how a plane was made and what to beware of, such as "Standard reconstruction without AI, because
/// the AI would not improve the image; movement may have left ghosts."
pub fn sentence(slice: &Slice) -> String {
    let Ok(Verdict { reason, overruled, unfamiliar, straightened, flags, .. }) = slice.verdict else {
        return "No image, because the data of this plane are damaged.".into();
    };
    let mut clauses = vec![match (reason, overruled) {
        (Some(reason), _) => format!("Standard reconstruction without AI, because {}", cause(reason)),
        (None, Some(reason)) => format!("AI reconstruction that was forced, although {}", cause(reason)),
        (None, None) => "AI reconstruction that passed the automatic checks".into(),
    }];
    if straightened {
        clauses.push("distortion by the magnet was corrected with a field map".into());
    }
    if unfamiliar && reason.or(overruled) != Some(Reason::Unfamiliar) {
        clauses.push(UNFAMILIAR.into());
    }
    clauses.extend(flags.iter().map(|flag| warning(flag).into()));
    clauses.join("; ") + "."
}

const fn cause(reason: Reason) -> &'static str {
    match reason {
        Reason::Forced => "it was asked for",
        Reason::Empty => "no signal was recorded",
        Reason::Matrix => "the AI does not take images of this size",
        Reason::NotFinite => "the AI's computation failed",
        Reason::Uncalibrated => "the AI has not been tested on this kind of scan",
        Reason::UnnamedAxes => "a 3D scan was read as separate slices, which gives no true image",
        Reason::OutsideBlock => "the scan is larger than the AI was set up for",
        Reason::NoSensitivities => "the scan lacks the lines that show what each coil sees, so the image may be folded",
        Reason::Aliased => "the coils cannot undo the folds of this shortened scan",
        Reason::Windowed => "the scanner has filtered the data too strongly for the AI",
        Reason::Undersampled => "data are missing in a way that the AI cannot make up for",
        Reason::ZeroPadded => "too little fine detail was measured for the AI",
        Reason::OutsideMask => "the AI would ignore part of the data",
        Reason::EchoCut => "the shortened scan missed a region's signal, which may look falsely dark",
        Reason::Lipschitz => "the AI's image is not stable enough",
        Reason::NoBenefit => "the AI would not improve the image",
        Reason::Disagreement => "part of the AI's image does not match the measurement",
        Reason::Residual => "the AI's image leaves part of a receiver's signal unexplained",
        Reason::TooNoisy => "the scan or a part of it is so noisy that the AI could invent spots",
        Reason::Unfamiliar => UNFAMILIAR,
        Reason::PredictedError => "the AI's image would be too inaccurate",
    }
}

const fn warning(flag: Flag) -> &'static str {
    match flag {
        Flag::Spike => "an electrical spike may have left stripes",
        Flag::LostLines => "part of the data was lost, which may blur the image or leave ghosts",
        Flag::Interference => "radio interference may have left lines or bands",
        Flag::Clipped => "the receiver was overloaded, which may falsify the contrast",
        Flag::DeadPart => "a faulty receiver may have added a mirror image",
        Flag::Offset => "a receiver fault may have left a spot in the middle",
        Flag::Motion => "movement may have left ghosts",
        Flag::UnlikeRepeats => "the averaged scans differ, which may blur the image",
        Flag::NoiseMismatch => "the noise is not at the level that the scanner stated",
        Flag::Overheard => "an antenna may have heard the patient, which changes the brightness",
        Flag::Folded => "part of the distortion could not be undone, so anatomy may overlap or be missing",
    }
}
