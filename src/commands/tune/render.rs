//! What `tune` found: what to set, and what it gains.

use crate::io::text;
use crate::model::Collective;
use crate::results::analysis::compare::Comparison;
use crate::results::render::document::{Document, Page};
use crate::results::render::grid::Grid;
use crate::results::render::html;

/// The confirmed times at one size.
#[derive(Clone, Debug)]
pub struct Gain {
    pub collective: Collective,
    pub ranks: usize,
    pub bytes: u64,
    /// Empty where the default stays.
    pub setting: String,
    pub default_us: f64,
    pub tuned_us: f64,
    /// The bounds of the default's time over the tuned time.
    pub interval: [f64; 2],
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The library, and the file that holds the settings.
    pub library: String,
    pub file: String,
    pub variables: Vec<(String, String)>,
    /// The number of candidates that ran.
    pub tried: usize,
    pub gains: Vec<Gain>,
    /// Candidates that crashed, hung or returned wrong data.
    pub excluded: Vec<String>,
    /// Settings that looked good and were not kept.
    pub removed: Vec<String>,
    /// What was not measured to the end.
    pub untried: Vec<String>,
    pub guidelines: Vec<String>,
    pub caveats: Vec<String>,
}

impl Outcome {
    /// Whether the search came to an answer. Keeping the defaults for want of one is not an answer.
    pub fn is_settled(&self) -> bool {
        !self.variables.is_empty() || self.tried > 0 && self.untried.is_empty()
    }

    fn conclusion(&self) -> String {
        let (library, tried) = (&self.library, text::count(self.tried, "candidate"));
        let factor = |gain: &Gain| gain.default_us / gain.tuned_us;
        let best = self
            .gains
            .iter()
            .filter(|gain| !gain.setting.is_empty())
            .max_by(|left, right| factor(left).total_cmp(&factor(right)));
        match best {
            Some(best) => format!(
                "With {}, {library} is up to {}× faster: {} of {} on {} ranks.",
                self.file,
                text::factor(factor(best)),
                best.collective,
                text::size(best.bytes),
                best.ranks
            ),
            None if self.is_settled() => format!(
                "Keep the defaults of {library}: of {tried}, none gave a gain that can be used and that held up."
            ),
            None => format!(
                "Nothing is set, but the defaults of {library} have not been shown to be best: the search is incomplete, after {tried}."
            ),
        }
    }

    fn exports(&self) -> impl Iterator<Item = String> {
        let line = |(name, value): &(String, String)| {
            if value.is_empty() {
                format!("unset {name}")
            } else {
                format!("export {name}={}", text::shell(value))
            }
        };
        self.variables.iter().map(line)
    }

    /// The text of `tuning.env`.
    pub fn shell(&self) -> String {
        let comments = [self.conclusion()].into_iter().chain(self.caveats.iter().cloned());
        comments
            .map(|line| format!("# {}", text::plain(&line)))
            .chain(self.exports())
            .map(|line| line + "\n")
            .collect()
    }

    fn page(&self) -> Page {
        let (mut conclusions, mut tables, mut remarks) =
            (Document::default(), Document::default(), Document::default());
        conclusions.lines([self.conclusion()]);
        if !self.gains.is_empty() {
            let (gains, mut grid) = (|| self.gains.iter(), Grid::default());
            let factor = |ratio: f64| format!("{}×", text::factor(ratio));
            grid.words("collective", gains().map(|gain| gain.collective))
                .numbers("ranks", gains().map(|gain| gain.ranks))
                .numbers("size", gains().map(|gain| text::size(gain.bytes)))
                .words(
                    "setting",
                    gains().map(|gain| if gain.setting.is_empty() { "default" } else { &gain.setting }),
                )
                .times("default", gains().map(|gain| Some(gain.default_us)))
                .times("tuned", gains().map(|gain| Some(gain.tuned_us)))
                .numbers("gain", gains().map(|gain| factor(gain.default_us / gain.tuned_us)))
                .numbers("interval", gains().map(|gain| gain.interval.map(text::factor).join(" to ")));
            tables.grid(grid);
        }
        remarks.section("What to set", self.exports());
        remarks.section("Before you use it", &self.caveats);
        remarks.section("Excluded, because a launch failed", &self.excluded);
        remarks.section("Not kept", &self.removed);
        remarks.section("Not settled", &self.untried);
        remarks.section("Where the library breaks its guidelines", &self.guidelines);
        Page { verdict: conclusions, table: tables, details: remarks, ..Page::default() }
    }

    pub fn text(&self) -> String {
        self.page().into_document(true).text()
    }

    /// The plots are of the launches that are the evidence.
    pub fn html(&self, evidence: &Comparison) -> String {
        html::render("Tuning", &self.page(), evidence)
    }
}
