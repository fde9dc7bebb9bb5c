//! One curve as SVG.

use indexmap::IndexMap;
use ixbuild_core::text::figure;
use plotters::prelude::*;

/// These stay apart under the common kinds of colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GREY: RGBColor = RGBColor(140, 146, 156);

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
    pub at: (f64, f64),
    pub state: State,
    /// Dots with the same one are joined.
    pub series: String,
}

pub fn legend() -> &'static str {
    "<span>● fresh, from the newest run</span> <span>○ reused</span> <span>▲ waived</span> <span>□ behind</span> <span>✕ before the change</span>"
}

/// The points that no other beats on both axes, from left to right.
fn pareto(mut points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    points.sort_by(|one, other| other.partial_cmp(one).expect("plotted numbers are finite"));
    let mut best = f64::NEG_INFINITY;
    points.retain(|&(_, y)| {
        y > best && {
            best = y;
            true
        }
    });
    points.reverse();
    points
}

/// With `front`, only the Pareto front is joined.
pub fn svg(dots: &[Dot], names: [&str; 2], front: bool) -> String {
    let mut series: IndexMap<&str, Vec<&Dot>> = IndexMap::new();
    dots.iter().for_each(|dot| series.entry(&dot.series).or_default().push(dot));
    let mut svg = String::new();
    if let Err(why) = draw(&mut svg, &series, names, front) {
        return format!(
            "<p class=gap>It cannot be drawn: {}.</p>",
            html_escape::encode_safe(&why.to_string())
        );
    }
    let label = |(name, RGBColor(red, green, blue)): (&&str, &RGBColor)| {
        format!(
            "<span><b style='color:rgb({red},{green},{blue})'>━</b> {}</span>",
            html_escape::encode_safe(name)
        )
    };
    let labels: Vec<_> =
        series.keys().zip(COLOURS.iter().cycle()).filter(|(name, _)| !name.is_empty()).map(label).collect();
    format!(
        "{svg}<p class=legend>{}</p>",
        if front { "The line is the Pareto front.".to_owned() } else { labels.join(" ") }
    )
}

fn draw(
    svg: &mut String,
    series: &IndexMap<&str, Vec<&Dot>>,
    names: [&str; 2],
    front: bool,
) -> Result<(), Box<dyn std::error::Error>> {
    let range = |pick: fn(&Dot) -> f64| {
        let (least, most) = series
            .values()
            .flatten()
            .map(|dot| pick(dot))
            .fold((0.0, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        let width = if most > least { most - least } else { 1.0 };
        (1e-100..1e100)
            .contains(&width)
            .then_some(least..least + width * 1.06)
            .ok_or("its numbers are out of range")
    };
    let area = SVGBackend::with_string(svg, (600, 360)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(72)
        .build_cartesian_2d(range(|dot| dot.at.0)?, range(|dot| dot.at.1)?)?;
    let label = |value: &f64| figure(*value);
    chart
        .configure_mesh()
        .x_desc(names[0])
        .y_desc(names[1])
        .x_labels(7)
        .y_labels(7)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 16))
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .draw()?;
    for (dots, &colour) in series.values().zip(COLOURS.iter().cycle()) {
        for (before, colour) in [(true, GREY), (false, colour)] {
            let side = || dots.iter().filter(move |dot| (dot.state == State::Before) == before);
            let mut line: Vec<_> = side().map(|dot| dot.at).collect();
            line.sort_by(|one, other| one.0.total_cmp(&other.0));
            chart.draw_series(LineSeries::new(
                if front { pareto(line) } else { line },
                colour.stroke_width(if before { 1 } else { 2 }),
            ))?;
            for dot in side() {
                let area = chart.plotting_area();
                match dot.state {
                    State::Fresh => area.draw(&Circle::new(dot.at, 5, colour.filled()))?,
                    State::Reused => [WHITE.filled(), colour.stroke_width(2)]
                        .into_iter()
                        .try_for_each(|style| area.draw(&Circle::new(dot.at, 4, style)))?,
                    State::Waived => area.draw(&TriangleMarker::new(dot.at, 7, colour.filled()))?,
                    State::Behind => {
                        [WHITE.filled(), colour.stroke_width(2)].into_iter().try_for_each(|style| {
                            area.draw(&(EmptyElement::at(dot.at) + Rectangle::new([(-5, -5), (5, 5)], style)))
                        })?
                    }
                    State::Before => area.draw(&Cross::new(dot.at, 4, colour.stroke_width(2)))?,
                }
            }
        }
    }
    Ok(area.present()?)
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
