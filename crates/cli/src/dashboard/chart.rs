//! One chart of both versions, as SVG.

use std::error::Error;

use maud::{Markup, PreEscaped};
use plotters::prelude::*;

use super::series::{Figures, GAP_SECONDS, KEPT_SECONDS, Sample};

// The stylesheet knows these colours, and replaces them with those of the light or dark theme.
const STABLE: RGBColor = RGBColor(0, 0, 255);
const CANARY: RGBColor = RGBColor(255, 0, 0);
const SIZE: (u32, u32) = (300, 150);

/// What one chart shows.
pub struct Measure {
    pub title: &'static str,
    pub unit: &'static str,
    pub pick: fn(&Figures) -> Option<f32>,
}

impl Measure {
    /// With about three digits.
    pub fn text(&self, value: f32) -> String {
        let scale = if value >= 100.0 { 1.0 } else { 10.0 } * if value < 1.0 { 10.0 } else { 1.0 };
        format!("{}{}", (value * scale).round() / scale, self.unit)
    }
}

/// Nothing, if no sample has this measure.
pub fn draw(measure: &Measure, samples: &[Sample], now: i64) -> Option<Markup> {
    let values = samples.iter().flat_map(|sample| [&sample.stable, &sample.canary]).filter_map(measure.pick);
    let top = round_up(values.reduce(f32::max)?);
    let mut svg = String::new();
    plot(&mut svg, measure, samples, now, top).ok()?;
    // It holds numbers and our own units, and no text of a user's.
    Some(PreEscaped(svg))
}

/// To a number whose half is round too.
fn round_up(value: f32) -> f32 {
    let magnitude = 10f32.powf(value.max(1.0).log10().floor());
    let tops = [1.0, 2.0, 4.0, 6.0, 8.0].map(|lead| lead * magnitude);
    tops.into_iter().find(|top| *top >= value).unwrap_or(10.0 * magnitude)
}

fn plot(svg: &mut String, measure: &Measure, samples: &[Sample], now: i64, top: f32) -> Result<(), Box<dyn Error>> {
    let age = samples.first().map_or(0, |oldest| now - oldest.second);
    let seconds = [60, 120, 240].into_iter().find(|span| age <= *span).unwrap_or(KEPT_SECONDS);
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    // Both axes run over 0 to 1, so that the grid is always at their ends and their middle.
    let mut chart = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(14)
        .x_label_area_size(22)
        .y_label_area_size(54)
        .build_cartesian_2d(0f32..1f32, 0f32..1f32)?;
    let ago = |x: &f32| match ((1.0 - x) * seconds as f32).round() as i64 {
        0 => "now".to_owned(),
        seconds @ ..60 => format!("−{seconds}s"),
        seconds => format!("−{}m", seconds / 60),
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .axis_style(TRANSPARENT)
        .bold_line_style(BLACK)
        .x_labels(3)
        .y_labels(3)
        .x_label_formatter(&ago)
        .y_label_formatter(&|y| measure.text(y * top))
        .draw()?;
    for (colour, is_canary) in [(STABLE, false), (CANARY, true)] {
        let point = |sample: &Sample| {
            let value = (measure.pick)(if is_canary { &sample.canary } else { &sample.stable })?;
            Some((sample.second, (1.0 - (now - sample.second) as f32 / seconds as f32, value / top)))
        };
        let points = Vec::from_iter(samples.iter().filter_map(point).filter(|(_, (x, _))| *x >= 0.0));
        for run in points.chunk_by(|(earlier, _), (later, _)| later - earlier <= GAP_SECONDS) {
            chart.draw_series(LineSeries::new(run.iter().map(|(_, at)| *at), colour.stroke_width(2)))?;
            chart.draw_series(run.last().map(|(_, at)| Circle::new(*at, 3, colour.filled())))?;
        }
    }
    Ok(area.present()?)
}
