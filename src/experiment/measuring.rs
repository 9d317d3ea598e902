//! What the measuring commands share: the job around a spec.

use serde::Serialize;

use super::output::Output;
use crate::backend::BackendKind;
use crate::backend::device::cuda::gpu_count;
use crate::experiment::spec::{JobSettings, Spec};
use crate::io::console;
use crate::job::launcher::LaunchFlags;
use crate::job::{Job, Needs, Outputs, Session};
use crate::model::{DeviceKind, Error, Result};

/// One launch with one thread per rank, which prints its report at the end.
pub fn job(
    command: &'static str,
    spec: &Spec<impl Serialize>,
    settings: &JobSettings,
    launch: &LaunchFlags,
) -> Job {
    let on_gpu = spec.setup.device.iter().any(|&device| device != DeviceKind::Cpu);
    // Cores are dealt out in order, which would put a rank far from its GPU.
    let needs = |needs: Needs| Needs { unpinned: needs.unpinned || on_gpu, ..needs };
    let output = Output::new(settings, false);
    Job {
        command,
        label: settings.label.clone(),
        launch: launch.clone(),
        // A GPU that cannot be used is reported when its backend opens.
        default_ranks: if spec.setup.device.contains(&DeviceKind::Cuda) {
            gpu_count().unwrap_or(0).max(1)
        } else {
            2
        },
        ranks_per_process: 1,
        backends: spec.setup.backend.iter().map(|backend| (backend.name, needs(backend.needs))).collect(),
        variables: BackendKind::all().flat_map(|backend| backend.variables).copied().collect(),
        threads_per_rank: 1,
        timeout: spec.setup.timeout.0,
        timeout_given: settings.timeout.is_some(),
        config: spec.config(),
        outputs: Outputs { json: settings.json.clone(), ..Outputs::default() },
        present: Box::new(move |report| output.present(report)),
    }
}

/// Checks the settings against the job that has formed, and announces the spec's notes.
pub fn begin<E>(session: &Session, spec: &Spec<E>, settings: &JobSettings) -> Result<()> {
    let world_size = session.place.world_size;
    if let Some(rank) = settings.inject_delay.map(|delay| delay.rank).filter(|&rank| rank >= world_size) {
        return Err(Error::usage(format!(
            "--inject-delay names rank {rank}, but there are {world_size} ranks"
        )));
    }
    if session.place.rank == 0 {
        spec.notes.iter().for_each(console::tell);
    }
    Ok(())
}
