//! Whether this host has a usable GPU, and which one a rank takes.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::model::{Error, GpuInfo, Place, Result};
use crate::sys::cuda::{Driver, Gpu, Startup};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// The GPUs that this process may use: 0 on a host with none, an error if one is present but unusable.
pub fn gpu_count() -> Result<usize> {
    Ok(match start()? {
        Startup::Ready(driver) => driver.gpu_count(),
        Startup::NoDriver | Startup::Stub(_) | Startup::NoDevice => 0,
    })
}

/// The driver, if it has a GPU for this process.
pub fn driver() -> Result<Driver> {
    let reason = match (start()?, std::env::var(VISIBLE_DEVICES)) {
        (Startup::Ready(driver), _) => return Ok(driver),
        (Startup::NoDriver, _) => "no driver (libcuda.so.1) is installed".to_owned(),
        (Startup::Stub(file), _) => only_a_stub(&file),
        (Startup::NoDevice, Ok(list)) => format!("{VISIBLE_DEVICES}={list:?} shows none"),
        (Startup::NoDevice, Err(_)) => "the driver sees none".to_owned(),
    };
    Err(Error::failure(format!(
        "no NVIDIA GPU: {reason}; run where `nvidia-smi` lists one, or use a CPU backend"
    )))
}

fn only_a_stub(file: &Path) -> String {
    format!(
        "{} is the CUDA toolkit's stub, and hides any driver until it is off LD_LIBRARY_PATH",
        file.display()
    )
}

fn start() -> Result<Startup> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::failure(format!(
            "the NVIDIA GPU is unusable: {cause}; check `nvidia-smi`, or name a CPU backend"
        ))
    };
    let startup = Driver::start().map_err(|error| unusable(&error))?;
    let hidden = std::env::var(VISIBLE_DEVICES).is_ok_and(|list| list.is_empty() || list.starts_with('-'));
    match startup {
        Startup::NoDriver if !hidden && has_device_node(Path::new("/dev")) => {
            Err(unusable(&"the driver's libcuda.so.1 cannot be loaded"))
        }
        Startup::Stub(file) if !hidden && has_device_node(Path::new("/dev")) => {
            Err(unusable(&only_a_stub(&file)))
        }
        Startup::NoDevice if !hidden && has_driverless_gpu(Path::new("/sys/bus/pci/devices")) => {
            Err(unusable(&"the kernel module has not taken it"))
        }
        // A scheduler hides GPUs from a job by denying it their device nodes.
        Startup::NoDevice if !hidden && fs::File::open("/dev/nvidia0").is_ok() => {
            Err(unusable(&format_args!("the driver cannot see it, or {VISIBLE_DEVICES} names another")))
        }
        _ => Ok(startup),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A container sees every card on the host's bus, but only the device nodes that it was given.
fn has_device_node(dev: &Path) -> bool {
    let number = |node: &Path| node.file_name()?.to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok();
    entries(dev).any(|node| number(&node).is_some())
}

fn has_driverless_gpu(pci_devices: &Path) -> bool {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CONTROLLER: &str = "0x03";
    entries(pci_devices).any(|card| {
        let is =
            |file, prefix| fs::read_to_string(card.join(file)).is_ok_and(|text| text.starts_with(prefix));
        is("vendor", NVIDIA) && is("class", DISPLAY_CONTROLLER) && !card.join("driver").exists()
    })
}

/// Chooses this rank's GPU from those given, or else from all that it sees. Where a scheduler shows
/// each rank one GPU, that is the one.
pub fn ordinal(driver: Driver, place: Place, among: Option<Range<usize>>) -> Result<usize> {
    let (seen, among) = (driver.gpu_count(), among.unwrap_or(0..driver.gpu_count()));
    if among.end > seen {
        let last = among.end - 1;
        return Err(Error::failure(format!("GPU {last} was asked for, but only {seen} are visible")));
    }
    Ok(among.start + place.local_rank % among.len())
}

/// Opens the GPU that [`ordinal`] chooses.
pub fn select(place: Place, among: Option<Range<usize>>) -> Result<Gpu> {
    let driver = driver()?;
    let ordinal = ordinal(driver, place, among)?;
    driver.open(ordinal).map_err(|error| error.context(format_args!("cannot open GPU {ordinal}")))
}

pub fn describe(gpu: Gpu) -> Result<GpuInfo> {
    Ok(GpuInfo { name: gpu.name()?, bus_id: Some(gpu.bus_id()?) })
}

/// The kernel module's version, as in `580.65.06`.
pub fn driver_release() -> Option<String> {
    let banner = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    let is_version =
        |word: &&str| word.contains('.') && word.starts_with(|first: char| first.is_ascii_digit());
    banner.split_whitespace().find(is_version).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_numbered_node_is_a_gpu() {
        let dev = tempfile::tempdir().unwrap();
        fs::write(dev.path().join("nvidiactl"), "").unwrap();
        assert!(!has_device_node(dev.path()));
        fs::write(dev.path().join("nvidia3"), "").unwrap();
        assert!(has_device_node(dev.path()));
    }

    #[test]
    fn a_card_is_driverless_until_a_module_takes_it() {
        let bus = tempfile::tempdir().unwrap();
        let card = bus.path().join("0000:17:00.0");
        fs::create_dir(&card).unwrap();
        fs::write(card.join("vendor"), "0x10de\n").unwrap();
        fs::write(card.join("class"), "0x068000\n").unwrap();
        assert!(!has_driverless_gpu(bus.path()), "a bridge is not a GPU");
        fs::write(card.join("class"), "0x030200\n").unwrap();
        assert!(has_driverless_gpu(bus.path()));
        fs::create_dir(card.join("driver")).unwrap();
        assert!(!has_driverless_gpu(bus.path()));
    }
}
