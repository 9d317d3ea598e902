//! What `tune` takes from a recording: the calls that cost most, and the program's own library and promises.

use std::collections::BTreeMap;
use std::path::Path;

use crate::io::text;
use crate::model::{Case, DType, Grouping, Promise, Promises};
use crate::results::render::document::Page;
use crate::trace::recording::{Profile, Row, Run};

/// Calls are tuned if they have this share of all the transfers that could be, up to this many rows.
const LEAST_SHARE: f64 = 0.03;
const MOST_ROWS: usize = 8;

pub struct Recorded {
    pub run: Run,
    profile: Profile,
}

impl Recorded {
    pub fn new(run: Run) -> Self {
        Self { profile: run.profile(), run }
    }

    /// Those that the run kept. The program's own time shows whether anything else of it got slower.
    pub fn promises(&self) -> Promises {
        self.run.conduct().into_iter().flat_map(|conduct| conduct.kept).chain([Promise::TunedSizes]).collect()
    }

    pub fn prospect(&self) -> String {
        let Self { run, profile } = self;
        format!(
            "{} ran for {}, and tuning could save at most {}",
            run.program,
            text::time(profile.run_ns() / 1e3),
            profile.with_share(profile.most_tuning_saves_ns())
        )
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unlisted = self.run.unlisted_calls() as usize;
        let unlisted = (unlisted > 0).then(|| {
            format!(
                "Only the time is known of {}, which are not counted or tuned.",
                text::count(unlisted, "collective")
            )
        });
        self.profile.beyond_tuning().into_iter().chain(unlisted)
    }

    /// All that there is to say, if there is too little to gain.
    pub fn dismissal(&self, folder: &Path) -> Option<Page> {
        let mut page = Page::default();
        page.verdict
            .lines([format!("Little to gain: {}. No setting was written or changed.", self.prospect())]);
        page.next.lines(
            self.notes()
                .chain([format!("To see where its time goes: collbench explain {}", folder.display())]),
        );
        (!self.profile.is_worth_tuning()).then_some(page)
    }

    fn costly(&self) -> Vec<&Row> {
        let mut rows = Vec::from_iter(self.profile.rows.iter().filter(|row| row.tunable().is_some()));
        rows.sort_by(|left, right| right.transfer_ns.total_cmp(&left.transfer_ns));
        let least = LEAST_SHARE * rows.iter().map(|row| row.transfer_ns).sum::<f64>();
        let is_costly = |&(place, row): &(usize, &Row)| place == 0 || row.transfer_ns >= least;
        rows.into_iter().enumerate().take(MOST_ROWS).take_while(is_costly).map(|(_, row)| row).collect()
    }

    /// How a job of this size makes a row's calls: on all its ranks, or in groups side by side as the program did.
    fn grouping(&self, row: &Row, world_size: usize) -> Option<Grouping> {
        let members = &self.run.communicators[row.communicator];
        match world_size / row.ranks {
            _ if row.ranks == self.run.world_size => Some(Grouping::World),
            _ if world_size != self.run.world_size || !world_size.is_multiple_of(row.ranks) => None,
            stride if members[0].abs_diff(members[1]) == stride => Some(Grouping::Stride(stride)),
            _ => Some(Grouping::Size(row.ranks)),
        }
    }

    /// The ends of each costly range of sizes, rounded outwards so that a rule holds for all the program's calls.
    pub fn cases(&self, world_size: usize, dtype: DType, notes: &mut Vec<String>) -> Vec<Case> {
        let (mut cases, mut left_out, mut groupings) = (Vec::new(), Vec::new(), BTreeMap::new());
        for row in self.costly() {
            let Some((collective, grouping)) = row.tunable().zip(self.grouping(row, world_size)) else {
                left_out.push(format!("{} on {} ranks", row.name(), row.ranks));
                continue;
            };
            let ranks = if grouping == Grouping::World { world_size } else { row.ranks };
            // A rule cannot tell two groupings of one size apart, so the costliest stands for both.
            let case = Case {
                dtype,
                grouping: *groupings.entry(ranks).or_insert(grouping),
                ..Case::new(collective, ranks, 1)
            };
            let most = row.bytes[1].next_multiple_of(case.bytes().max(1));
            cases.extend([row.bytes[0], most].map(|bytes| case.clone().with_bytes(bytes)));
        }
        if !left_out.is_empty() {
            notes.push(format!(
                "These calls were not tuned, since {world_size} ranks cannot be cut into such groups: {}.",
                text::some_of(left_out)
            ));
        }
        cases
    }
}
