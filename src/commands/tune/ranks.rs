//! What the ranks do for `tune`, besides measuring: a look at their hosts, and the legal calls.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::libraries::{Survey, Variables};
use super::safety::plan::{self, Selection};
use crate::experiment::measuring;
use crate::experiment::output::Output;
use crate::experiment::spec::{JobSettings, Spec, Sweep, SweepRequest};
use crate::io::text;
use crate::job::relay::Relay;
use crate::job::{self, Session};
use crate::measure::drive;
use crate::model::{Phase, Result, exit};
use crate::sys::legal::{Call, Caller};
use crate::sys::{mpi, ucc};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub sweep: SweepRequest,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Measures the sweep, and then sends a [`Survey`].
    Survey { folder: PathBuf, expected: Variables },
    /// Sends `true` once the library has started, and then for each call whether it was right on every rank.
    Calls(Checked, Selection),
}

/// The libraries that the legal calls can be made in.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Checked {
    Mpi,
    Ucc,
}

impl Checked {
    pub fn of(backend: &str) -> Option<Self> {
        [("mpi", Self::Mpi), ("ucc", Self::Ucc)]
            .into_iter()
            .find(|(name, _)| *name == backend)
            .map(|(_, each)| each)
    }

    pub fn has_call(self, call: &Call) -> bool {
        match self {
            Self::Mpi => true,
            Self::Ucc => ucc::has_call(call),
        }
    }

    fn start(self, session: &Session) -> Result<Box<dyn Caller>> {
        match self {
            Self::Mpi => {
                let installation = mpi::Installation::find()?;
                if session.crowded {
                    installation.yield_when_idle();
                }
                mpi::caller(installation)
            }
            Self::Ucc => {
                let control = Arc::clone(&session.control);
                let all_gather = Arc::new(move |bytes| control.all_gather(bytes));
                Ok(Box::new(ucc::Ucc::start(
                    ucc::Installation::find()?,
                    session.place,
                    all_gather,
                    session.crowded,
                )?))
            }
        }
    }
}

/// One rank of a launch.
pub fn launched(Request { sweep, task }: Request) -> Result<u8> {
    let (spec, settings) = sweep.resolve()?;
    let mut job = measuring::job("tune", &spec, &settings.job, &settings.launch);
    job.default_ranks = sweep.file.ranks.unwrap_or(job.default_ranks);
    job::execute(job, |session| {
        match &task {
            Task::Survey { folder, expected } => survey(session, &spec, &settings.job, folder, expected),
            Task::Calls(library, selection) => make_calls(session, *library, selection),
        }
        .map(|()| exit::DONE)
    })
}

fn send(session: &Session, value: &impl Serialize) -> Result<()> {
    Relay::inherited().filter(|_| session.place.rank == 0).map_or(Ok(()), |relay| relay.note(value))
}

fn survey(
    session: &Session,
    spec: &Spec<Sweep>,
    job: &JobSettings,
    folder: &std::path::Path,
    expected: &Variables,
) -> Result<()> {
    let is_lost = |(name, value): &&(String, String)| std::env::var(name).unwrap_or_default() != *value;
    let lost = Vec::from_iter(expected.iter().filter(is_lost).map(|(name, _)| name.clone()));
    let (sweep, output) = (&spec.experiment, Output::new(job, false));
    let (points, mut monitor) = (sweep.points(session.place.world_size)?, output.monitor(session)?);
    spec.setup.with_backends(session, |backends| {
        drive(session, backends, &sweep.method, &points, &mut monitor, |_| Ok(()))
    })?;
    let names = std::env::vars_os().map(|(name, _)| name.display().to_string());
    let nccl = Vec::from_iter(names.filter(|name| name.starts_with("NCCL_")));
    let all = session.control.all_gather((folder.is_dir(), nccl, lost))?;
    let blind = |report: &crate::model::Report| {
        text::distinct(
            report.ranks.iter().zip(&all).filter(|(_, (sees, ..))| !sees).map(|(rank, _)| rank.host.clone()),
        )
    };
    let survey = Survey {
        blind_hosts: session.read(blind).unwrap_or_default(),
        nccl_variables: text::distinct(all.iter().flat_map(|(_, nccl, _)| nccl.clone())),
        lost_variables: text::distinct(all.iter().flat_map(|(.., lost)| lost.clone())),
    };
    send(session, &survey)
}

fn make_calls(session: &Session, library: Checked, selection: &Selection) -> Result<()> {
    session.progress.enter(Phase::Connect, None);
    // After an error the library may be in the middle of a call, so it is never closed.
    let mut caller = std::mem::ManuallyDrop::new(library.start(session)?);
    session.control.all_gather(())?;
    send(session, &true)?;
    for call in selection.calls() {
        session.progress.enter(Phase::Measure, Some(plan::describe(&call)));
        let is_right = caller.make(&call)?;
        send(session, &!session.control.all_gather(is_right)?.contains(&false))?;
    }
    session.progress.enter(Phase::Shutdown, None);
    std::mem::ManuallyDrop::into_inner(caller).finish()
}
