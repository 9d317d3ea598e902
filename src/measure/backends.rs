//! Opening and closing the backends of a job.

use std::mem::ManuallyDrop;
use std::time::Instant;

use serde::Serialize;

use super::Time;
use super::meter::Meter;
use crate::backend::{Backend, BackendKind, Context, Loading, Switch, Tuning};
use crate::job::Session;
use crate::model::{BackendInfo, Case, CaseResult, DeviceKind, Lane, Phase, Program, Result, Step};

/// The backends of a launch and how they are opened. Every field is saved in the report's config.
#[derive(Clone, Debug, Serialize)]
pub struct BackendSetup {
    pub backend: Vec<BackendKind>,
    /// The device of each backend.
    pub device: Vec<DeviceKind>,
    #[serde(flatten)]
    pub tuning: Tuning,
    #[serde(flatten)]
    pub loading: Loading,
    pub timeout: Time,
}

pub struct OpenBackend {
    pub kind: BackendKind,
    pub info: BackendInfo,
    pub backend: Box<dyn Backend>,
    pub meter: Meter,
    /// What was last recorded of its path.
    pub(super) findings: Vec<crate::model::Finding>,
    tuning: Tuning,
    closing_allowance: Option<u64>,
}

impl OpenBackend {
    /// The nanoseconds that a closing barrier may take without any rank having been late. A rank can
    /// leave the opening barrier one barrier's time before another, so it is that of two. All ranks
    /// call this together.
    pub fn closing_allowance(&mut self) -> Result<u64> {
        const TRIES: usize = 20;
        if self.closing_allowance.is_none() {
            let mut program = Program::default();
            program.push(Lane::Main, Step::Align);
            program.mark(Lane::Main);
            program.push(Lane::Main, Step::Align);
            program.push(Lane::Main, Step::Align);
            program.mark(Lane::Main);
            let marks = self.backend.execute(&program, TRIES)?;
            // The shortest leaves out waits for a core, in which a transfer could hide.
            self.closing_allowance =
                marks.as_chunks().0.iter().map(|[start, end]| end.saturating_sub(*start)).min();
        }
        Ok(self.closing_allowance.unwrap_or(0))
    }

    /// Why this backend cannot run the case.
    pub fn declines(&self, case: &Case) -> Option<String> {
        case.undefined()
            .or_else(|| (self.kind.declines)(case, self.info.device))
            .or_else(|| self.backend.declines(case))
    }

    /// Says in a result whose code ran, and where. The pattern names every field, so that a new one does
    /// not compile until it has been given its place.
    pub fn stamp(&self, result: &mut CaseResult, communicates: bool) {
        #[rustfmt::skip]
        let Tuning {
            cuda_graph, pages,
            // These are read from the config, and `setup::SETUP_FLAGS` keeps their values apart.
            algorithm: _, shared_buffers: _, register: _, graph_calls: _, aggregate: _,
            unalign: _, premultiplied: _, hypercube: _,
            // These show in the result's buffers and clock, and in the backend's list of GPUs.
            rewrites_inputs: _, blocking: _, gpus: _,
            // These follow from the method.
            hides_launches: _, host_offset: _, marks_each_call: _, times_launches: _,
        } = self.tuning;

        result.backend.clone_from(&self.info.name);
        result.device = Some(self.info.device);
        result.implementation = Some(self.info.implementation.clone());
        result.clock = Some(self.info.clock);
        result.cuda_graph = cuda_graph && communicates && self.kind.switches.contains(&Switch::CudaGraph);
        // Matrices get the same pages as messages.
        let owns_buffers = self.kind.switches.contains(&Switch::Pages) && self.info.device == DeviceKind::Cpu;
        result.pages = owns_buffers.then_some(pages);
    }
}

impl BackendSetup {
    /// The first backend that runs on the CPU.
    pub fn on_cpu(&self) -> Option<BackendKind> {
        self.device.iter().position(|&device| device == DeviceKind::Cpu).map(|index| self.backend[index])
    }

    /// Opens the backends on all ranks, records them, runs `body`, and closes them.
    pub fn with_backends<T>(
        &self,
        session: &Session,
        body: impl FnOnce(&mut [OpenBackend]) -> Result<T>,
    ) -> Result<T> {
        // After an error a library may still be writing to its buffers, so they are never freed.
        let mut backends = ManuallyDrop::new(Vec::new());
        for (&kind, &device) in self.backend.iter().zip(&self.device) {
            session.progress.enter(Phase::Connect, Some(kind.to_string()));
            let context = Context {
                name: kind.name,
                loading: self.loading.clone(),
                place: session.place,
                control: session.control.clone(),
                progress: session.progress.clone(),
                device,
                timeout: self.timeout.0,
                crowded: session.crowded,
                tuning: self.tuning.clone(),
            };
            let (meter, started) = (Meter::new(session)?, Instant::now());
            let backend = (kind.open)(&context)?;
            let (info, elapsed) = (backend.info(), started.elapsed());
            backends.push(OpenBackend {
                kind,
                info: info.clone(),
                backend,
                meter,
                findings: Vec::new(),
                tuning: context.tuning,
                closing_allowance: None,
            });
            session.record(|report| {
                report.startup_ms.insert(kind.to_string(), elapsed.as_secs_f64() * 1e3);
                // A plugin has chosen its own device by now.
                if let Some(planned) =
                    report.config.get_mut("device").and_then(|all| all.get_mut(report.backends.len()))
                {
                    *planned = info.device.to_string().into();
                }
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
}
