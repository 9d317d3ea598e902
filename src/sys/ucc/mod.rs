//! UCC behind a safe interface.

mod arguments;
mod ffi;
mod legal;
mod library;
mod oob;

use std::ptr::{null, null_mut};

use arguments::Binder;
pub use arguments::divides_on_host;
use ffi::{CollArgs, ContextParams, LibParams, Pointer, Request, TeamParams};
pub use legal::has_call;
pub use library::Installation;
pub use oob::AllGather;
use oob::Bootstrap;

use crate::model::{Case, Collective, DeviceKind, Grouping, Place, Result};
use crate::sys::device::Device;
use crate::sys::polls::Poll;
use crate::sys::vendor::{BoundCase, Buffers, HostStep};

/// The newest version of the interface that `ffi` was checked against.
const API_MINOR: u32 = 8;

/// The persistent requests of one case, with the counts and displacements that they point to.
pub struct Requests {
    rounds: Vec<Vec<Request>>,
    last_step: Option<HostStep>,
    _arrays: Vec<Vec<u64>>,
    collective: Collective,
}

/// An initialised library with its context and teams. It stays on the thread that started it.
pub struct Ucc {
    installation: Installation,
    place: Place,
    all_gather: AllGather,
    yields: bool,
    library: Pointer,
    context: Pointer,
    /// These are in order of creation, which is the same on every rank.
    teams: Vec<(Grouping, Pointer)>,
    barrier: Request,
    idle_poll: Option<Poll>,
}

impl Ucc {
    /// All ranks call this together. With `yields`, a waiting rank gives up its CPU between polls.
    pub fn start(
        installation: Installation,
        place: Place,
        all_gather: AllGather,
        yields: bool,
    ) -> Result<Self> {
        let (ucc, check) = (installation.functions, |name, status| installation.check(name, status));
        let bootstrap = Bootstrap::new(&all_gather, Grouping::World, place.rank, place.world_size);
        let library_params = LibParams {
            mask: ffi::LIB_PARAM_FIELD_THREAD_MODE,
            thread_mode: ffi::THREAD_SINGLE,
            ..Default::default()
        };
        let context_params = ContextParams {
            mask: ffi::CONTEXT_PARAM_FIELD_OOB,
            oob: bootstrap.callbacks(),
            ..Default::default()
        };
        let [major, minor, _] = installation.version;
        let (mut config, mut library, mut context) = (null_mut(), null_mut(), null_mut());
        // SAFETY: each call gets the handles that the ones before it made, and each config is released
        // once, after its last use.
        unsafe {
            check("ucc_lib_config_read", (ucc.ucc_lib_config_read)(null(), null(), &mut config))?;
            let status =
                (ucc.ucc_init_version)(major, minor.min(API_MINOR), &library_params, config, &mut library);
            (ucc.ucc_lib_config_release)(config);
            check("ucc_init", status)?;
            check("ucc_context_config_read", (ucc.ucc_context_config_read)(library, null(), &mut config))?;
            let status = (ucc.ucc_context_create)(library, &context_params, config, &mut context);
            (ucc.ucc_context_config_release)(config);
            check("ucc_context_create", status).map_err(|error| bootstrap.explain(error))?;
        }
        let idle_poll = Poll::register(move || {
            // SAFETY: the poll runs on this thread, between calls, and is dropped before the context is
            // destroyed. A failure would show again in the next real call.
            unsafe { (ucc.ucc_context_progress)(context) };
        });
        let mut started = Self {
            installation,
            place,
            all_gather,
            yields,
            library,
            context,
            teams: Vec::new(),
            barrier: null_mut(),
            idle_poll: Some(idle_poll),
        };
        let world = started.team(Grouping::World, place.world_size)?;
        started.barrier = started.request(arguments::barrier(), world)?;
        Ok(started)
    }

    /// UCC 1.0 has no active sets, and would take a message for a broadcast to the whole team.
    pub fn has_active_sets(&self) -> bool {
        self.installation.version >= [1, 1, 0]
    }

    pub fn supports_cuda(&self) -> bool {
        self.installation.supports_cuda()
    }

    /// All ranks call this together.
    pub fn bind(&mut self, case: &Case, device: &dyn Device) -> Result<BoundCase<Requests>> {
        assert_eq!(case.grouping.size_for(self.place.rank, self.place.world_size), Ok(case.ranks));
        let team = self.team(case.grouping, case.ranks)?;
        let rank = case.grouping.rank_in_group(self.place.rank);
        let (mut buffers, mut arrays) = (Buffers::allocate(device, case.layout(rank))?, Vec::new());
        let memory_type = match device.kind() {
            DeviceKind::Cpu => ffi::MEMORY_TYPE_HOST,
            _ => ffi::MEMORY_TYPE_CUDA,
        };
        let rounds = Binder { case, rank, memory_type, buffers: &mut buffers, arrays: &mut arrays }.rounds();
        let requests =
            |round: Vec<CollArgs>| round.into_iter().map(|args| self.request(args, team)).collect();
        let rounds = rounds.into_iter().map(requests).collect::<Result<_>>()?;
        let copies = case.collective == Collective::Broadcast && !case.in_place() && rank == case.root;
        // SAFETY: the step runs after every request has finished, and `BoundCase` keeps the buffers with it.
        let last_step = unsafe {
            match (divides_on_host(case), copies) {
                (true, _) => Some(buffers.division(case)?),
                (_, true) => Some(buffers.copy()?),
                _ => None,
            }
        };
        let calls = Requests { rounds, last_step, _arrays: arrays, collective: case.collective };
        Ok(BoundCase { calls, buffers })
    }

    #[inline]
    pub fn run(&mut self, BoundCase { calls, .. }: &mut BoundCase<Requests>) -> Result<()> {
        calls.rounds.iter().try_for_each(|round| self.complete(calls.collective.name(), round))?;
        if let Some(step) = &mut calls.last_step {
            step();
        }
        Ok(())
    }

    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        self.complete("barrier", &[self.barrier])
    }

    pub fn release(&mut self, BoundCase { calls, .. }: BoundCase<Requests>) -> Result<()> {
        calls.rounds.iter().flatten().try_for_each(|&request| self.free(request))
    }

    /// All ranks call this together, after every call has been released.
    pub fn finalize(mut self) -> Result<()> {
        drop(self.idle_poll.take());
        self.barrier()?;
        self.free(self.barrier)?;
        let ucc = self.installation.functions;
        for &(_, team) in self.teams.iter().rev().filter(|(_, team)| !team.is_null()) {
            // SAFETY: the team has no requests left, and UCC asks for this call until it is done.
            self.poll("ucc_team_destroy", || unsafe { (ucc.ucc_team_destroy)(team) })?;
        }
        // SAFETY: the teams are gone, and no call can follow, as `self` is consumed.
        unsafe {
            self.installation.check("ucc_context_destroy", (ucc.ucc_context_destroy)(self.context))?;
            self.installation.check("ucc_finalize", (ucc.ucc_finalize)(self.library))
        }
    }

    fn team(&mut self, grouping: Grouping, ranks: usize) -> Result<Pointer> {
        if let Some(&(_, team)) = self.teams.iter().find(|team| team.0 == grouping) {
            return Ok(team);
        }
        // A rank that is in no group makes no request, and so needs no team.
        let is_member = grouping.contains(self.place.rank);
        let team = if is_member { self.create_team(grouping, ranks)? } else { null_mut() };
        if matches!(grouping, Grouping::Listed(_)) {
            oob::serve_until_done(&self.all_gather)?;
        }
        self.teams.push((grouping, team));
        Ok(team)
    }

    fn create_team(&mut self, grouping: Grouping, ranks: usize) -> Result<Pointer> {
        let bootstrap = Bootstrap::new(&self.all_gather, grouping, self.place.rank, ranks);
        let params = TeamParams {
            mask: ffi::TEAM_PARAM_FIELD_EP | ffi::TEAM_PARAM_FIELD_EP_RANGE | ffi::TEAM_PARAM_FIELD_OOB,
            ep: grouping.rank_in_group(self.place.rank) as u64,
            ep_range: ffi::COLLECTIVE_EP_RANGE_CONTIG,
            oob: bootstrap.callbacks(),
            ..Default::default()
        };
        let (ucc, mut team) = (self.installation.functions, null_mut());
        // SAFETY: the context is live, and the parameters outlive the creation.
        let status = unsafe { (ucc.ucc_team_create_post)(&mut self.context, 1, &params, &mut team) };
        self.installation
            .check("ucc_team_create_post", status)
            // SAFETY: the post succeeded, so the team exists.
            .and_then(|()| self.poll("ucc_team_create", || unsafe { (ucc.ucc_team_create_test)(team) }))
            .map_err(|error| bootstrap.explain(error))?;
        Ok(team)
    }

    fn request(&self, mut args: CollArgs, team: Pointer) -> Result<Request> {
        let mut request = null_mut();
        // SAFETY: the team is live, and `BoundCase` keeps what the arguments point to until it is released.
        let status =
            unsafe { (self.installation.functions.ucc_collective_init)(&mut args, &mut request, team) };
        self.installation.check("ucc_collective_init", status).map(|()| request)
    }

    fn free(&self, request: Request) -> Result<()> {
        // SAFETY: the request is not in progress, and its owner is being consumed.
        let status = unsafe { (self.installation.functions.ucc_collective_finalize)(request) };
        self.installation.check("ucc_collective_finalize", status)
    }

    /// Posts the requests and waits for all of them.
    #[inline]
    fn complete(&self, name: &str, requests: &[Request]) -> Result<()> {
        for &request in requests {
            // SAFETY: the request is persistent, and its last post has finished.
            let outcome = unsafe { (self.installation.functions.ucc_collective_post)(request) };
            self.installation.check(name, outcome)?;
        }
        // SAFETY: this is `ucc_collective_test`, which is inline in the header.
        requests.iter().try_for_each(|request| self.poll(name, || unsafe { request.read_volatile() }))
    }

    #[inline]
    fn poll(&self, name: &str, status: impl Fn() -> ffi::Status) -> Result<()> {
        let mut waited = false;
        loop {
            let status = status();
            if status <= ffi::OK {
                return self.installation.check(name, status);
            }
            if waited && self.yields {
                std::thread::yield_now();
            }
            // SAFETY: the context is live.
            let outcome = unsafe { (self.installation.functions.ucc_context_progress)(self.context) };
            self.installation.check(name, outcome)?;
            waited = true;
        }
    }
}
