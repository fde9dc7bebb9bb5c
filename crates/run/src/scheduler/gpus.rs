//! Gets GPUs for the jobs that are about to start, and watches those of the jobs that run.

use std::rc::Rc;

use ixbuild_core::error::Result;

use super::{Event, Scheduler};
use crate::devices::{self, Lease};
use crate::pipeline::Work;
use crate::queue::ExecutorKind;

impl Scheduler<'_, '_, '_> {
    /// The GPUs that a step needs, which may be none. `None` if it has to wait for them.
    pub(super) fn take_gpus(&mut self, work: &Work) -> Result<Option<Option<Rc<Lease>>>> {
        let item = Some(&self.preparer.plan.items[work.item]).filter(|_| work.job.step.is_measured());
        let needed = item.map_or(0, |item| devices::needed(self.preparer.head(), item, work.executor_kind));
        let Some(devices) = self.devices.get(needed) else { return Ok(Some(None)) };
        if needed >= self.too_many_gpus {
            return Ok(None);
        }
        match devices.take(needed)? {
            Ok(lease) => Ok(Some(Some(Rc::new(lease)))),
            Err(mut obstacles) => {
                self.too_many_gpus = needed;
                obstacles.retain(|obstacle| self.obstacles.insert(obstacle.clone()));
                if !obstacles.is_empty() {
                    (self.observe)(Event::WaitingForGpus { job: &work.job, obstacles: &obstacles });
                }
                Ok(None)
            }
        }
    }

    /// Notes how a running job's GPUs fare, and says whether another process has disturbed it.
    pub(super) fn watch_gpus(&mut self, job: usize) -> bool {
        let Some(active) = self.active_attempts.get_mut(&job) else { return false };
        let Some(lease) = &active.lease else { return false };
        let server = self.servers.iter().find(|server| server.point == Some(job)).map(|server| server.id);
        let local = &self.executors[ExecutorKind::Local as usize];
        let supervisors = Vec::from_iter(server.into_iter().chain([job]).filter_map(|id| local.process(id)));
        let neighbour = lease.watch(&supervisors, &mut active.attempt.record.provenance.gpus);
        active.disturbance = active.disturbance.take().or(neighbour);
        active.disturbance.is_some()
    }
}
