//! The centred unitary FFT of a whole scan, shaped (plane, row, column).

use automap_gate::{Complex32, Fourier, Matrix};
use ndarray::{Array1, Array3, Axis};

pub fn to_image(kspace: &Array3<Complex32>) -> Array3<Complex32> {
    transform(kspace, Fourier::inverse)
}

pub fn to_kspace(image: &Array3<Complex32>) -> Array3<Complex32> {
    transform(image, Fourier::forward)
}

fn transform(scan: &Array3<Complex32>, run: fn(&mut Fourier, &[Complex32], &mut [Complex32])) -> Array3<Complex32> {
    let mut scan = scan.clone();
    for axis in (0..3).map(Axis) {
        let mut fourier = Fourier::new(Matrix::new(1, scan.len_of(axis)));
        let mut result = Array1::zeros(scan.len_of(axis));
        for mut lane in scan.lanes_mut(axis) {
            run(&mut fourier, &lane.to_vec(), result.as_slice_mut().expect("a new array is contiguous"));
            lane.assign(&result);
        }
    }
    scan
}

#[cfg(test)]
mod tests {
    use automap_gate::Complex32;
    use ndarray::Array3;

    #[test]
    fn the_centre_sample_is_a_flat_image_of_the_same_energy() {
        let mut kspace = Array3::zeros((3, 4, 5));
        kspace[[1, 2, 2]] = Complex32::from(60f32.sqrt());
        let image = super::to_image(&kspace);
        assert!(image.iter().all(|pixel| (pixel - 1.0).norm() < 1e-5));
        assert!((super::to_kspace(&image) - kspace).iter().all(|difference| difference.norm() < 1e-5));
    }
}
