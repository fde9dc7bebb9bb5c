//! Whether a job has a valid result and, if not, why. Running, planning and explaining all use this one answer.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::ledger::{Ledger, Waived};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::limits;
use crate::manifest::{Difference, Manifest};
use crate::snapshot::Resolved;
use crate::store::{Derived, Index, Loaded, Stored, Unreadable};

#[derive(Clone)]
pub struct Valid {
    pub stored: Stored,
    /// The changelog entries that carried it here, if it was measured at another fingerprint.
    pub waivers: Vec<usize>,
}

#[derive(Clone)]
pub enum Stale {
    NeverRun,
    /// Its last result had other inputs. A shared store is not asked how they differ.
    InputsChanged {
        last: Stored,
        differences: Vec<Difference>,
    },
    /// By the changelog entry with this index.
    Refreshed {
        entry: usize,
        last: Stored,
    },
    Expired {
        last: Stored,
    },
    /// Its last result is of an older fingerprint version, and has none by today's rules.
    NotDerived {
        last: Stored,
        why: String,
    },
    Damaged(String),
    Forced,
    /// Another point of its curve must run, and the settings keep curves whole.
    WithCurve,
}

/// How far a result is checked before it counts as valid.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Scrutiny {
    /// This machine's records and small outputs are read; a shared store is only listed.
    #[default]
    Quick,
    /// As `Quick`, for the shared store too.
    Sizes,
    /// This machine's outputs are read whole.
    Local,
    /// The shared store's are too.
    Everything,
}

pub struct Judge<'a> {
    pub ledger: Ledger<'a>,
    pub index: Index,
    pub max_age: Option<Duration>,
    pub scrutiny: Scrutiny,
    /// What each result that has been read turned out to be, by the tag in its name.
    checked: HashMap<(u64, bool), Option<String>>,
    manifests: RefCell<HashMap<(Digest, Digest), Manifest>>,
    obstacles: RefCell<HashMap<Derived, String>>,
}

impl<'a> Judge<'a> {
    pub fn new(ledger: Ledger<'a>, max_age: Option<Duration>, scrutiny: Scrutiny) -> Self {
        Self {
            index: ledger.results.clone(),
            ledger,
            max_age,
            scrutiny,
            checked: HashMap::new(),
            manifests: RefCell::default(),
            obstacles: RefCell::default(),
        }
    }

    fn damage(stored: &Stored, scrutiny: Scrutiny) -> Result<Option<String>> {
        let hashed_up_to = match scrutiny {
            Scrutiny::Quick | Scrutiny::Local if !stored.shelf.is_local => return Ok(None),
            Scrutiny::Quick | Scrutiny::Sizes => limits::SMALL_FILE_BYTES,
            Scrutiny::Local | Scrutiny::Everything => u64::MAX,
        };
        match stored.record().and_then(|record| stored.shelf.check_outputs(&record, hashed_up_to)) {
            Ok(()) => Ok(None),
            Err(Unreadable::Damaged(what)) => Ok(Some(what)),
            Err(Unreadable::Failed(error)) => Err(error),
        }
    }

    /// Checks the newest result of each of these jobs ahead of time, in parallel.
    pub fn prepare<'r>(&mut self, jobs: impl Iterator<Item = &'r Resolved>) -> Result<()> {
        use rayon::prelude::*;
        let newest: Vec<_> =
            jobs.filter_map(|job| self.index.with_fingerprint(job.fingerprint).next()).collect();
        let scrutiny = self.scrutiny;
        let check = |stored: &Stored| {
            // The shelf keeps them, and a fault shows again when they are asked for.
            _ = stored.observed();
            Ok(((stored.name.check, stored.shelf.is_local), Self::damage(stored, scrutiny)?))
        };
        self.checked = newest.into_par_iter().map(check).collect::<Result<_>>()?;
        Ok(())
    }

    /// Why a result does not count for a job, whatever its inputs.
    pub fn fault(&self, job: &Job, stored: &Stored) -> Result<Option<Stale>> {
        let age = Timestamp::now().as_millisecond().saturating_sub(stored.name.finished_ms);
        // A date far in the future is wrong, and says no more of a result's age than one far in the past.
        if self.max_age.is_some_and(|limit| u128::from(age.unsigned_abs()) > limit.as_millis()) {
            return Ok(Some(Stale::Expired { last: stored.clone() }));
        }
        match self.ledger.refresh_of(job, stored) {
            Ok(Some(entry)) => return Ok(Some(Stale::Refreshed { entry, last: stored.clone() })),
            Err(Unreadable::Damaged(what)) => return Ok(Some(Stale::Damaged(what))),
            Err(Unreadable::Failed(error)) => return Err(error),
            Ok(None) => {}
        }
        let known = self.checked.get(&(stored.name.check, stored.shelf.is_local)).cloned();
        let damage = known.map_or_else(|| Self::damage(stored, self.scrutiny), Ok)?;
        if damage.is_some() && self.scrutiny == Scrutiny::Everything {
            // Plans that only list the store would go on counting on it. A reader may lack the right to write.
            _ = stored.shelf.set_aside(&stored.name);
        }
        Ok(damage.map(Stale::Damaged))
    }

    /// How a result's observed inputs differ from today's, beyond what these waivers cover.
    fn unwaived(
        &self,
        job: &Job,
        resolved: &Resolved,
        stored: &Stored,
        waivers: &[Waived],
    ) -> Loaded<Vec<Difference>> {
        let Some(observed) = stored.observed()? else { return Ok(Vec::new()) };
        let is_waived = |difference: &&Difference| {
            let name = |own: &Difference| (own.entry.section, own.entry.name.clone());
            let mut value = &difference.now;
            waivers.iter().flat_map(|step| &step.edits).filter(|edit| name(edit) == name(difference)).any(
                |edit| {
                    if edit.now == *value {
                        value = &edit.was;
                    }
                    *value == difference.was
                },
            )
        };
        let differences = self.ledger.head.changed_since(job, resolved, &observed);
        Ok(differences.iter().filter(|difference| !is_waived(difference)).cloned().collect())
    }

    /// Why a result that has the right fingerprint is not valid, if it is not.
    pub fn objection(
        &self,
        job: &Job,
        resolved: &Resolved,
        stored: &Stored,
        waivers: &[Waived],
    ) -> Result<Option<Stale>> {
        match self.unwaived(job, resolved, stored, waivers) {
            Ok(differences) if differences.is_empty() => self.fault(job, stored),
            Ok(differences) => Ok(Some(Stale::InputsChanged { last: stored.clone(), differences })),
            Err(Unreadable::Damaged(what)) => Ok(Some(Stale::Damaged(what))),
            Err(Unreadable::Failed(error)) => Err(error),
        }
    }

    /// All that differs between a job's inputs and a result's.
    pub fn differences(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Loaded<Vec<Difference>> {
        let mut differences = resolved.manifest.since(&self.manifest(stored)?);
        let hashed: HashSet<_> = differences.iter().map(Difference::cause).collect();
        let observed = self.unwaived(job, resolved, stored, &[])?;
        differences.extend(observed.into_iter().filter(|difference| !hashed.contains(&difference.cause())));
        Ok(differences)
    }

    /// The newest valid result: one with the job's own fingerprint, or else one that waivers carry to it.
    pub fn verdict(&self, job: &Job, resolved: &Resolved) -> Result<Result<Valid, Stale>> {
        let (mut first_fault, mut reads_more) = (None, false);
        let mut look = |fingerprint, waivers: &[Waived]| -> Result<Option<Valid>> {
            for stored in self.index.with_fingerprint(fingerprint) {
                // It read as much as a later one was seen to, though nothing recorded that.
                if reads_more && !stored.name.is_observed {
                    continue;
                }
                let Some(fault) = self.objection(job, resolved, stored, waivers)? else {
                    return Ok(Some(Valid {
                        stored: stored.clone(),
                        waivers: waivers.iter().map(|step| step.entry).collect(),
                    }));
                };
                reads_more |= matches!(fault, Stale::InputsChanged { .. });
                first_fault.get_or_insert(fault);
            }
            Ok(None)
        };
        if let Some(valid) = look(resolved.fingerprint, &[])? {
            return Ok(Ok(valid));
        }
        let waivers = self.ledger.waived_from(job, resolved.fingerprint)?;
        for (last, step) in waivers.iter().enumerate() {
            if let Some(valid) = look(step.before, &waivers[..=last])? {
                return Ok(Ok(valid));
            }
        }
        Ok(Err(match (first_fault, self.index.of_job(&job.id).next()) {
            (Some(fault), _) => fault,
            (None, None) => Stale::NeverRun,
            (None, Some(last)) if last.fingerprint().is_none() => {
                Stale::NotDerived { last: last.clone(), why: self.obstacle(last) }
            }
            (None, Some(last)) => {
                let differences = last.shelf.is_local.then(|| self.differences(job, resolved, last).ok());
                Stale::InputsChanged {
                    last: last.clone(),
                    differences: differences.flatten().unwrap_or_default(),
                }
            }
        }))
    }

    /// Why a job has no valid result, with the changed inputs even where its last one is in a shared store.
    pub fn explain(&self, job: &Job, resolved: &Resolved, stale: &Stale) -> Result<String> {
        let Stale::InputsChanged { last, .. } = stale else { return Ok(self.describe(stale).join(", ")) };
        let differences = match self.differences(job, resolved, last) {
            Ok(differences) => differences,
            Err(Unreadable::Damaged(_)) => Vec::new(),
            Err(Unreadable::Failed(error)) => return Err(error),
        };
        Ok(crate::text::some_of(self.describe(&Stale::InputsChanged { last: last.clone(), differences }), 3))
    }

    pub fn describe(&self, stale: &Stale) -> Vec<String> {
        vec![match stale {
            Stale::Refreshed { entry, .. } => {
                format!("refreshed by {}", self.ledger.changelog.entries[*entry].label())
            }
            Stale::Expired { .. } => "its result is older than `max-age`".to_owned(),
            Stale::NotDerived { why, .. } => {
                format!(
                    "its last result is kept, but is an older ixbuild's, and its fingerprint cannot be derived: {why}"
                )
            }
            Stale::Damaged(what) => format!("its stored result is damaged: {what}"),
            Stale::Forced => "--force".to_owned(),
            Stale::WithCurve => "another point of its curve runs".to_owned(),
            Stale::NeverRun => "has no result".to_owned(),
            Stale::InputsChanged { differences, .. } if differences.is_empty() => {
                "its inputs changed since its last result".to_owned()
            }
            Stale::InputsChanged { differences, .. } => {
                return differences.iter().map(ToString::to_string).collect();
            }
        }]
    }

    fn obstacle(&self, stored: &Stored) -> String {
        let Some(derivation) = &stored.derivation else { return String::new() };
        let read = || {
            derivation
                .obstacle()
                .map_or_else(|unreadable| Error::from(unreadable).to_string(), |found| found.why)
        };
        self.obstacles.borrow_mut().entry(derivation.derived).or_insert_with(read).clone()
    }

    /// A result's manifest by today's rules. Many results share its larger parts, which are read once.
    pub fn manifest(&self, stored: &Stored) -> Loaded<Manifest> {
        if let Some(derivation) = &stored.derivation {
            return derivation.manifest();
        }
        let record = &stored.record()?;
        let key = (record.manifest.setup, record.manifest.files);
        if !self.manifests.borrow().contains_key(&key) {
            self.manifests.borrow_mut().insert(key, stored.shelf.manifest(record)?);
        }
        Ok(Manifest { own: record.manifest.own.clone(), ..self.manifests.borrow()[&key].clone() })
    }
}
