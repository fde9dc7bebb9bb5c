//! Hands GPUs to local jobs, and watches for other processes on them.
//!
//! Each GPU has a lock file that every run on the machine uses, whatever its user or repository.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::rc::Rc;

use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::{Env, LOCAL, Step};
use ixbuild_core::manifest::{ManifestEntry, Section};
use ixbuild_core::text::{count, slug, some_of};
use ixbuild_observe::gpus::{self, Gpu, Pool};
use ixbuild_plan::Item;
use ixbuild_store::GpuUse;
use ixbuild_sweep::snapshot::Snapshot;

use crate::pipeline::Work;
use crate::queue::ExecutorKind;

/// Not `TMPDIR`, which differs between users.
const LOCKS: &str = "/tmp";

/// How many GPUs a job must be given. Slurm and a fleet's launchers hand out their own, and a job that sets the variable
/// itself has chosen.
pub fn needed(head: &Snapshot, item: &Item, executor_kind: ExecutorKind) -> usize {
    let chooses = || {
        let env = head.env(&item.job, &item.resolved.setup.task);
        gpus::VARIABLES.iter().any(|name| env.contains_key(*name))
    };
    let is_local = executor_kind == ExecutorKind::Local && item.job.runner() == LOCAL;
    if is_local && item.gpus() > 0 && !chooses() { item.gpus() as usize } else { 0 }
}

/// The observed input that holds the model and driver of a step's GPUs. A measurement that needed some and got no known ones
/// says so, or it would pass for a result of whatever GPUs a machine has.
pub fn hardware(lease: Option<&Lease>, head: &Snapshot, item: &Item, work: &Work) -> Option<ManifestEntry> {
    let is_needed = work.job.step == Step::Measure && needed(head, item, work.executor_kind) > 0;
    let known = lease.and_then(|lease| lease.hardware.as_deref());
    let value = known.or(is_needed.then_some(gpus::UNKNOWN))?;
    Some(ManifestEntry::new(Section::Gpu, gpus::HARDWARE, value))
}

/// The machine is asked for its GPUs only when a job needs one.
pub struct LazyDevices {
    variables: Env,
    found: OnceCell<Option<Devices>>,
}

impl LazyDevices {
    pub fn new(caller: &Env) -> Self {
        Self { variables: gpus::variables(|name| caller.get(name).cloned()), found: OnceCell::new() }
    }

    /// `None` if none is `needed`, or if no GPU is known. The job then runs with none of its own.
    pub fn get(&self, needed: usize) -> Option<&Devices> {
        let find = || Pool::find(&self.variables).map(|pool| Devices { pool, held: Rc::default() });
        (needed > 0).then(|| self.found.get_or_init(find))?.as_ref()
    }
}

pub struct Devices {
    pool: Pool,
    /// The ids of the GPUs that this run's jobs hold.
    held: Rc<RefCell<HashSet<String>>>,
}

/// Some GPUs, which are given back when this is dropped.
pub struct Lease {
    gpus: Vec<(Gpu, File)>,
    variable: &'static str,
    hardware: Option<String>,
    held: Rc<RefCell<HashSet<String>>>,
}

/// Whose process computes on a GPU.
#[derive(PartialEq)]
enum Owner {
    Job,
    Other,
    /// It runs in a container or through NVIDIA's Multi-Process Service, and so may be the job's.
    Unknown,
}

const MPS_SERVER: &str = "nvidia-cuda-mps";
/// What container runtimes put in the names of their control groups.
const CONTAINER_GROUPS: [&str; 4] = ["docker", "containerd", "libpod", "kubepods"];

struct Process {
    name: String,
    parent: u32,
    /// How many PID namespaces it is in.
    namespaces: usize,
    /// The control group that holds it, if that is a container's.
    container: Option<String>,
}

fn process(id: u32) -> Option<Process> {
    let status = String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status")).ok()?).into_owned();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let is_container = |groups: &String| CONTAINER_GROUPS.iter().any(|name| groups.contains(name));
    Some(Process {
        name: field("Name:")?.to_owned(),
        parent: field("PPid:")?.parse().ok()?,
        namespaces: field("NSpid:").map_or(1, |ids| ids.split_whitespace().count()),
        container: fs::read_to_string(format!("/proc/{id}/cgroup")).ok().filter(is_container),
    })
}

fn describe(id: u32) -> String {
    process(id).map_or(format!("process {id}"), |process| format!("process {id} ({})", process.name))
}

/// `supervisors` are the processes that all of the job's own descend from.
fn owner(id: u32, supervisors: &[u32]) -> Owner {
    let mut ancestors = std::iter::successors(Some(id), |&id| process(id).map(|process| process.parent));
    if ancestors.any(|ancestor| supervisors.contains(&ancestor)) {
        return Owner::Job;
    }
    match process(id).zip(process(std::process::id())) {
        Some((other, ixbuild))
            if (other.namespaces, &other.container) == (ixbuild.namespaces, &ixbuild.container)
                && other.name != MPS_SERVER =>
        {
            Owner::Other
        }
        _ => Owner::Unknown,
    }
}

/// `None` if another run holds the lock. The file is never written, and a link in its place is not followed.
pub fn lock(name: &str) -> io::Result<Option<File>> {
    let path = Path::new(LOCKS).join(format!("ixbuild-{}.lock", slug(name)));
    if let Ok(file) = File::create_new(&path) {
        file.set_permissions(fs::Permissions::from_mode(0o444))?;
    }
    let file =
        File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path)?;
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(file))?),
    }
}

impl Devices {
    /// Says why a job could never get this many GPUs, if so.
    pub fn check_fit(&self, needed: usize) -> Result<(), String> {
        let Pool { variable, gpus, left_out } = &self.pool;
        if needed <= gpus.len() {
            return Ok(());
        }
        let names = if gpus.is_empty() {
            "it names none of this machine's".to_owned()
        } else {
            some_of(gpus.iter().map(|gpu| &gpu.name), 8)
        };
        let others = if left_out.is_empty() { "" } else { ", since the others are of another model" };
        Err(format!(
            "it needs {}, and this run may use {}{others} ({variable}: {names})",
            count(needed, "GPU"),
            gpus.len()
        ))
    }

    /// Takes `count` GPUs on which nothing computes. If there are too few, says who has the others, apart from this run.
    pub fn take(&self, count: usize) -> Result<Result<Lease, Vec<String>>> {
        let (mut gpus, mut obstacles) = (Vec::new(), Vec::new());
        for gpu in self.pool.gpus.iter().filter(|gpu| !self.held.borrow().contains(&gpu.id)) {
            let locking = || format!("cannot lock GPU {} in {LOCKS}", gpu.name);
            // The Multi-Process Service stays on a GPU when nothing uses it.
            let is_computing = |id: &u32| process(*id).is_none_or(|process| process.name != MPS_SERVER);
            match lock(&format!("gpu-{}", gpu.id))
                .context(locking)?
                .map(|file| (file, gpu.read().processes.into_iter().find(is_computing)))
            {
                None => obstacles.push(format!("GPU {}, which another run holds", gpu.name)),
                Some((_, Some(id))) => {
                    obstacles.push(format!("GPU {}, on which {} computes", gpu.name, describe(id)))
                }
                Some((file, None)) => gpus.push((gpu.clone(), file)),
            }
            if gpus.len() == count {
                break;
            }
        }
        if gpus.len() < count {
            return Ok(Err(obstacles));
        }
        self.held.borrow_mut().extend(gpus.iter().map(|(gpu, _)| gpu.id.clone()));
        Ok(Ok(Lease {
            gpus,
            variable: self.pool.variable,
            hardware: self.pool.hardware(),
            held: self.held.clone(),
        }))
    }
}

impl Lease {
    /// See [`Launch::exclusive`](crate::executor::Launch::exclusive).
    pub fn exclusive(&self) -> impl Iterator<Item = String> {
        self.gpus.iter().map(|(gpu, _)| format!("job-on-gpu-{}", gpu.id))
    }

    pub fn variables(&self) -> Env {
        let names = Vec::from_iter(self.gpus.iter().map(|(gpu, _)| &*gpu.name)).join(",");
        // By default CUDA numbers the fastest GPU first, and might mean another by a number than NVML does.
        let order = self.hardware.as_ref().map(|_| ("CUDA_DEVICE_ORDER".to_owned(), "PCI_BUS_ID".to_owned()));
        [(self.variable.to_owned(), names)].into_iter().chain(order).collect()
    }

    /// Adds what the GPUs do now to `uses`. If a process that is surely not the job's computes on one, names it.
    pub fn watch(&self, supervisors: &[u32], uses: &mut Vec<GpuUse>) -> Option<String> {
        if uses.is_empty() {
            let unused = |(gpu, _): &(Gpu, _)| GpuUse {
                id: gpu.id.clone(),
                hardware: self.hardware.clone(),
                ..GpuUse::default()
            };
            uses.extend(self.gpus.iter().map(unused));
        }
        let mut neighbour = None;
        for ((gpu, _), used) in self.gpus.iter().zip(uses) {
            let reading = gpu.read();
            used.power_limit_watts = reading.power_limit_watts;
            // An idle GPU lowers its clock.
            if let Some(now) = reading.clock_mhz.filter(|_| !reading.processes.is_empty()) {
                used.clock_mhz =
                    Some(used.clock_mhz.map_or([now; 2], |[least, most]| [least.min(now), most.max(now)]));
            }
            used.throttling.extend(reading.throttling.into_iter().map(str::to_owned));
            for id in reading.processes {
                match owner(id, supervisors) {
                    Owner::Job => {}
                    Owner::Other => {
                        neighbour = Some(format!("GPU {}, on which {} computes", gpu.name, describe(id)))
                    }
                    Owner::Unknown => _ = used.unknown_processes.insert(describe(id)),
                }
            }
        }
        neighbour
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for (gpu, file) in &self.gpus {
            // A child that is being started has a copy of the file, which would hold the lock for a moment longer.
            _ = file.unlock();
            self.held.borrow_mut().remove(&gpu.id);
        }
    }
}
