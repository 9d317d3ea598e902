//! From the flags and the config of `run` to what it measures.

use serde::Serialize;

use super::cases::Selection;
use super::limits::Limit;
use super::{ConfigFile, Settings, Spec, idle, param};
use crate::experiment::sweep::Point;
use crate::measure::{Chosen, Compute, Interleaving, Likeness, Method, Validation};
use crate::model::{Buffers, Case, DeviceKind, Error, Kernel, MatmulType, Mode, Result, Timing};

/// What `run` adds to the spec.
#[derive(Serialize)]
pub struct Sweep {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    pub method: Method,
    #[serde(flatten)]
    pub interleaving: Interleaving,
    pub limits: Vec<Limit>,
}

impl Sweep {
    /// Takes the flags over the config over the defaults, and checks them as far as is possible
    /// before the job forms. Also returns the merged settings, for those that say where output goes.
    pub fn resolve(flags: &Settings, file: &ConfigFile) -> Result<(Spec<Self>, Settings)> {
        let [flags, configured] = &[flags, &file.settings].map(|each| each.clone().with_our_sizes());
        let mut settings = flags.clone().over(configured.clone());
        let launch = &mut settings.launch;
        launch.ranks = launch.ranks.or(file.ranks.filter(|_| launch.ranks_per_task.is_none()));
        let translated = param::translate(&mut settings)?;
        let sweep = &settings.sweep;
        let (mode, timing) = sweep.mode_and_timing();
        let Spec { mut setup, experiment: mut method, mut notes } =
            settings.method.spec(&settings.job, &settings.launch, settings.param.timing(timing))?;
        let selection = Selection::new(
            &settings,
            &file.sizes,
            setup.device.iter().any(|&device| device != DeviceKind::Cpu),
        )?;
        if sweep.like.is_some() {
            let given = &settings.method;
            let chosen = [
                (Chosen::Iters, !given.has_length()),
                (Chosen::Warmup, given.warmup.is_none()),
                (Chosen::Timing, sweep.timing.is_none() && sweep.blocking.is_none() && !method.samples),
            ];
            let chosen_by_like =
                chosen.into_iter().filter_map(|(setting, is_unset)| is_unset.then_some(setting)).collect();
            method.like = Likeness { like: sweep.like, chosen_by_like };
        }
        setup.tuning.host_offset = sweep.like.map_or(0, crate::model::Like::buffer_offset);
        // Another library may call the same NCCL, and is timed by the host.
        setup.tuning.hides_launches = method.timing == Timing::Isolated
            && sweep.like.is_none()
            && setup.backend.iter().all(|backend| backend.name.ends_with("nccl"));
        if sweep.blocking == Some(false) && mode == Mode::Overlap && sweep.mode != Some(mode) {
            notes.push("--z 0 runs the collective during the matmuls, so this is --mode overlap".to_owned());
        }
        notes.extend(settings.param.count_calls(&mut method, timing));
        notes.extend(translated);
        notes.extend(idle::warnings(flags, configured, &settings)?);

        let matmul = sweep.matmul()?;
        if let Some(backend) = setup.on_cpu().filter(|_| matmul.dtype != MatmulType::Float32) {
            let dtype = matmul.dtype;
            return Err(Error::usage(format!(
                "--mm-dtype {dtype} needs a GPU, and {backend} runs on the CPU"
            )));
        }
        let compute = Compute { kernel: Kernel::Matmul(matmul), count: sweep.num_compute() };
        let interleaving = Interleaving { mode, compute: (mode != Mode::Comms).then_some(compute) };
        let mut limits = file.limits.clone();
        let backends = flags.job.backend.is_some().then_some(&setup.backend[..]);
        let collectives =
            (flags.sweep.collective.is_some() || flags.sweep.pt2pt.is_some()).then(|| sweep.collectives());
        let sizes = (flags.sweep.size.is_some() || flags.sweep.is_range()).then(|| selection.sizes());
        limits.iter_mut().for_each(|limit| limit.narrow(backends, collectives.as_deref(), sizes.as_deref()));
        let experiment = Self { selection, method, interleaving, limits };
        Ok((Spec { setup, experiment, notes }, settings))
    }

    /// Whether there can be more than one point, whatever the world size.
    pub fn has_several_points(&self) -> bool {
        self.interleaving.mode != Mode::Compute && self.selection.is_several()
    }

    pub fn points(&self, world_size: usize) -> Result<Vec<Point>> {
        if self.interleaving.mode == Mode::Compute {
            return Ok(vec![Point::new(None, self.interleaving)]);
        }
        let point = |(mut case, size): (Case, _)| {
            case.spread = case.window > 1 && self.method.buffers == Buffers::Fresh;
            let point = Point::new(Some((case, size)), self.interleaving);
            if self.method.validate == Validation::Off { point } else { point.with_every_message_checked() }
        };
        Ok(self.selection.cases(world_size)?.into_iter().map(point).collect())
    }
}
