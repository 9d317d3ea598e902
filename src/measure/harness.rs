//! What the host timing loop itself costs, measured with an operation that does nothing.

use std::sync::Arc;

use crate::backend::blocking::{Blocking, Library, Operation};
use crate::backend::device::Memory;
use crate::backend::device::host::Host;
use crate::model::{
    BackendInfo, Case, ClockKind, Collective, DeviceKind, Lane, Layout, Pages, Program, Result, Step, median,
};
use crate::sys::buffer::HostBuffer;

const PASSES: usize = 1001;

/// The median time from one isolated iteration's start to the next one's, in microseconds. About
/// half of it, one clock reading, falls inside a measured latency.
pub fn harness_cost_us() -> Result<f64> {
    let mut backend =
        Blocking::boxed(Idle, Arc::new(Host { pages: Pages::Huge, offset: 0 }), &Arc::default());
    let operation = backend.prepare(&Case::new(Collective::Barrier, 1, 0), &[0])?.operation;
    let mut program = Program::default();
    program.push(Lane::Main, Step::Align);
    program.mark(Lane::Main);
    program.push(Lane::Main, Step::Call { operation });
    program.mark(Lane::Main);
    let starts: Vec<u64> = backend.execute(&program, PASSES)?.into_iter().step_by(2).collect();
    // Over ten passes at a time, because the clock may tick more coarsely than one pass takes.
    let tens = starts.windows(11).map(|window| (window[10] - window[0]) as f64);
    Ok(median(tens).expect("there are more than ten passes") / 1e4)
}

struct Idle;

impl Library for Idle {
    type Operation = HostBuffer;

    fn info(&self) -> BackendInfo {
        BackendInfo {
            name: "idle".to_owned(),
            implementation: "an empty operation".to_owned(),
            library: Default::default(),
            device: DeviceKind::Cpu,
            clock: ClockKind::Host,
            details: Default::default(),
            gpus: Vec::new(),
            path: Default::default(),
        }
    }

    fn prepare(&mut self, _: &Case) -> Result<HostBuffer> {
        HostBuffer::new(0)
    }

    fn call(&mut self, _: &mut HostBuffer) -> Result<()> {
        std::hint::black_box(Ok(()))
    }

    fn barrier(&mut self) -> Result<()> {
        std::hint::black_box(Ok(()))
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}

impl Operation for HostBuffer {
    fn memory(&mut self) -> &mut dyn Memory {
        self
    }

    fn layout(&self) -> Layout {
        Layout { input: 0..0, output: 0..0 }
    }
}
