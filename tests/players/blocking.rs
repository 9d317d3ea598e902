//! The player of blocking libraries, over a double that only records what it is asked to do.

use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use rustix::time::{ClockId, clock_gettime};

use super::{PASSES, Trace, made_by_rust};
use crate::backend::blocking::{Blocking, Library, Operation};
use crate::backend::device::{Device, Memory, Multiplier};
use crate::model::{
    BackendInfo, Case, Collective, DeviceKind, Kernel, Layout, Matmul, MatmulType, Progress, Result,
};

/// Stands for the library, the device, an operation and its memory alike.
#[derive(Clone)]
struct Double {
    trace: Arc<Mutex<Trace>>,
    main_thread: ThreadId,
    /// An operation's number or, in the library, that of the next one.
    operation: usize,
}

impl Double {
    fn record(&self, event: String) -> Result<()> {
        let now = clock_gettime(ClockId::Monotonic);
        let mut trace = self.trace.lock().unwrap();
        let is_main = std::thread::current().id() == self.main_thread;
        let lane = if is_main { &mut trace.main } else { &mut trace.side };
        lane.push((event, now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64));
        Ok(())
    }
}

impl Library for Double {
    type Operation = Self;

    fn info(&self) -> BackendInfo {
        unreachable!("a player does not describe its library")
    }

    fn prepare(&mut self, _: &Case) -> Result<Self> {
        let operation = self.clone();
        self.operation += 1;
        Ok(operation)
    }

    fn call(&mut self, operation: &mut Self) -> Result<()> {
        self.record(format!("call{}", operation.operation))
    }

    fn barrier(&mut self) -> Result<()> {
        self.record("align".to_owned())
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}

impl Operation for Double {
    fn memory(&mut self) -> &mut dyn Memory {
        self
    }

    fn layout(&self) -> Layout {
        Layout { input: 0..1, output: 0..1 }
    }
}

// SAFETY: it never gives an address.
#[allow(unsafe_code)]
unsafe impl Memory for Double {
    fn address(&mut self) -> *mut u8 {
        unreachable!("only a real library needs the address")
    }

    fn size(&self) -> usize {
        1
    }

    fn write(&mut self, _: usize, _: &[u8]) -> Result<()> {
        self.record(format!("refill{}", self.operation))
    }

    fn read(&mut self, _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!("a player reads no buffer")
    }
}

impl Device for Double {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu
    }

    fn allocate(&self, _: usize) -> Result<Box<dyn Memory>> {
        unreachable!("a player allocates no buffer")
    }

    fn multiplier(&self, _: &Matmul) -> Result<Box<dyn Multiplier>> {
        Ok(Box::new(self.clone()))
    }
}

impl Multiplier for Double {
    fn multiply(&mut self, count: usize, _: &Progress) -> Result<()> {
        // A slow side lane shows up a main lane that does not wait for it.
        std::thread::sleep(std::time::Duration::from_micros(500));
        (0..count).try_for_each(|_| self.record("matmul".to_owned()))
    }
}

#[test]
fn the_blocking_player_keeps_the_order() {
    for (name, program) in made_by_rust() {
        let double = Double { trace: Arc::default(), main_thread: std::thread::current().id(), operation: 0 };
        let mut backend = Blocking::boxed(double.clone(), Arc::new(double.clone()), &Arc::default());
        for _ in 0..2 {
            backend.prepare(&Case::new(Collective::AllReduce, 1, 1), &[0]).unwrap();
        }
        backend.prepare_kernel(&Kernel::Matmul(Matmul::square(1, MatmulType::Float32))).unwrap();
        let marks = backend.execute(&program, PASSES).unwrap();
        Trace { marks, ..std::mem::take(&mut *double.trace.lock().unwrap()) }.check("blocking", &name);
    }
}
