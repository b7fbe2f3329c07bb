//! The gate answers for the delivered image: in every channel, and in every region.

use std::f32::consts::TAU;

use automap_gate::{
    ChannelSet, Complex32, Engine, Extras, Fourier, Frame, FrameShape, Matrix, Path, Reason, Settings, Verdict,
};

use crate::{default_model, distance, frames::run_frame, magnitude, phantom};

const MATRIX: Matrix = Matrix::new(64, 56);
const NOISE: f32 = 0.04;

/// What each of a ring of coils sees of the head, without noise.
fn seen(coils: usize) -> Vec<Vec<Complex32>> {
    let (down, across) = (phantom::draw(MATRIX, |down, _| down), phantom::draw(MATRIX, |_, across| across));
    let head = phantom::head(MATRIX, 0);
    let pixel = |coil: usize, at: usize| {
        let away = Complex32::new(across[at], down[at]) - Complex32::cis(TAU * coil as f32 / coils as f32) * 1.5;
        Complex32::from_polar(head[at] * 3.0 / (1.5 + away.norm_sqr()), away.arg() + 3.0 * across[at] + down[at])
    };
    (0..coils).map(|coil| (0..MATRIX.pixels()).map(|at| pixel(coil, at)).collect()).collect()
}

/// Each coil has noise of its own, and hears a shared source with its entry of `couplings`.
fn scan(images: &[Vec<Complex32>], couplings: &[Complex32], seed: u64) -> Vec<Complex32> {
    let (mut fourier, mut own) = (Fourier::new(MATRIX), phantom::noise(2 * seed));
    let mut kspace = images.concat();
    for (coil, (image, samples)) in images.iter().zip(kspace.chunks_mut(MATRIX.pixels())).enumerate() {
        fourier.forward(image, samples);
        for ((sample, own), shared) in samples.iter_mut().zip(&mut own).zip(phantom::noise(2 * seed + 1)) {
            *sample += own * NOISE + shared * couplings.get(coil).unwrap_or(&Complex32::ZERO);
        }
    }
    kspace
}

fn gated(kspace: &[Complex32], antennas: u128) -> (Vec<f32>, Verdict) {
    let mut frame = Frame::new(kspace);
    frame.antennas = Some(ChannelSet(antennas));
    let (image, verdicts) =
        run_frame(FrameShape::new(1, kspace.len() / MATRIX.pixels(), MATRIX), &Settings::default(), &frame);
    (image, verdicts[0])
}

fn root_sum_of_squares(images: &[Vec<Complex32>]) -> Vec<f32> {
    (0..MATRIX.pixels()).map(|at| images.iter().map(|image| image[at].norm_sqr()).sum::<f32>().sqrt()).collect()
}

#[test]
fn sound_coils_leave_their_noise_and_no_more() {
    for coils in [1, 2, 6] {
        let verdict = gated(&scan(&seen(coils), &[], 0), 0).1;
        assert!(verdict.reason.is_none() && (0.2..1.2).contains(&verdict.scores.residual.unwrap()), "{verdict:?}");
    }
}

#[test]
fn a_coil_that_is_taken_for_an_antenna_or_unplugged_during_the_scan_is_referred() {
    let mut kspace = scan(&seen(4), &[], 0);
    assert_eq!(gated(&kspace, 0b0100).1.reason, Some(Reason::Residual));
    let late = (MATRIX.rows / 2 + 1) * MATRIX.columns..MATRIX.pixels();
    kspace[late].iter_mut().zip(phantom::noise(9)).for_each(|(sample, noise)| *sample = noise * NOISE);
    let verdict = gated(&kspace, 0).1;
    assert!(verdict.path == Path::Ifft && verdict.scores.residual > verdict.thresholds.residual, "{verdict:?}");
}

#[test]
fn coils_that_hear_one_interferer_give_a_true_image_or_none() {
    let (images, mut accepted) = (seen(2), 0);
    let truth = root_sum_of_squares(&images);
    for seed in 0..12 {
        let strength = [0.1, 0.3, 0.8][seed as usize % 3];
        let couplings = [Complex32::from(strength), Complex32::from_polar(strength, TAU * seed as f32 / 12.0)];
        let (image, verdict) = gated(&scan(&images, &couplings, seed), 0);
        let patch_error = |corner: usize| {
            let pixels = (0..49).map(|at| corner + at / 7 * MATRIX.columns + at % 7);
            (pixels.map(|at| (image[at] - truth[at]) * f32::from(truth[at] > 0.1)).sum::<f32>() / 49.0).abs()
        };
        let worst = (0..MATRIX.pixels() - 7 * MATRIX.columns).map(patch_error).fold(0.0, f32::max);
        assert!(verdict.path == Path::Ifft || worst < 0.12, "seed {seed}: {worst}, {verdict:?}");
        accepted += usize::from(verdict.path == Path::Network);
    }
    assert!((3..12).contains(&accepted), "{accepted}");
}

#[test]
fn complex_images_have_the_phase_of_the_first_coil_on_both_paths() {
    for (coils, path, forward_fft) in
        [(1, Path::Ifft, true), (1, Path::Network, false), (3, Path::Ifft, false), (3, Path::Network, true)]
    {
        let images = seen(coils);
        let turned = |value: Complex32| if forward_fft { value.conj() } else { value };
        let kspace: Vec<_> = scan(&images, &[], 0).into_iter().map(turned).collect();
        let mut engine =
            Engine::load_for_frames(&default_model(), &FrameShape::new(1, coils, MATRIX), &Settings::default())
                .unwrap();
        let [mut image, mut plain] = [(); 2].map(|()| vec![f32::NAN; MATRIX.pixels()]);
        let (mut complex, mut frame, mut extras) = (images[0].clone(), Frame::new(&kspace), Extras::default());
        (frame.force, frame.forward_fft, extras.complex, extras.plain) =
            (Some(path), forward_fft, Some(&mut complex[..]), Some(&mut plain[..]));
        engine.reconstruct_frame_with(&frame, &mut image, extras).unwrap();
        assert!(distance(&magnitude(&complex), &image) < 1e-6);
        let agreement: Complex32 =
            complex.iter().zip(&images[0]).map(|(found, &wanted)| found * turned(wanted).conj()).sum();
        let at_best: f32 = image.iter().zip(&images[0]).map(|(size, wanted)| size * wanted.norm()).sum();
        assert!(agreement.re > 0.98 * at_best, "{coils} coils on {path:?}: {agreement} of {at_best}");

        frame.force = Some(Path::Ifft);
        engine.reconstruct_frame(&frame, &mut image, None).unwrap();
        assert_eq!(plain, image);
    }
}
