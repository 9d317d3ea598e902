//! NVML's functions. Each GPU has a PCIe 5 x16 link, and 18 NVLinks of 25 GB/s to a switch.

use std::ffi::c_char;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::driver::export;

const NVLINKS: u32 = 18;
const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;

/// The replays of link 0, which rise by one with each reading.
static REPLAYS: AtomicU64 = AtomicU64::new(100);

fn answer<T>(target: &mut T, value: T, link: u32) -> i32 {
    *target = value;
    if link < NVLINKS { 0 } else { INVALID_ARGUMENT }
}

export! {
    fn nvmlInit_v2() { 0 }
    fn nvmlDeviceGetHandleByPciBusId_v2(_bus_id: *const c_char, device: &mut usize) { answer(device, 1, 0) }
    fn nvmlDeviceGetCurrPcieLinkGeneration(_device: usize, generation: &mut u32) { answer(generation, 5, 0) }
    fn nvmlDeviceGetCurrPcieLinkWidth(_device: usize, lanes: &mut u32) { answer(lanes, 16, 0) }
    fn nvmlDeviceGetPcieReplayCounter(_device: usize, count: &mut u32) { answer(count, 7, 0) }
    fn nvmlDeviceGetNvLinkState(_device: usize, link: u32, is_active: &mut u32) { answer(is_active, 1, link) }
    fn nvmlDeviceGetNvLinkRemoteDeviceType(_device: usize, link: u32, kind: &mut u32) { answer(kind, 2, link) }
    fn nvmlDeviceGetNvLinkErrorCounter(_device: usize, link: u32, counter: u32, count: &mut u64) {
        if super::setting("NVLINK_GENERATION", 4) != 4 {
            return NOT_SUPPORTED;
        }
        answer(count, if (link, counter) == (0, 0) { REPLAYS.fetch_add(1, Relaxed) } else { 0 }, link)
    }
    fn nvmlDeviceGetFieldValues(_device: usize, _count: i32, words: &mut [u32; 10]) {
        // The field comes first. The type, the status and the value follow two 64-bit times.
        let field = match words[0] {
            90 => [1, 0, 25_000],
            221 if super::setting("NVLINK_GENERATION", 4) == 5 => [1, 0, REPLAYS.fetch_add(1, Relaxed) as u32],
            _ => [0, NOT_SUPPORTED as u32, 9],
        };
        words[6..9].copy_from_slice(&field);
        0
    }
}
