//! One GPU's links, from NVIDIA's management library, which comes with the driver.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};

use crate::model::{Nvlinks, Pcie};
use crate::sys::vendor::{SharedLibrary, functions};

type Device = *mut c_void;

const SUCCESS: c_int = 0;
/// Asking about a link that a GPU lacks only gives an error.
const MOST_NVLINKS: c_uint = 36;
const REMOTE_IS_SWITCH: c_uint = 2;
/// A link's rate in MB/s. GPUs answer one or the other, by their generation.
const SPEED_FIELDS: [c_uint; 2] = [164, 90];
/// In the order of `nvmlNvLinkErrorCounter_t`.
const NVLINK_ERRORS: [&str; 4] =
    ["NVLink replays", "NVLink recoveries", "NVLink flow crc_errors", "NVLink data crc_errors"];
/// From NVLink 5 on, the errors are fields.
const NVLINK_ERROR_FIELDS: [(c_uint, &str); 8] = [
    (206, "NVLink malformed packets"),
    (207, "NVLink buffer overruns"),
    (208, "NVLink receive errors"),
    (211, "NVLink link integrity errors"),
    (212, "NVLink transmit discards"),
    (215, "NVLink recovery events"),
    (219, "NVLink effective errors"),
    (221, "NVLink symbol errors"),
];
const GT_PER_S_BY_GENERATION: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];

/// `nvmlFieldValue_t`.
#[repr(C)]
#[derive(Default)]
pub struct FieldValue {
    field: c_uint,
    link: c_uint,
    timestamp: i64,
    latency_us: i64,
    value_type: c_uint,
    status: c_int,
    value: u64,
}

functions!(Api {
    fn nvmlInit_v2() -> c_int;
    fn nvmlDeviceGetHandleByPciBusId_v2(*const c_char, *mut Device) -> c_int;
    fn nvmlDeviceGetCurrPcieLinkGeneration(Device, *mut c_uint) -> c_int;
    fn nvmlDeviceGetCurrPcieLinkWidth(Device, *mut c_uint) -> c_int;
    fn nvmlDeviceGetPcieReplayCounter(Device, *mut c_uint) -> c_int;
    fn nvmlDeviceGetNvLinkState(Device, c_uint, *mut c_uint) -> c_int;
    fn nvmlDeviceGetNvLinkRemoteDeviceType(Device, c_uint, *mut c_uint) -> c_int;
    fn nvmlDeviceGetNvLinkErrorCounter(Device, c_uint, c_uint, *mut u64) -> c_int;
    fn nvmlDeviceGetFieldValues(Device, c_int, *mut FieldValue) -> c_int;
});

pub struct Nvml {
    api: Api,
    device: Device,
}

/// Calls a function whose last parameter is the place for its answer.
macro_rules! ask {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {{
        let mut answer = 0;
        // SAFETY: the device is one that NVML gave, and the call writes one value of the declared type.
        let status = unsafe { ($nvml.api.$function)($nvml.device, $($argument,)* &mut answer) };
        (status == SUCCESS).then_some(answer)
    }};
}

impl Nvml {
    /// `None` if there is no such library, or it does not know the GPU.
    pub fn open(bus_id: &str) -> Option<Self> {
        let library = SharedLibrary::open("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL).ok()?;
        let api = Api::bind(|name| library.address(name)).ok()?;
        let (bus_id, mut device) = (CString::new(bus_id).ok()?, null_mut());
        // SAFETY: the library is never unloaded, it counts its initialisations, and the second call
        // reads a terminated string and writes one handle.
        let is_open = unsafe {
            (api.nvmlInit_v2)() == SUCCESS
                && (api.nvmlDeviceGetHandleByPciBusId_v2)(bus_id.as_ptr(), &mut device) == SUCCESS
        };
        is_open.then_some(Self { api, device })
    }

    /// This serves in a container that hides the PCI devices in sysfs.
    pub fn pcie(&self) -> Option<Pcie> {
        let generation = ask!(self, nvmlDeviceGetCurrPcieLinkGeneration())?;
        let gt_per_s = *GT_PER_S_BY_GENERATION.get(generation.checked_sub(1)? as usize)?;
        Some(Pcie {
            lanes: ask!(self, nvmlDeviceGetCurrPcieLinkWidth()).filter(|&lanes| lanes > 0)?,
            gt_per_s,
        })
    }

    fn active_links(&self) -> Vec<c_uint> {
        (0..MOST_NVLINKS).filter(|&link| ask!(self, nvmlDeviceGetNvLinkState(link)) == Some(1)).collect()
    }

    pub fn nvlinks(&self) -> Nvlinks {
        let links = self.active_links();
        let speed = |&link| {
            SPEED_FIELDS
                .into_iter()
                .find_map(|field| self.field(field, link).filter(|&mb_per_s| mb_per_s > 0))
        };
        let to_switch =
            |&link: &c_uint| ask!(self, nvmlDeviceGetNvLinkRemoteDeviceType(link)) == Some(REMOTE_IS_SWITCH);
        Nvlinks {
            active: links.len() as u32,
            gb_per_s: links.first().and_then(speed).map(|mb_per_s| mb_per_s as f64 / 1e3),
            to_switch: links.iter().any(to_switch),
        }
    }

    fn field(&self, field: c_uint, link: c_uint) -> Option<u64> {
        let mut answer = FieldValue { field, link, ..FieldValue::default() };
        // SAFETY: the device is one that NVML gave, and the call fills in exactly one structure.
        let status = unsafe { (self.api.nvmlDeviceGetFieldValues)(self.device, 1, &mut answer) };
        match (status, answer.status, answer.value_type) {
            (SUCCESS, SUCCESS, 1) => Some((answer.value as u32).into()),
            (SUCCESS, SUCCESS, 2 | 3) => Some(answer.value),
            _ => None,
        }
    }

    /// Each that could be read, summed over the links.
    pub fn nvlink_errors(&self) -> Vec<(&'static str, u64)> {
        let links = self.active_links();
        let sum = |read: &dyn Fn(c_uint) -> Option<u64>| {
            links.iter().filter_map(|&link| read(link)).reduce(u64::saturating_add)
        };
        let counters = (0..).zip(NVLINK_ERRORS).filter_map(|(counter, name)| {
            Some((name, sum(&|link| ask!(self, nvmlDeviceGetNvLinkErrorCounter(link, counter)))?))
        });
        let fields = NVLINK_ERROR_FIELDS
            .into_iter()
            .filter_map(|(field, name)| Some((name, sum(&|link| self.field(field, link))?)));
        counters.chain(fields).collect()
    }

    pub fn pcie_replays(&self) -> Option<u64> {
        ask!(self, nvmlDeviceGetPcieReplayCounter()).map(u64::from)
    }
}
