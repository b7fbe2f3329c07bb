//! Pictures of the accepted planes that came out worst.

use ndarray::Axis;

use super::{
    page::Figure,
    rows::{Measure, Method, Row, Runner},
    scans::Scan,
};

/// The plane with the least gain, and the one with the largest error. `rows` are those of `scans`.
pub fn figures(runner: &Runner, scans: &[Scan], rows: &[Row]) -> anyhow::Result<Vec<Figure>> {
    let error = |row: &Row| row.errors[&Measure::Anatomy];
    let accepted = || rows.iter().filter(|row| row.reason.is_none());
    let worst = [
        ("The least gain", accepted().min_by(|one, other| one.gain_db.total_cmp(&other.gain_db))),
        ("The largest error", accepted().max_by(|one, other| error(one).total_cmp(&error(other)))),
    ];
    let figures = worst.into_iter().filter_map(|(name, row)| Some((name, row?))).map(|(name, row)| {
        let Row { subject, plane, noise, gain_db, .. } = row;
        let predicted = row.scores.get(&Method::PredictedError).unwrap_or(&f64::NAN);
        let caption = format!(
            "{name}: {subject}, plane {plane}, noise {noise}: error {:.4}, predicted {predicted:.4}, {gain_db:+.2} dB",
            error(row)
        );
        let scan = scans.iter().rfind(|scan| scan.subject == *subject && scan.first_plane <= *plane);
        let scan = scan.expect("each row is of one of the scans");
        let (plain, images) = (scan.plain(), runner.run(scan)?.images);
        let [plain, image, truth] =
            [&plain, &images, &scan.truth].map(|planes| planes.index_axis(Axis(0), plane - scan.first_plane));
        Ok(Figure::new(caption, [("inverse FFT", plain)], image, truth))
    });
    figures.collect()
}
