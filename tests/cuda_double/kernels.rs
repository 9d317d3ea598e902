//! Modules, and what the product's two kernels do.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use super::driver::export;
use super::gpu::{Gpu, Work};
use super::{Outcome, on_gpu, require, variable_is};

const SPIN: usize = 1;
const COMPARE: usize = 2;

fn mapped(gpu: &Gpu, address: u64) -> Outcome<&'static [AtomicU64]> {
    Ok(gpu.memory.mapped.get(&(address as usize)).ok_or("a kernel was given a host pointer")?)
}

fn spin(gpu: &mut Gpu, [words, ticket, nanoseconds]: [u64; 3], stream: usize) -> Outcome {
    let words = mapped(gpu, words)?;
    if ticket == u64::MAX {
        return gpu.enqueue(stream, Work::Idle { nanoseconds });
    }
    // A launch that waits for its kernel keeps the host from opening the gate.
    if variable_is("CUDA_LAUNCH_BLOCKING", "1") {
        words.get(1).map(|expired| expired.fetch_add(1, Ordering::SeqCst));
        return gpu.enqueue(stream, Work::Idle { nanoseconds });
    }
    gpu.last_gate = Some((&words[0], ticket));
    gpu.enqueue(stream, Work::Gate { opened: &words[0], ticket })
}

export! {
    fn cuModuleLoadData(module: &mut usize, ptx: usize) {
        *module = ptx;
        0
    }
    fn cuModuleUnload(_module: usize) { 0 }
    fn cuModuleGetFunction(kernel: &mut usize, module: usize, name: usize) {
        // SAFETY: the module is its PTX, which the caller keeps, and both are C strings.
        let [ptx, name] = [module, name].map(|text| unsafe { CStr::from_ptr(text as _) }.to_string_lossy());
        *kernel = if name == "compare" { COMPARE } else { SPIN };
        on_gpu(|_| require(ptx.contains(&format!(".entry {name}(")), "an unknown kernel"))
    }
    fn cuLaunchKernel(
        kernel: usize, x: u32, y: u32, z: u32, threads_x: u32, threads_y: u32, threads_z: u32,
        _shared: u32, stream: usize, parameters: usize, _extra: usize
    ) {
        // SAFETY: the caller offers a pointer for each of its kernel's 64-bit parameters.
        let parameter = |index| unsafe { **(parameters as *const *const u64).add(index) };
        on_gpu(|gpu| {
            require([y, z, threads_y, threads_z] == [1; 4], "a grid of several dimensions")?;
            require(x > 0 && (1..=1024).contains(&threads_x), "an impossible grid")?;
            if kernel == SPIN {
                require(x * threads_x == 1, "more than one thread spins")?;
                return spin(gpu, [0, 1, 2].map(parameter), stream);
            }
            let [first, second, bytes] = [0, 1, 2].map(|index| parameter(index) as usize);
            let differs = &mapped(gpu, parameter(3))?[0];
            gpu.enqueue(stream, Work::Compare { first, second, bytes, differs })
        })
    }
}
