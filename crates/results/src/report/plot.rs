//! One chart as SVG.

use html_escape::encode_safe as escape;
use indexmap::IndexMap;
use plotters::prelude::*;

use super::axis::Axis;
use ixbuild_metrics::statistics::Estimate;

/// Colours that stay distinct under the common kinds of colour blindness.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(40, 40, 40),
    RGBColor(136, 34, 85),
];

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Fresh,
    Reused,
    Waived,
    Behind,
    Before,
}

pub struct Dot {
    pub x: f64,
    pub y: Estimate,
    pub state: State,
    /// The name of the line that joins this dot with others.
    pub series: String,
}

pub const LEGEND: &str = "<span>● fresh, from the newest run</span> <span>○ reused</span> <span>▲ waived</span> \
    <span>□ behind</span> <span>✕ before the change</span> <span>⌶ the median's confidence interval</span>";

/// The points that no other beats on both axes, from left to right.
fn pareto(mut points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    points.sort_by(|one, other| other.partial_cmp(one).expect("plotted numbers are finite"));
    let mut best = f64::NEG_INFINITY;
    points.retain(|&(_, y)| {
        let is_higher = y > best;
        best = best.max(y);
        is_higher
    });
    points.reverse();
    points
}

pub struct Chart<'a> {
    pub dots: &'a [Dot],
    pub titles: [&'a str; 2],
    /// If not empty, the horizontal values are positions in this list.
    pub names: Vec<String>,
    /// Only the Pareto front is joined.
    pub is_front: bool,
}

impl Chart<'_> {
    /// SVG, and the legend.
    pub fn html(&self) -> String {
        let mut series: IndexMap<&str, Vec<&Dot>> = IndexMap::new();
        self.dots.iter().for_each(|dot| series.entry(&dot.series).or_default().push(dot));
        let mut svg = String::new();
        if let Err(why) = self.draw(&mut svg, &series) {
            return format!("<p class=gap>It cannot be drawn: {}.</p>", escape(&why.to_string()));
        }
        let label = |(name, RGBColor(red, green, blue)): (&&str, &RGBColor)| {
            format!("<span><b style='color:rgb({red},{green},{blue})'>━</b> {}</span>", escape(name))
        };
        let labels = Vec::from_iter(series.keys().zip(COLOURS.iter().cycle()).map(label));
        let front = if self.is_front { " <span>Each line is a Pareto front.</span>" } else { "" };
        format!("{svg}<p class=legend>{}{front}</p>", labels.join(" "))
    }

    fn draw(
        &self,
        svg: &mut String,
        series: &IndexMap<&str, Vec<&Dot>>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let across = match self.names.is_empty() {
            true => Axis::of(self.dots.iter().map(|dot| dot.x)),
            false => Some(Axis::Names(self.names.clone())),
        };
        let up = Axis::of(self.dots.iter().flat_map(|dot| [dot.y.low, dot.y.high, dot.y.value]));
        let (across, up) = across.zip(up).ok_or("its numbers are out of range")?;
        let titles = [across.title(self.titles[0]), up.title(self.titles[1])];
        let area = SVGBackend::with_string(svg, (600, 360)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .x_label_area_size(42)
            .y_label_area_size(84)
            .build_cartesian_2d(across, up)?;
        chart
            .configure_mesh()
            .x_desc(&titles[0])
            .y_desc(&titles[1])
            .x_labels(if self.names.is_empty() { 8 } else { 6 })
            .y_labels(8)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 16))
            .draw()?;
        for (dots, &colour) in series.values().zip(COLOURS.iter().cycle()) {
            for (before, colour) in [(true, colour.mix(0.4)), (false, colour.mix(1.0))] {
                let side = || dots.iter().filter(move |dot| (dot.state == State::Before) == before);
                let mut line: Vec<_> = side().map(|dot| (dot.x, dot.y.value)).collect();
                line.sort_by(|one, other| one.0.total_cmp(&other.0));
                let line = if self.is_front { pareto(line) } else { line };
                chart.draw_series(LineSeries::new(line, colour.stroke_width(if before { 1 } else { 2 })))?;
                let (area, outlined) = (chart.plotting_area(), [WHITE.filled(), colour.stroke_width(2)]);
                for Dot { x, y, state, .. } in side() {
                    let at = (*x, y.value);
                    if y.low < y.high {
                        area.draw(&PathElement::new([(*x, y.low), (*x, y.high)], colour))?;
                        for end in [y.low, y.high] {
                            area.draw(
                                &(EmptyElement::at((*x, end)) + PathElement::new([(-4, 0), (4, 0)], colour)),
                            )?;
                        }
                    }
                    match state {
                        State::Fresh => area.draw(&Circle::new(at, 4, colour.filled()))?,
                        State::Reused => {
                            outlined.iter().try_for_each(|&style| area.draw(&Circle::new(at, 4, style)))?
                        }
                        State::Waived => area.draw(&TriangleMarker::new(at, 7, colour.filled()))?,
                        State::Behind => outlined.iter().try_for_each(|&style| {
                            area.draw(&(EmptyElement::at(at) + Rectangle::new([(-5, -5), (5, 5)], style)))
                        })?,
                        State::Before => area.draw(&Cross::new(at, 4, colour.stroke_width(2)))?,
                    }
                }
            }
        }
        Ok(area.present()?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_front_drops_points_that_another_beats_on_both_axes() {
        assert_eq!(
            super::pareto(vec![(1.0, 9.0), (2.0, 3.0), (3.0, 5.0), (3.0, 4.0)]),
            [(1.0, 9.0), (3.0, 5.0)]
        );
    }
}
