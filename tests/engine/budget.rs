//! The fixed budget of the probes: what it comes to, and where it is spent.

use automap_gate::{Engine, FrameShape, Matrix, Model, Settings};

use crate::{assert_near, default_model, dense_model, head_scan, load, phantom, run};

fn probing_whole_planes() -> Model {
    let model = default_model();
    let mut calibration = model.calibration().unwrap().clone();
    calibration.probe_share = 1.0;
    model.with_calibration(calibration)
}

#[test]
fn the_most_work_counts_every_pass_and_plane() {
    let matrix = Matrix::new(120, 120);
    let work = |model: &Model, shape: FrameShape, probes| {
        let settings = Settings { probes: Some(probes), ..Settings::default() };
        Engine::load_for_frames(model, &shape, &settings).unwrap().most_multiply_adds() as f64
    };
    // The recipe's denoiser has 37,000 multiply-adds a pixel, and its filler 108,000.
    let (slice, denoiser, filler) = (|| FrameShape::new(1, 1, matrix), 37_000.0, 108_000.0);
    let [plane, window] = [120.0 * 120.0, 48.0 * 48.0];
    assert_near(work(&default_model(), slice(), 1), denoiser * (plane + window), 0.05);
    assert_near(work(&default_model(), slice(), 4), denoiser * (plane + 4.0 * window), 0.05);
    assert_near(work(&probing_whole_planes(), slice(), 1), denoiser * 2.0 * plane, 0.05);
    assert_near(work(&default_model(), FrameShape::new(3, 2, matrix), 1), 3.0 * denoiser * (plane + window), 0.05);
    let mut shortened = FrameShape::new(3, 1, matrix);
    shortened.shortened = [false, true, false];
    assert_near(work(&default_model(), shortened, 1), 3.0 * filler * 2.0 * plane, 0.05);
    assert_eq!(load(&dense_model(), matrix).most_multiply_adds(), 0);
}

#[test]
fn the_window_scores_a_head_as_a_whole_probe_does_and_leaves_the_image_alone() {
    let matrix = Matrix::new(88, 78);
    let kspace = head_scan(matrix, 0.06);
    let [(image, windowed), (same_image, whole)] =
        [default_model(), probing_whole_planes()].map(|model| run(&mut load(&model, matrix), &kspace));
    assert_eq!(image, same_image);
    assert_near(windowed.scores.lipschitz.unwrap(), whole.scores.lipschitz.unwrap(), 0.15);
    assert_near(windowed.scores.predicted_error.unwrap(), whole.scores.predicted_error.unwrap(), 0.1);
}

#[test]
fn the_window_finds_a_small_head_anywhere() {
    let (matrix, small) = (Matrix::new(88, 78), Matrix::new(36, 32));
    let (_, alone) = run(&mut load(&probing_whole_planes(), small), &head_scan(small, 0.06));
    let mut engine = load(&default_model(), matrix);
    for (top, left) in [(0, 0), (52, 46), (23, 41)] {
        let mut image = vec![0.0; matrix.pixels()];
        for (row, line) in phantom::head(small, 0).chunks(small.columns).enumerate() {
            image[(top + row) * matrix.columns + left..][..small.columns].copy_from_slice(line);
        }
        let (_, verdict) = run(&mut engine, &phantom::scan(matrix, &image, 0.06, top as u64));
        assert_near(verdict.scores.lipschitz.unwrap(), alone.scores.lipschitz.unwrap(), 0.15);
    }
}
