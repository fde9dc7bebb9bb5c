//! The hardware that `local` jobs are measured on.

use std::fs;
use std::sync::OnceLock;

use ixbuild_core::job::Step;
use ixbuild_core::manifest::{ManifestEntry, Section};

const CORES: &str = "local cores";

/// This machine's CPU model, usable cores and GPUs, as Linux reports them.
pub fn entries() -> [ManifestEntry; 3] {
    static ENTRIES: OnceLock<[ManifestEntry; 3]> = OnceLock::new();
    let facts = || [("local cpu", cpu()), (CORES, cores()), ("local gpus", gpus())];
    ENTRIES
        .get_or_init(|| facts().map(|(name, value)| ManifestEntry::new(Section::Hardware, name, value)))
        .clone()
}

/// Whether an entry for hardware counts for a step. A build gives the same outputs on any number of cores.
pub fn counts_for(step: Step, entry: &ManifestEntry) -> bool {
    step != Step::Build || *entry.name != *CORES
}

/// Whether a manifest's entry says that its job ran as `local` on other hardware.
pub fn contradicts(entry: &ManifestEntry) -> bool {
    let is_same_fact = |here: &&ManifestEntry| (here.section, &here.name) == (entry.section, &entry.name);
    entries().iter().filter(is_same_fact).any(|here| here.value != entry.value)
}

pub fn name() -> String {
    nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

fn cpu() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |wanted: &str| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.trim() == wanted).map(|(_, value)| value.trim())
    };
    // Arm names its cores by number, and virtual machines give several generations one name.
    let fields =
        ["model name", "cpu family", "model", "CPU implementer", "CPU part"].into_iter().filter_map(field);
    [std::env::consts::ARCH].into_iter().chain(fields).collect::<Vec<_>>().join(" ")
}

fn cores() -> String {
    std::thread::available_parallelism().map(|cores| cores.to_string()).unwrap_or_default()
}

/// The PCI ids of the display controllers and accelerators.
fn gpus() -> String {
    let id = |device: fs::DirEntry| {
        let read = |name| fs::read_to_string(device.path().join(name)).ok();
        read("class").filter(|class| class.starts_with("0x03") || class.starts_with("0x12"))?;
        Some(format!("{}:{}", read("vendor")?.trim(), read("device")?.trim()).replace("0x", ""))
    };
    let mut ids: Vec<_> =
        fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().filter_map(id).collect();
    ids.sort();
    ids.join(" ")
}
