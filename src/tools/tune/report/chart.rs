//! Line charts as inline SVG. Colours and type come from the page's style sheet.

use super::escape;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 48.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// Marks closer than this to the one before get no label.
const LABEL_ROOM: f64 = 26.0;

pub struct Axis {
    range: (f64, f64),
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to a round number at or above `most`.
    pub fn from_zero(most: f64, unit: &str) -> Self {
        let most = most.max(1.0);
        let step = round_numbers().find(|step| most / step <= 6.0).unwrap_or(most);
        let steps = (most / step).ceil();
        let ticks = (0..=steps as u32).map(|index| tick(f64::from(index) * step, unit)).collect();
        Self { range: (0.0, steps * step), logarithmic: false, ticks }
    }

    /// From 0 to exactly `most`.
    pub fn up_to(most: f64, unit: &str) -> Self {
        let mut axis = Self::from_zero(most, unit);
        axis.range.1 = most.max(1.0);
        axis.ticks.retain(|(value, _)| *value <= axis.range.1);
        axis
    }

    /// Between round numbers around `least` and `most`.
    pub fn logarithmic(least: f64, most: f64) -> Self {
        let low = round_numbers().take_while(|value| *value <= least).last().unwrap_or(0.01);
        let high = round_numbers().find(|value| *value >= most && *value > low).unwrap_or(most);
        let values: Vec<_> = round_numbers().filter(|value| (low..=high).contains(value)).collect();
        let sparse = if values.len() > 9 { 3 } else { 1 };
        let ticks = values.into_iter().step_by(sparse).map(|value| tick(value, "")).collect();
        Self { range: (low, high), logarithmic: true, ticks }
    }

    /// Evenly spaced names, at 0, 1, 2 and so on.
    pub fn named(names: Vec<String>) -> Self {
        let last = names.len().max(2) - 1;
        let ticks = (0u32..).map(f64::from).zip(names).collect();
        Self { range: (0.0, last as f64), logarithmic: false, ticks }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let (low, high) = self.range;
        let scale = if self.logarithmic { f64::ln } else { std::convert::identity };
        from + (to - from) * (scale(value.clamp(low, high)) - scale(low)) / (scale(high) - scale(low))
    }
}

/// 0.01, 0.02, 0.05, 0.1 and so on.
fn round_numbers() -> impl Iterator<Item = f64> {
    (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power) / 100.0))
}

fn tick(value: f64, unit: &str) -> (f64, String) {
    (value, format!("{}{unit}", (value * 100.0).round() / 100.0))
}

pub struct Line {
    pub name: String,
    pub class: String,
    pub points: Vec<(f64, f64)>,
    pub marks: Vec<Mark>,
}

pub struct Mark {
    pub point: (f64, f64),
    pub label: String,
    pub tooltip: String,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub x: Axis,
    pub y: Axis,
    /// Names for stretches of the x axis, each with where it starts.
    pub stretches: Vec<(f64, &'a str)>,
    pub lines: Vec<Line>,
}

impl Chart<'_> {
    pub fn svg(&self) -> String {
        let title = escape(self.title);
        let lines: String = self.lines.iter().map(|line| self.line(line)).collect();
        format!(
            "<figure><figcaption>{title}</figcaption>\
             <svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{title}'>{}{lines}</svg></figure>\n",
            self.frame()
        )
    }

    fn at(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP))
    }

    fn frame(&self) -> String {
        let mut svg = String::new();
        for (value, label) in &self.y.ticks {
            let (_, y) = self.at((0.0, *value));
            svg += &format!("<path class='grid' d='M{LEFT} {y:.1}H{RIGHT}'/>");
            svg += &text(LEFT - 8.0, y + 4.0, "end", label);
        }
        for (value, label) in &self.x.ticks {
            svg += &text(self.at((*value, 0.0)).0, BOTTOM + 18.0, "middle", label);
        }
        for (start, name) in &self.stretches {
            let (x, _) = self.at((*start, 0.0));
            svg += &format!("<path class='grid' d='M{x:.1} 4V{BOTTOM}'/>");
            svg += &text(x + 5.0, 14.0, "start", name);
        }
        svg
    }

    fn line(&self, line: &Line) -> String {
        let points = line.points.iter().map(|point| self.at(*point));
        let points: Vec<_> = points.map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let (class, name, points) = (&line.class, escape(&line.name), points.join(" "));
        let mut svg = format!("<g class='line {class}'><title>{name}</title><polyline points='{points}'/>");
        let mut labelled = f64::MIN;
        for mark in &line.marks {
            let ((x, y), tooltip) = (self.at(mark.point), escape(&mark.tooltip));
            svg +=
                &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'><title>{name}: {tooltip}</title></circle>");
            if !mark.label.is_empty() && x - labelled >= LABEL_ROOM {
                svg += &text(x, y - 7.0, "middle", &mark.label);
                labelled = x;
            }
        }
        svg + "</g>\n"
    }
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{}</text>", escape(content))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect()
    }

    #[test]
    fn ticks_are_round_and_cover_the_data() {
        assert_eq!(labels(&Axis::from_zero(730.0, "")), ["0", "200", "400", "600", "800"]);
        assert_eq!(labels(&Axis::up_to(1.3, " s")), ["0 s", "0.5 s", "1 s"]);
        assert_eq!(labels(&Axis::logarithmic(0.3, 4.0)), ["0.2", "0.5", "1", "2", "5"]);
    }

    #[test]
    fn flat_or_empty_data_still_has_a_place() {
        for axis in [Axis::from_zero(0.0, ""), Axis::logarithmic(0.0, 0.0), Axis::logarithmic(5.0, 5.0)] {
            assert!(axis.place(0.0, 0.0, 100.0).is_finite());
        }
    }
}
