//! Scatter and line plots as SVG.

use std::ops::Range;

use plotters::{
    chart::{ChartBuilder, SeriesLabelPosition},
    drawing::IntoDrawingArea,
    element::Circle,
    prelude::SVGBackend,
    series::LineSeries,
    style::{Color, RGBColor, WHITE},
};

/// Okabe and Ito's colours, which colour-blind readers can tell apart, with grey for their yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];
const FONT: &str = "sans-serif";

/// A label, and points as (x, y).
pub type Series = (String, Vec<(f64, f64)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Points,
    Lines,
}

/// The legend stands beside the plot, where it hides no data.
pub fn plot(title: &str, [x_name, y_name]: [&str; 2], style: Style, series: &[Series]) -> anyhow::Result<String> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let (x_range, y_range) = (range(points().map(|point| point.0)), range(points().map(|point| point.1)));
    let (width, legend) = (400, 36 + 6 * series.iter().map(|(label, _)| label.len() as u32).max().unwrap_or(0));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (width + legend, 330)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 18))
            .margin(8)
            .margin_right(legend)
            .x_label_area_size(42)
            .y_label_area_size(64)
            .build_cartesian_2d(x_range, y_range)?;
        let number = |value: &f64| {
            if *value != 0.0 && value.abs() < 1e-3 { format!("{value:.1e}") } else { format!("{}", *value as f32) }
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x_name).y_desc(y_name).x_labels(6).y_labels(8).max_light_lines(0).label_style((FONT, 15));
        mesh.x_label_formatter(&number).y_label_formatter(&number).draw()?;
        for ((label, points), &colour) in series.iter().zip(COLOURS.iter().cycle()) {
            let drawn = match style {
                Style::Points => {
                    chart.draw_series(points.iter().map(|&point| Circle::new(point, 2, colour.filled())))?
                }
                Style::Lines => chart.draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))?,
            };
            drawn.label(label).legend(move |(x, y)| Circle::new((x - 6, y), 4, colour.filled()));
        }
        let mut labels = chart.configure_series_labels();
        labels.position(SeriesLabelPosition::Coordinate(width as i32 - 66, 0)).legend_area_size(18);
        labels.label_font((FONT, 15)).background_style(WHITE).draw()?;
        area.present()?;
    }
    Ok(svg)
}

fn range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let margin = if high > low { 0.03 * (high - low) } else { 1.0 };
    if high >= low { low - margin..high + margin } else { 0.0..1.0 }
}
