//! Line charts as SVG, coloured by the page's style sheet.

use plotters::prelude::*;

/// A chart of a few series over one setting.
pub struct Chart {
    /// What is measured, with its unit.
    pub title: &'static str,
    /// What is varied, with its unit.
    pub axis: &'static str,
    /// The lines.
    pub series: Vec<Series>,
}

/// One line of a [`Chart`].
pub struct Series {
    /// Its name in the legend.
    pub name: &'static str,
    /// Each setting, in rising order, with the least, the median and the greatest figure at it.
    pub points: Vec<(f64, [f64; 3])>,
}

/// Each line's colour in the light theme, by which `style.css` finds it, then its class and its mark.
const TONES: [(RGBColor, &str, &str); 3] = [
    (RGBColor(0x1f, 0x74, 0xc9), "read", "●"),
    (RGBColor(0xd9, 0x7b, 0x06), "write", "▲"),
    (RGBColor(0x12, 0x97, 0x7f), "cas", "✕"),
];
const GRID: RGBColor = RGBColor(0xdf, 0xe3, 0xea);

impl Chart {
    /// Each series' name, the class that gives its colour, and its mark.
    pub(super) fn legend(&self) -> Vec<(&str, &str, &str)> {
        self.series
            .iter()
            .zip(TONES)
            .map(|(series, (_, class, mark))| (series.name, class, mark))
            .collect()
    }

    /// The chart as an `svg` element. It holds only numbers and the constant texts above.
    pub(super) fn svg(&self) -> String {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, (560, 250)))
            .expect("drawing into a string cannot fail");
        svg
    }

    fn draw(&self, backend: SVGBackend) -> Result<(), Box<dyn std::error::Error>> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let extent = |greatest: f64| 0.0..if greatest > 0.0 { greatest * 1.06 } else { 1.0 };
        let across = extent(points().map(|(x, _)| *x).fold(0.0, f64::max));
        let up = extent(
            points()
                .map(|(_, [.., greatest])| *greatest)
                .fold(0.0, f64::max),
        );
        let area = backend.into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .x_label_area_size(40)
            .y_label_area_size(48)
            .build_cartesian_2d(across, up)?;
        let number = |number: &f64| ((number * 1e6).round() / 1e6).to_string();
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 15))
            .y_labels(6)
            .x_label_formatter(&number)
            .y_label_formatter(&number)
            .x_desc(self.axis)
            .draw()?;
        for (at, (series, (colour, ..))) in self.series.iter().zip(TONES).enumerate() {
            let medians = series
                .points
                .iter()
                .map(|(x, [_, median, _])| (*x, *median));
            chart.draw_series(LineSeries::new(medians.clone(), colour.stroke_width(2)))?;
            match at {
                0 => chart.draw_series(medians.map(|at| Circle::new(at, 4, colour.filled()))),
                1 => {
                    chart.draw_series(medians.map(|at| TriangleMarker::new(at, 6, colour.filled())))
                }
                _ => chart.draw_series(medians.map(|at| Cross::new(at, 4, colour.stroke_width(2)))),
            }?;
            let spreads = series
                .points
                .iter()
                .filter(|(_, [least, _, greatest])| least < greatest);
            chart.draw_series(spreads.map(|&(x, [least, median, greatest])| {
                ErrorBar::new_vertical(x, least, median, greatest, colour, 8)
            }))?;
        }
        Ok(area.present()?)
    }
}
