//! The servers of a run: one is started when a point needs it, and stopped when no point does.
//!
//! A server takes one point at a time, and never the same job twice. A job's samples thus come from different starts, and
//! the noise between starts shows in its spread.

use std::fs;
use std::rc::Rc;
use std::time::Instant;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::Step;
use ixbuild_core::manifest::Fingerprint;
use ixbuild_store::ServerUse;
use jiff::Timestamp;

use super::{Event, Scheduler};
use crate::Outcome;
use crate::attempt::Attempt;
use crate::devices::Lease;
use crate::executor::{End, LOG, Update};
use crate::follow::Follower;
use crate::journal::JobLock;
use crate::pipeline::Work;
use crate::prepare::Resources;
use crate::queue::ExecutorKind;
use crate::serve::{Ready, SERVER_LOG};

pub(super) struct Server {
    /// The executor knows it by this number, which no job of the queue has.
    pub id: usize,
    /// What its points have in common; see [`ixbuild_plan::Item::server`]. They have one build too.
    group: Digest,
    work: Rc<Work>,
    attempt: Attempt,
    job_lock: JobLock,
    pub lease: Option<Rc<Lease>>,
    follower: Follower,
    /// When it left the queue, and how long it then took to answer.
    started: Option<Instant>,
    startup_seconds: f64,
    pub ready: Option<Ready>,
    is_stopping: bool,
    ended: Option<End>,
    /// The point that it serves now, by its number in the queue.
    pub point: Option<usize>,
    /// The jobs that it has served, by their positions in the plan.
    served: Vec<usize>,
}

impl Server {
    pub fn can_serve(&self, point: &Work) -> bool {
        let is_up = self.ready.is_some() && !self.is_stopping && self.ended.is_none();
        is_up && self.point.is_none() && !self.served.contains(&point.item)
    }

    /// What the record of its next point says of it.
    pub fn next_use(&self) -> ServerUse {
        let (id, start) = (self.work.job.id.clone(), self.attempt.launch.token.clone());
        ServerUse { id, start, startup_seconds: self.startup_seconds, points_before: self.served.len() }
    }

    pub fn serve(&mut self, job: usize, point: &Work) {
        self.point = Some(job);
        self.served.push(point.item);
    }
}

impl Scheduler<'_, '_, '_> {
    fn group_of(&self, work: &Work) -> Option<Digest> {
        let server =
            self.preparer.plan.items[work.item].server().filter(|_| work.job.step == Step::Measure)?;
        // Two builds with one fingerprint differ if a refresh lies between them.
        Some(Digest::of(format!("{server} {:?}", work.given.as_ref().map(|build| build.name.measurement()))))
    }

    /// The position in `servers` of the one that a point is to use, if that has been started.
    pub(super) fn server_of(&self, work: &Work) -> Option<usize> {
        let group = self.group_of(work).filter(|_| !self.servers.is_empty())?;
        self.servers.iter().position(|server| server.group == group)
    }

    /// Starts the server that a point needs. Gives `false` if its folder is in use.
    pub(super) fn start_server(&mut self, point: &Work, lease: Option<Rc<Lease>>) -> Result<bool> {
        let Some((step, group)) = point.resolved.server.as_ref().zip(self.group_of(point)) else {
            return Ok(false);
        };
        let work = Rc::new(Work {
            job: step.job.clone(),
            resolved: step.resolved.clone(),
            held: Vec::new(),
            given: point.given.clone(),
            ..*point
        });
        let (store, id) = (self.preparer.store, usize::MAX - self.servers_started);
        // Two runs may each have such a server, so the lock is only this one's, for its journal.
        let unique = Digest::of(format!("{group} {id} {} {}", std::process::id(), Timestamp::now()));
        let Some(job_lock) = JobLock::take(store, Fingerprint(unique))? else { return Ok(false) };
        let writing = store.writing()?;
        let Some((attempt, launch)) =
            self.preparer.attempt(&work, 1, false, Resources { lease: lease.as_deref(), server: None })?
        else {
            return Ok(false);
        };
        self.submit(id, &work, (&attempt, launch), &job_lock, writing)?;
        self.servers_started += 1;
        self.servers.push(Server {
            id,
            group,
            work,
            attempt,
            job_lock,
            lease,
            follower: Follower::default(),
            started: None,
            startup_seconds: 0.0,
            ready: None,
            is_stopping: false,
            ended: None,
            point: None,
            served: Vec::new(),
        });
        Ok(true)
    }

    pub(super) fn update_server(&mut self, position: usize, update: Update) {
        let server = &mut self.servers[position];
        match update {
            Update::Running(machine) => {
                server.started = Some(Instant::now());
                (self.observe)(Event::Started { job: &server.work.job, machine: &machine });
            }
            Update::OutOfSight(why) => server.ended = Some(End::Refused(why)),
            Update::Ended(End::Passed) => {
                server.ended = Some(End::Failed("it exited, and must stay in the foreground".to_owned()))
            }
            Update::Ended(end) => server.ended = Some(end),
        }
        if let Some(point) = server.point.filter(|_| server.ended.is_some()) {
            // A point that is cancelled does not fetch the log itself.
            if let Some(active) = self.active_attempts.get(&point) {
                _ = fs::copy(
                    server.attempt.launch.folder.join(LOG),
                    active.attempt.launch.folder.join(SERVER_LOG),
                );
            }
            self.executors[server.work.executor_kind as usize].cancel(&[point]);
        }
    }

    /// Frees the server of a point that has ended, and gives how the point ended if the server's end is the cause.
    pub(super) fn release_server(&mut self, job: usize, is_usable: bool) -> Option<End> {
        let position = self.servers.iter().position(|server| server.point == Some(job))?;
        self.servers[position].point = None;
        match &self.servers[position].ended {
            Some(End::Failed(why) | End::Refused(why)) => {
                Some(End::Failed(format!("its server died: {why}")))
            }
            Some(end) => Some(end.clone()),
            None if !is_usable => {
                self.stop_server(position);
                None
            }
            None => None,
        }
    }

    fn stop_server(&mut self, position: usize) {
        let server = &mut self.servers[position];
        server.is_stopping = true;
        self.executors[server.work.executor_kind as usize].cancel(&[server.id]);
    }

    /// Whether a server has a point to wait for. The next point of a curve may be queued only once the last is processed.
    fn is_needed(&self, server: &Server) -> bool {
        self.queue.stopped().is_none()
            && self.queue.unfinished().map(|job| &self.work[job]).any(|work| {
                match server.served.contains(&work.item) {
                    true => work.job.step.follows_measurement(),
                    false => self.group_of(work) == Some(server.group),
                }
            })
    }

    /// Notices the servers that have come up, stops those that are not needed, and clears away those that have ended.
    /// Says whether that may let a job begin.
    pub(super) fn tend_servers(&mut self) -> bool {
        let mut has_changed = false;
        for position in (0..self.servers.len()).rev() {
            let server = &mut self.servers[position];
            if self.preparer.options.follow && server.ready.is_none() {
                let lines =
                    server.follower.read(&server.attempt.launch.folder.join(LOG), server.ended.is_some());
                if !lines.is_empty() {
                    (self.observe)(Event::Output(&lines));
                }
            }
            if server.ready.is_none()
                && let Some(ready) = Ready::of(&server.attempt.launch)
            {
                server.startup_seconds = server.started.map_or(0.0, |since| since.elapsed().as_secs_f64());
                (server.ready, has_changed) = (Some(ready), true);
                self.pipeline.startup_gpu_hours +=
                    self.preparer.plan.items[server.work.item].gpu_hours(server.startup_seconds);
                (self.observe)(Event::Serving { job: &server.work.job, seconds: server.startup_seconds });
            }
            let server = &self.servers[position];
            match (server.point, &server.ended) {
                (Some(_), _) => {}
                (None, Some(_)) => {
                    let server = self.servers.remove(position);
                    self.clear_server(server);
                    has_changed = true;
                }
                (None, None) if !server.is_stopping && !self.is_needed(server) => self.stop_server(position),
                (None, None) => {}
            }
        }
        has_changed
    }

    /// A server that ended by itself is stored as a failure. If it served nothing, its points fail with it.
    fn clear_server(&mut self, server: Server) {
        let Server { work, attempt, job_lock, group, served, is_stopping, ended, .. } = server;
        let end = ended.unwrap_or(End::Cancelled);
        self.too_many_gpus = usize::MAX;
        if is_stopping && end == End::Cancelled {
            attempt.discard();
            _ = job_lock.remove_journal();
            job_lock.remove();
            return self.preparer.plan.revisions.head.workspace.host.forget();
        }
        let stored = self.store(&work, &attempt, &job_lock, end.clone());
        job_lock.remove();
        let (why, tail) = match stored {
            Ok(finished) => (finished.record.failure.unwrap_or_default(), finished.tail),
            Err(error) => (error.to_string(), String::new()),
        };
        let is_its_point = |&job: &usize| served.is_empty() && self.group_of(&self.work[job]) == Some(group);
        for job in Vec::from_iter(self.queue.unfinished().filter(is_its_point)) {
            // A point that an earlier run started has its own server.
            if !self.active_attempts.contains_key(&job) {
                let why = format!("its server did not start: {why}");
                self.finish(
                    job,
                    &end,
                    Outcome::Failed {
                        step: Some(work.job.id.clone()),
                        why,
                        tail: tail.clone(),
                        wrote: Vec::new(),
                    },
                );
            }
        }
    }

    /// How many of an executor's servers take up room without a point: they start, wait or stop.
    pub(super) fn idle_servers(&self, kind: ExecutorKind) -> usize {
        self.servers
            .iter()
            .filter(|server| server.work.executor_kind == kind && server.point.is_none())
            .count()
    }
}
