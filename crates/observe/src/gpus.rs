//! This machine's GPUs: which ones the caller may use, what they are, and what computes on them.
//!
//! NVIDIA's management library (NVML) is loaded when it is first needed. Without it, as for AMD's devices, the GPUs are
//! known by name alone.

use std::fs;
use std::sync::OnceLock;

use ixbuild_core::job::Env;
use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::Clock;

/// The variables that limit a program to some GPUs. Each picks among those that the later ones leave.
pub const VARIABLES: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
/// The name of the observed input that holds the model and driver of a job's GPUs.
pub const HARDWARE: &str = "its GPUs";
/// Its value where they could not be told.
pub const UNKNOWN: &str = "none known";

/// Those of the caller's variables that limit it to some GPUs.
pub fn variables(caller: impl Fn(&str) -> Option<String>) -> Env {
    VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), caller(name)?))).collect()
}

fn nvml() -> Option<&'static Nvml> {
    static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
    NVML.get_or_init(|| Nvml::init().ok()).as_ref()
}

/// A GPU, or one MIG instance of a GPU.
#[derive(Debug, Clone, Default)]
pub struct Gpu {
    /// What a job finds in its variable.
    pub name: String,
    /// The same for every name of this device: its UUID, if that is known.
    pub id: String,
    pub model: Option<String>,
    /// NVML's index of the GPU, and of the MIG instance within it.
    place: Option<(u32, Option<u32>)>,
}

/// What a GPU does at one moment.
#[derive(Default)]
pub struct Reading {
    /// The ids of the processes that compute on it.
    pub processes: Vec<u32>,
    pub clock_mhz: Option<u32>,
    pub power_limit_watts: Option<u32>,
    /// Why its clock is held down.
    pub throttling: Vec<&'static str>,
}

impl Gpu {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), id: name.to_owned(), ..Self::default() }
    }

    /// It is empty if NVML does not know the device.
    pub fn read(&self) -> Reading {
        const THROTTLING: [(ThrottleReasons, &str); 5] = [
            (ThrottleReasons::SW_POWER_CAP, "power cap"),
            (ThrottleReasons::SW_THERMAL_SLOWDOWN, "temperature"),
            (ThrottleReasons::HW_THERMAL_SLOWDOWN, "overheating"),
            (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power brake"),
            (ThrottleReasons::HW_SLOWDOWN, "hardware slowdown"),
        ];
        let read = || {
            let (index, instance) = self.place?;
            let gpu = nvml()?.device_by_index(index).ok()?;
            let instance = instance.map(|index| gpu.mig_device_by_index(index)).transpose().ok()?;
            let processes = instance.as_ref().unwrap_or(&gpu).running_compute_processes().unwrap_or_default();
            let reasons = gpu.current_throttle_reasons().unwrap_or(ThrottleReasons::NONE);
            Some(Reading {
                processes: processes.iter().map(|process| process.pid).collect(),
                clock_mhz: gpu.clock_info(Clock::SM).ok(),
                power_limit_watts: gpu.enforced_power_limit().ok().map(|milliwatts| milliwatts / 1000),
                throttling: THROTTLING
                    .into_iter()
                    .filter(|(flag, _)| reasons.contains(*flag))
                    .map(|(_, why)| why)
                    .collect(),
            })
        };
        read().unwrap_or_default()
    }
}

/// The GPUs that a run may hand to its jobs.
pub struct Pool {
    /// The variable that tells a job its GPUs.
    pub variable: &'static str,
    /// They are all of one model, so that no result depends on which happened to be free.
    pub gpus: Vec<Gpu>,
    /// Those of another model than the first.
    pub left_out: Vec<Gpu>,
}

impl Pool {
    /// The GPUs that the caller's variable names, or else all that the machine has. `None` if there is neither a variable nor
    /// a GPU.
    pub fn find(caller: &Env) -> Option<Self> {
        let (variable, all) = match VARIABLES.into_iter().find_map(|name| Some((name, caller.get(name)?))) {
            Some((variable, list)) => (variable, listed(list, nvidia().filter(|_| variable == VARIABLES[0]))),
            None => {
                let found = [(VARIABLES[0], nvidia().unwrap_or_default()), (VARIABLES[2], amd())];
                found.into_iter().find(|(_, gpus)| !gpus.is_empty())?
            }
        };
        let model = all.first().and_then(|first| first.model.clone());
        let (gpus, left_out) = all.into_iter().partition(|gpu| gpu.model == model);
        Some(Self { variable, gpus, left_out })
    }

    /// The model and driver, as in `NVIDIA H100 80GB HBM3, driver 550.54.15`.
    pub fn hardware(&self) -> Option<String> {
        let model = self.gpus.first()?.model.as_ref()?;
        Some(format!("{model}, driver {}", nvml()?.sys_driver_version().ok()?))
    }
}

/// The devices that a list names, by index, by UUID or by the start of one. As in CUDA, it ends at the first that is none.
fn listed(list: &str, known: Option<Vec<Gpu>>) -> Vec<Gpu> {
    let find = |name: &str| {
        let Some(known) = &known else {
            return (!name.is_empty() && !name.starts_with('-')).then(|| Gpu::named(name));
        };
        let has_uuid = |gpu: &&Gpu| name.len() > "GPU-".len() && gpu.id.starts_with(name);
        let has_index = |gpu: &&Gpu| gpu.place.is_some_and(|(index, _)| name.parse() == Ok(index));
        let gpu = known.iter().find(|gpu| has_uuid(gpu) || has_index(gpu));
        // Drivers before 470 name a MIG instance by its GPU, as in `MIG-GPU-UUID/1/0`.
        let by_name_alone = || name.starts_with("MIG-GPU-").then(|| Gpu::named(name));
        gpu.map(|gpu| Gpu { name: name.to_owned(), ..gpu.clone() }).or_else(by_name_alone)
    };
    let mut seen = std::collections::HashSet::new();
    list.split(',').map(str::trim).map_while(find).filter(|gpu| seen.insert(gpu.id.clone())).collect()
}

/// A GPU in MIG mode counts as its instances. A whole GPU is named by its index, since some programs take no UUID.
fn nvidia() -> Option<Vec<Gpu>> {
    let (nvml, mut all) = (nvml()?, Vec::new());
    for index in 0..nvml.device_count().ok()? {
        let Ok(gpu) = nvml.device_by_index(index) else { continue };
        let describe = |device: &nvml_wrapper::Device, instance: Option<u32>| {
            let id = device.uuid().ok()?;
            let name = if instance.is_some() { id.clone() } else { index.to_string() };
            Some(Gpu { name, id, model: device.name().ok(), place: Some((index, instance)) })
        };
        if gpu.mig_mode().is_ok_and(|mode| mode.current == 1) {
            let instances = 0..gpu.mig_device_count().unwrap_or_default();
            all.extend(
                instances.filter_map(|instance| {
                    describe(&gpu.mig_device_by_index(instance).ok()?, Some(instance))
                }),
            );
        } else {
            all.extend(describe(&gpu, None));
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

/// AMD's kernel driver lists processors and GPUs as nodes. A GPU is one with SIMD units.
fn amd() -> Vec<Gpu> {
    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes").into_iter().flatten().flatten();
    let is_gpu = |properties: &String| {
        properties.lines().any(|line| line.starts_with("simd_count ") && line != "simd_count 0")
    };
    let gpus =
        nodes.filter_map(|node| fs::read_to_string(node.path().join("properties")).ok()).filter(is_gpu);
    (0..gpus.count()).map(|index| Gpu::named(&index.to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_each_device_once_and_ends_at_the_first_that_is_none() {
        let gpu = |index, id: &str| Gpu { place: Some((index, None)), ..Gpu::named(id) };
        let ids = |list, known| Vec::from_iter(listed(list, known).into_iter().map(|gpu| gpu.id)).join(" ");
        let known = || Some(vec![gpu(0, "GPU-aa11"), gpu(1, "GPU-bb22")]);
        assert_eq!(ids("1, GPU-aa,GPU-bb22", known()), "GPU-bb22 GPU-aa11");
        assert_eq!(ids("0,7,1", known()), "GPU-aa11");
        assert_eq!(ids("MIG-x,3,-1,4", None), "MIG-x 3");
        assert_eq!(ids("", None), "");
    }
}
