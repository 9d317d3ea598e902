//! The geometry of a chart. The template draws it, so every label passes through its escaping.

use serde::Serialize;

use crate::io::text;

const MARGIN_LEFT: f64 = 68.0;
const MARGIN_RIGHT: f64 = 26.0;
const MARGIN_TOP: f64 = 10.0;
const MARGIN_BOTTOM: f64 = 42.0;
const MOST_TICKS: usize = 6;

pub type Point = (f64, f64);

#[derive(Clone, Debug)]
pub struct Axis {
    title: String,
    low: f64,
    high: f64,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

/// The least and greatest of the values that a logarithmic axis can show.
pub fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let usable = values.into_iter().filter(|value| (1e-12..1e20).contains(value));
    usable.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn round_label(value: f64) -> String {
    let figure = text::figure(value);
    let has_decimals = figure.contains('.') && !figure.contains('e');
    if has_decimals { figure.trim_end_matches('0').trim_end_matches('.').to_owned() } else { figure }
}

/// Round values at equal distances, within a range.
fn even_ticks(low: f64, high: f64) -> Vec<f64> {
    let decade = 10f64.powf(((high - low) / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|multiple| multiple * decade);
    let step = steps.find(|step| (high - low) / step <= 6.0).unwrap_or(10.0 * decade);
    ((low / step).ceil() as i64..=(high / step).floor() as i64).map(|index| index as f64 * step).collect()
}

fn thinned<T>(ticks: Vec<T>) -> Vec<T> {
    let stride = ticks.len().div_ceil(MOST_TICKS).max(1);
    ticks.into_iter().step_by(stride).collect()
}

impl Axis {
    fn new(title: &str, (low, high): (f64, f64), logarithmic: bool, ticks: Vec<f64>) -> Self {
        let ticks = ticks.into_iter().map(|tick| (tick, round_label(tick))).collect();
        Self { title: title.to_owned(), low, high, logarithmic, ticks }
    }

    pub fn from_zero(title: &str, high: f64) -> Self {
        Self::new(title, (0.0, 1.05 * high), false, even_ticks(0.0, 1.05 * high))
    }

    pub fn logarithmic(title: &str, (low, high): (f64, f64)) -> Self {
        let (low, high) = (low / 1.1, high * 1.1);
        let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
        let multiples: &[f64] = if high / low > 200.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round = decades.flat_map(|decade| multiples.iter().map(move |times| times * 10f64.powi(decade)));
        let round: Vec<_> = round.filter(|tick| (low..=high).contains(tick)).collect();
        let ticks = if round.len() < 3 { even_ticks(low, high) } else { thinned(round) };
        Self::new(title, (low, high), true, ticks)
    }

    /// A logarithmic axis of microseconds, whose ticks all have the unit that suits its middle.
    pub fn times((low, high): (f64, f64)) -> Self {
        let (name, unit) = text::time_unit((low * high).sqrt());
        let mut axis = Self::logarithmic(&format!("time, {name}"), (low, high));
        for (us, label) in &mut axis.ticks {
            *label = round_label(*us / unit);
        }
        axis
    }

    /// Ticks lie at powers of two. A range that holds fewer than two of those is marked in bytes.
    pub fn sizes((low, high): (f64, f64)) -> Self {
        let powers = (0..63).map(|power| 1u64 << power).filter(|&size| (low..=high).contains(&(size as f64)));
        let ticks = match thinned(powers.collect()) {
            few if few.len() < 2 => vec![(low, format!("{low} B")), (high, format!("{high} B"))],
            powers => powers.into_iter().map(|size| (size as f64, text::bytes(size))).collect(),
        };
        Self::padded("size", (low, high), ticks)
    }

    /// Ticks lie at the counts, which must ascend.
    pub fn ranks(counts: Vec<usize>, range: (f64, f64)) -> Self {
        Self::padded("ranks", range, thinned(counts).iter().map(|&n| (n as f64, n.to_string())).collect())
    }

    fn padded(title: &str, (low, high): (f64, f64), ticks: Vec<(f64, String)>) -> Self {
        let padding = (high / low).powf(0.04).max(1.001);
        Self { logarithmic: true, ..Self::labelled(title, (low / padding, high * padding), ticks) }
    }

    /// A linear axis with the caller's own ticks.
    pub fn labelled(title: &str, (low, high): (f64, f64), ticks: Vec<(f64, String)>) -> Self {
        Self { title: title.to_owned(), low, high, logarithmic: false, ticks }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        ((scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))).clamp(0.0, 1.0)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    title: String,
    width: f64,
    height: f64,
    frame: Frame,
    x_title: String,
    y_title: String,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    bands: Vec<Shape>,
    lines: Vec<Shape>,
    dots: Vec<Mark>,
    cliffs: Vec<Mark>,
    stars: Vec<Mark>,
    /// The colours and names of its lines, if it has a legend of its own.
    names: Vec<(usize, String)>,
    #[serde(skip)]
    axes: [Axis; 2],
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Frame {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

impl Frame {
    fn place(self, [x_axis, y_axis]: &[Axis; 2], (x, y): Point) -> Point {
        let tenths = |pixels: f64| (pixels * 10.0).round() / 10.0;
        let x = self.left + x_axis.share(x) * (self.right - self.left);
        (tenths(x), tenths(self.bottom - y_axis.share(y) * (self.bottom - self.top)))
    }
}

#[derive(Clone, Debug, Serialize)]
struct Tick {
    at: f64,
    label: String,
}

#[derive(Clone, Debug, Serialize)]
struct Shape {
    colour: usize,
    points: String,
}

#[derive(Clone, Debug, Serialize)]
struct Mark {
    colour: usize,
    x: f64,
    y: f64,
    tip: String,
}

impl Chart {
    pub fn new(title: String, (width, height): (f64, f64), x: Axis, y: Axis) -> Self {
        let frame = Frame {
            left: MARGIN_LEFT,
            right: width - MARGIN_RIGHT,
            top: MARGIN_TOP,
            bottom: height - MARGIN_BOTTOM,
        };
        let axes = [x, y];
        let ticks = |axis: &Axis, pick: fn(Point) -> f64| {
            let tick = |(value, label): &(f64, String)| Tick {
                at: pick(frame.place(&axes, (*value, *value))),
                label: label.clone(),
            };
            axis.ticks.iter().map(tick).collect()
        };
        Self {
            title,
            width,
            height,
            frame,
            x_title: axes[0].title.clone(),
            y_title: axes[1].title.clone(),
            x_ticks: ticks(&axes[0], |point| point.0),
            y_ticks: ticks(&axes[1], |point| point.1),
            bands: Vec::new(),
            lines: Vec::new(),
            dots: Vec::new(),
            cliffs: Vec::new(),
            stars: Vec::new(),
            names: Vec::new(),
            axes,
        }
    }

    fn shape(&self, colour: usize, points: impl IntoIterator<Item = Point>) -> Shape {
        let placed = points.into_iter().map(|point| self.frame.place(&self.axes, point));
        Shape { colour, points: placed.map(|(x, y)| format!("{x},{y}")).collect::<Vec<_>>().join(" ") }
    }

    fn mark(&self, colour: usize, point: Point, tip: &str) -> Mark {
        let (x, y) = self.frame.place(&self.axes, point);
        Mark { colour, x, y, tip: text::plain(tip) }
    }

    /// Adds a line to the chart's own legend, unless the name is empty.
    pub fn name(&mut self, colour: usize, name: &str) {
        self.names.extend((!name.is_empty()).then(|| (colour, text::plain(name))));
    }

    pub fn line(&mut self, colour: usize, points: impl IntoIterator<Item = Point>) {
        self.lines.push(self.shape(colour, points));
    }

    /// Shades between the two heights given at each x.
    pub fn band(&mut self, colour: usize, spans: &[(f64, [f64; 2])]) {
        let there = spans.iter().map(|&(x, [one, _])| (x, one));
        let back = spans.iter().rev().map(|&(x, [_, other])| (x, other));
        if !spans.is_empty() {
            self.bands.push(self.shape(colour, there.chain(back)));
        }
    }

    pub fn dot(&mut self, colour: usize, point: Point, tip: &str) {
        self.dots.push(self.mark(colour, point, tip));
    }

    /// Marks a winner.
    pub fn star(&mut self, colour: usize, point: Point, tip: &str) {
        self.stars.push(self.mark(colour, point, tip));
    }

    pub fn cliff(&mut self, colour: usize, point: Point, tip: &str) {
        self.cliffs.push(self.mark(colour, point, tip));
    }
}
