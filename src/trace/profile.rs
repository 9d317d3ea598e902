//! How one rank spent its time, by its own clock. It is a small fraction of the trace that it came from.

use super::span::{Cover, Span};

/// What a rank does when no call holds it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Kernels on a GPU, or operators on a CPU.
    Computation,
    /// A GPU's copies and fills.
    Copy,
    /// Nothing is computed, and the host is in a data loader.
    Loader,
    /// Nothing is computed, and the host is elsewhere.
    Host,
}

impl Work {
    pub const ALL: [Self; 4] = [Self::Computation, Self::Copy, Self::Loader, Self::Host];
}

/// Time for each kind of [`Work`], in microseconds.
pub type Spent = [f64; 4];

#[derive(Debug)]
pub struct TimedUse {
    /// Indexes the calls of the rank's trace.
    pub call: usize,
    /// The position of the step that made it.
    pub step: usize,
    /// When it ran: on the GPU, or on Gloo's thread.
    pub ran: Option<Span>,
    /// Whether the trace lacks its launch, as for a kernel that an earlier step left behind.
    pub is_leftover: bool,
}

#[derive(Debug, Default)]
pub struct Profile {
    pub host: Option<String>,
    pub is_gpu: bool,
    pub is_gloo: bool,
    /// Whether the trace shows where steps end. If not, all of it is one step.
    pub has_steps: bool,
    /// Each step's number and time. They follow each other with no gap.
    pub steps: Vec<(u64, Span)>,
    pub calls: Vec<TimedUse>,
    /// When nothing was computed and a call was under way.
    pub blocked: Cover,
    /// At each end of a step or a call, the time so far in computation, copies and the loader.
    pub marks: Vec<(f64, [f64; 3])>,
    /// The time outside `blocked`, by the kernel, operator or scope that had it. The name is empty where
    /// the trace has none.
    pub names: Vec<(Work, String, f64)>,
    /// The end of the trace in nanoseconds since 1970.
    pub ended_ns: i64,
}

impl Profile {
    pub fn span(&self) -> Span {
        let ends = self.steps.first().zip(self.steps.last());
        ends.map_or(Span::default(), |(first, last)| Span { start: first.1.start, end: last.1.end })
    }

    /// What it did in a span that runs between marks, of which calls held it up for `held`.
    pub fn spent(&self, span: Span, held: f64) -> Spent {
        let until = |time: f64| {
            let mark = self.marks.get(self.marks.partition_point(|mark| mark.0 < time));
            mark.or(self.marks.last()).map_or([0.0; 3], |mark| mark.1)
        };
        let (before, after) = (until(span.start), until(span.end));
        let [computation, copy, loader] = [0, 1, 2].map(|work| after[work] - before[work]);
        [computation, copy, loader, (span.length() - held - computation - copy - loader).max(0.0)]
    }
}
