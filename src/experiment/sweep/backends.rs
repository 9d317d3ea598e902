//! Opening and closing the backends of a job.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use crate::backend::{Backend, BackendKind, Context, Tuning};
use crate::job::Session;
use crate::model::{BackendInfo, Case, DeviceKind, Phase, Result};

pub struct Open {
    pub kind: BackendKind,
    pub info: BackendInfo,
    pub backend: Box<dyn Backend>,
}

impl Open {
    /// Why this backend cannot run the case.
    pub fn declines(&self, case: &Case) -> Option<String> {
        case.undefined()
            .or_else(|| (self.kind.declines)(case, self.info.device))
            .or_else(|| self.backend.declines(case))
    }
}

/// Opens the backends on all ranks, records them, runs `body`, and closes them.
pub fn with_backends<T>(
    session: &Session,
    wanted: &[(BackendKind, DeviceKind)],
    tuning: &Tuning,
    timeout: Duration,
    body: impl FnOnce(&mut [Open]) -> Result<T>,
) -> Result<T> {
    // After an error a library may still be writing to its buffers, so they are never freed.
    let mut backends = ManuallyDrop::new(Vec::new());
    for &(kind, device) in wanted {
        session.progress.enter(Phase::Connect, Some(kind.to_string()));
        let context = Context {
            place: session.place,
            control: session.control.clone(),
            progress: session.progress.clone(),
            device,
            timeout,
            crowded: session.crowded,
            tuning: tuning.clone(),
        };
        let started = Instant::now();
        let backend = (kind.open)(&context)?;
        let (info, elapsed) = (backend.info(), started.elapsed());
        backends.push(Open { kind, info: info.clone(), backend });
        session.record(|report| {
            report.startup_ms.insert(kind.to_string(), elapsed.as_secs_f64() * 1e3);
            report.backends.push(info);
        })?;
    }
    session.progress.enter(Phase::Prepare, None);
    let outcome = body(&mut backends)?;

    session.progress.enter(Phase::Shutdown, None);
    // No rank may close a connection that another still needs.
    session.control.all_gather(())?;
    while let Some(open) = backends.pop() {
        session.progress.enter(Phase::Shutdown, Some(open.kind.to_string()));
        open.backend.close()?;
    }
    Ok(outcome)
}
