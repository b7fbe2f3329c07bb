//! What a caller declares about a frame stands.

use automap_gate::{
    Complex32, Engine, Flag, Fourier, Frame, FrameShape, Matrix, Path, ReadoutAxis, Reason, Settings, Verdict,
};

use crate::{default_model, dense_model, head_scan, phantom};

const MATRIX: Matrix = Matrix::new(48, 40);
const NOISE: f32 = 0.05;

fn engine() -> Engine {
    let mut shape = FrameShape::new(1, 1, MATRIX);
    shape.shortened[1] = true;
    Engine::load_for_frames(&default_model(), &shape, &Settings::default()).unwrap()
}

fn gated(kspace: &[Complex32], mask: Option<&[bool]>) -> (Vec<f32>, Verdict) {
    let (mut frame, mut image) = (Frame::new(kspace), vec![0.0; kspace.len()]);
    frame.mask = mask;
    let verdict = engine().reconstruct_frame(&frame, &mut image, None).unwrap()[0];
    (image, verdict)
}

#[test]
fn samples_outside_a_declared_mask_are_ignored_whatever_they_hold() {
    let mask: Vec<_> = (0..MATRIX.pixels()).map(|at| at / MATRIX.columns < 32).collect();
    let with = |filling: f32| {
        let samples = head_scan(MATRIX, NOISE).into_iter().zip(&mask);
        Vec::from_iter(samples.map(|(sample, &is_measured)| if is_measured { sample } else { filling.into() }))
    };
    let wanted = gated(&with(0.0), None);
    assert_eq!((wanted.1.path, wanted.1.measured_share), (Path::Network, 32.0 / 48.0));
    for filling in [0.0, 1e9, f32::NAN] {
        assert_eq!(gated(&with(filling), Some(&mask)), wanted);
    }
}

#[test]
fn zeros_inside_a_declared_mask_were_measured_unless_their_whole_line_is_empty() {
    let step = 2.5 * NOISE;
    let round = |sample: &Complex32| Complex32::new((sample.re / step).round(), (sample.im / step).round()) * step;
    let (mut kspace, mask) = (Vec::from_iter(head_scan(MATRIX, NOISE).iter().map(round)), vec![true; MATRIX.pixels()]);
    assert_eq!(gated(&kspace, None).1.reason, Some(Reason::Undersampled));
    assert_eq!(gated(&kspace, Some(&mask)).1.reason, None);
    kspace[10 * MATRIX.columns..12 * MATRIX.columns].fill(Complex32::ZERO);
    assert!(gated(&kspace, Some(&mask)).1.flags.contains(Flag::LostLines));
}

#[test]
fn the_noise_is_mapped_along_a_declared_readout() {
    // The noise grows along both axes, and more down the rows.
    let deviations = phantom::draw(MATRIX, |down, across| NOISE * (0.6 * down + 0.3 * across).exp());
    let image: Vec<_> = phantom::noise(1).zip(deviations).map(|(noise, deviation)| noise * deviation).collect();
    let mut kspace = image.clone();
    Fourier::new(MATRIX).forward(&image, &mut kspace);
    let mut engine = Engine::load(&dense_model(), MATRIX, &Settings::default()).unwrap();
    for (readout, varies_down) in [(None, true), (Some(ReadoutAxis::Row), true), (Some(ReadoutAxis::Column), false)] {
        let (mut frame, mut map) = (Frame::new(&kspace), vec![0.0; kspace.len()]);
        frame.readout = readout;
        engine.reconstruct_frame(&frame, &mut vec![0.0; kspace.len()], Some(&mut map)).unwrap();
        let [down, across] =
            [MATRIX.pixels() - MATRIX.columns, MATRIX.columns - 1].map(|corner| map[corner] > 1.3 * map[0]);
        assert_eq!([down, across], [varies_down, !varies_down], "{readout:?}");
    }
}
