//! Stretches of one rank's time, and sets of them.

/// Times are in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: f64,
    pub end: f64,
}

impl Span {
    pub fn holds(self, time: f64) -> bool {
        self.start <= time && time < self.end
    }

    pub fn length(self) -> f64 {
        self.end - self.start
    }
}

/// The time that any of some spans covers.
#[derive(Clone, Debug, Default)]
pub struct Cover {
    /// In order, and apart.
    spans: Vec<Span>,
    /// For each, the length of those before it.
    before: Vec<f64>,
}

impl FromIterator<Span> for Cover {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans = Vec::from_iter(spans.into_iter().filter(|span| span.start < span.end));
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        spans.shrink_to_fit();
        let before = spans.iter().scan(0.0, |sum, span| Some(std::mem::replace(sum, *sum + span.length())));
        Self { before: before.collect(), spans }
    }
}

impl Cover {
    pub fn spans(&self) -> impl Iterator<Item = Span> + '_ {
        self.spans.iter().copied()
    }

    /// How much of it lies before this time.
    pub fn until(&self, time: f64) -> f64 {
        let last = self.spans.partition_point(|span| span.start < time).checked_sub(1);
        last.map_or(0.0, |last| self.before[last] + (self.spans[last].end.min(time) - self.spans[last].start))
    }

    pub fn within(&self, span: Span) -> f64 {
        (self.until(span.end) - self.until(span.start)).max(0.0)
    }

    /// Its parts within a span.
    pub fn cut(&self, to: Span) -> impl Iterator<Item = Span> + '_ {
        let rest = &self.spans[self.spans.partition_point(|span| span.end <= to.start)..];
        let part = move |span: &Span| Span { start: span.start.max(to.start), end: span.end.min(to.end) };
        rest.iter().take_while(move |span| span.start < to.end).map(part)
    }

    pub fn and(&self, other: &Self) -> Self {
        self.spans().flat_map(|span| other.cut(span)).collect()
    }

    pub fn or(&self, other: &Self) -> Self {
        self.spans().chain(other.spans()).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [f64::MIN].into_iter().chain(other.spans().map(|span| span.end));
        let ends = other.spans().map(|span| span.start).chain([f64::MAX]);
        starts.zip(ends).flat_map(|(start, end)| self.cut(Span { start, end })).collect()
    }
}

#[test]
fn covers_join_cross_and_part() {
    let cover = |ends: &[[f64; 2]]| Cover::from_iter(ends.iter().map(|&[start, end]| Span { start, end }));
    let (one, other) = (cover(&[[6.0, 9.0], [0.0, 3.0], [1.0, 4.0]]), cover(&[[2.0, 7.0]]));
    assert_eq!([1.0, 5.0, 7.0, 20.0].map(|time| one.until(time)), [1.0, 4.0, 5.0, 7.0]);
    assert_eq!(one.and(&other).spans, cover(&[[2.0, 4.0], [6.0, 7.0]]).spans);
    assert_eq!(one.without(&other).spans, cover(&[[0.0, 2.0], [7.0, 9.0]]).spans);
    assert_eq!(one.or(&other).spans, cover(&[[0.0, 9.0]]).spans);
}
