//! Faults of a tree, and of a change. Finding them needs no stored result and no GPU.
//!
//! A *standing* finding is about one tree, so with a base it is dropped if the base has it too. The others
//! are about what lies between the base and the head.

mod covered;
mod declared;
mod edited;
mod patterns;
mod recipes;
mod revived;
mod scripts;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_config::runners::is_hosted;
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity};
use ixbuild_core::error::Result;
use ixbuild_core::job::LOCAL;
use ixbuild_store::Index;

use ixbuild_sweep::snapshot::{JobRef, Snapshot};
use ixbuild_validity::Revisions;

pub type Keys = BTreeSet<Arc<str>>;

#[derive(Debug, Clone)]
pub struct Finding {
    pub severity: Severity,
    pub diagnostic: Diagnostic,
    pub keys: Keys,
    /// For a waiver or deferral: each file that it covers, on a line, followed by its changed lines.
    pub edits: Vec<String>,
}

impl Finding {
    fn new(rule: Rule, diagnostic: Diagnostic, keys: impl IntoIterator<Item = Arc<str>>) -> Self {
        Self {
            severity: rule.severity(),
            diagnostic: diagnostic.under(rule),
            keys: keys.into_iter().collect(),
            edits: Vec::new(),
        }
    }

    fn of_faults<'f>(faults: impl IntoIterator<Item = &'f Diagnostic>, key: Option<&Arc<str>>) -> Vec<Self> {
        faults.into_iter().map(|fault| Self::new(fault.rule, fault.clone(), key.cloned())).collect()
    }

    /// What makes it the same finding in another tree, where its lines may have moved.
    fn identity(&self) -> (Rule, String) {
        let Diagnostic { rule, message, subject, span, .. } = &self.diagnostic;
        let file = span.as_ref().filter(|_| subject.is_some()).map_or("", |span| &span.source.path);
        (*rule, format!("{file} {}", subject.as_ref().unwrap_or(message)))
    }
}

/// A snapshot whose jobs have been resolved.
struct ResolvedSweep<'a> {
    snapshot: &'a Snapshot<'a>,
    jobs: Vec<JobRef>,
    /// For each file that jobs reach, their keys.
    users: BTreeMap<&'a str, Keys>,
}

impl<'a> ResolvedSweep<'a> {
    fn of(snapshot: &'a Snapshot<'a>) -> Result<Self> {
        let jobs = snapshot.default_jobs();
        snapshot.resolve(&jobs)?;
        let mut users: BTreeMap<_, Keys> = BTreeMap::new();
        // Most jobs of a key share their analyses.
        let mut seen = HashSet::new();
        let is_new = |job: &&JobRef| {
            seen.insert((
                &snapshot.job(**job).key,
                Vec::from_iter(snapshot.resolved(**job).analyses().map(Arc::as_ptr)),
            ))
        };
        for &job in jobs.iter().filter(is_new) {
            for path in snapshot.resolved(job).inputs() {
                users.entry(path).or_default().insert(snapshot.job(job).key.clone());
            }
        }
        Ok(Self { snapshot, jobs, users })
    }

    fn keys_using(&self, path: &str) -> Keys {
        self.users.get(path).cloned().unwrap_or_default()
    }

    /// The keys that have the same jobs in another sweep, each reaching the same versions of the same files. What is wrong with
    /// their recipes is wrong on both sides.
    fn keys_as_in(&self, other: &Self) -> Result<HashSet<&'a str>> {
        let (here, there) = (self.snapshot, other.snapshot);
        let mut differing = Keys::new();
        for path in here.tree.changed_paths(&there.tree)? {
            differing.extend(self.keys_using(&path).into_iter().chain(other.keys_using(&path)));
        }
        for (one, two) in [(self, other), (other, self)] {
            let fingerprints = HashSet::<_>::from_iter(
                two.jobs
                    .iter()
                    .map(|&job| (&two.snapshot.job(job).id, two.snapshot.resolved(job).fingerprint)),
            );
            let lacking = one.jobs.iter().filter(|&&job| {
                !fingerprints.contains(&(&one.snapshot.job(job).id, one.snapshot.resolved(job).fingerprint))
            });
            differing.extend(lacking.map(|&job| one.snapshot.job(job).key.clone()));
        }
        Ok(here.config.key_names().filter(|key| !differing.contains(*key)).collect())
    }

    /// The base only says which of two mirrored scripts was edited. The recipes of the `untouched` keys are left out.
    fn standing(&self, base: Option<&Self>, untouched: &HashSet<&str>) -> Result<Vec<Finding>> {
        let (snapshot, config) = (self.snapshot, &self.snapshot.config);
        let mut findings = Finding::of_faults(&config.runners.faults, None);
        for key in &config.keys {
            findings.extend(Finding::of_faults(&key.faults, Some(&key.name)));
        }
        for &reference in &self.jobs {
            let job = snapshot.job(reference);
            findings.extend(Finding::of_faults(&snapshot.resolved(reference).blockers, Some(&job.key)));
            let label = job.runner();
            if label != LOCAL
                && !is_hosted(label)
                && !config.runners.labels.contains_key(label)
                && !config.settings.slurm.contains_key(label)
            {
                let diagnostic =
                    Diagnostic::new(format!("the runner label `{label}` is not in runners.yaml"))
                        .at(snapshot.key_of(job).span.clone())
                        .hint("add it there with its nodes, so that its launchers and hardware are known");
                findings.push(Finding::new(Rule::UnknownRunner, diagnostic, [job.key.clone()]));
            }
        }
        findings.extend(recipes::findings(self, |key| !untouched.contains(key))?);
        findings.extend(patterns::findings(self)?);
        findings.extend(scripts::broken_mirrors(self, base)?);
        Ok(findings)
    }
}

/// Every finding, gravest first. Files that stored results were seen to read count as inputs too.
pub fn check<'a>(revisions: &'a Revisions<'a>, results: &'a Index) -> Result<Vec<Finding>> {
    let head = ResolvedSweep::of(&revisions.head)?;
    let before = revisions.base.as_ref().map(|base| ResolvedSweep::of(&base.snapshot)).transpose()?;
    let untouched = before.as_ref().map(|base| head.keys_as_in(base)).transpose()?.unwrap_or_default();
    let (findings, known) = rayon::join(
        || head.standing(before.as_ref(), &untouched),
        || before.as_ref().map(|base| base.standing(None, &untouched)),
    );
    let (mut findings, known) = (findings?, known.transpose()?.unwrap_or_default());
    if let (Some(base), Some(before), Some(change)) = (&revisions.base, &before, revisions.change(results)) {
        drop_known(&mut findings, &known);
        findings.extend(Finding::of_faults(&revisions.faults_of(&change.entries), None));
        findings.extend(edited::findings(revisions, base)?);
        if revisions.has_changelog() {
            findings.extend(declared::findings(&change, base)?);
        }
        findings.extend(revived::findings(&head, before, &change.entries)?);
        findings.extend(scripts::drifted_twins(&head, before)?);
        findings.extend(scripts::unused_edits(&head, before)?);
    } else {
        findings.extend(Finding::of_faults(&revisions.faults_of(&revisions.open_entries()), None));
        let faults = revisions.changelog.entries.iter().flat_map(|entry| &entry.faults);
        findings.extend(Finding::of_faults(faults.filter(|fault| fault.rule == Rule::DuplicateKey), None));
    }
    let base_snapshot = before.as_ref().map(|base| base.snapshot);
    for drift in head.snapshot.config.preset.generator_drift(head.snapshot, base_snapshot)? {
        let severity = if drift.changes_jobs { Severity::Error } else { Rule::GeneratorDrift.severity() };
        findings
            .push(Finding { severity, ..Finding::new(Rule::GeneratorDrift, drift.diagnostic, drift.keys) });
    }
    // Severities come from the base, so that a change cannot lower its own.
    let settings = &before.as_ref().unwrap_or(&head).snapshot.config.settings;
    let mut findings = merged(findings);
    for finding in &mut findings {
        finding.severity = settings.severity(finding.diagnostic.rule).unwrap_or(finding.severity);
    }
    findings.retain(|finding| finding.severity != Severity::Off);
    findings.sort_by_key(|finding| (finding.severity, finding.diagnostic.rule));
    Ok(findings)
}

/// Drops, key by key, what the base has too.
fn drop_known(findings: &mut Vec<Finding>, known: &[Finding]) {
    let cases = |finding: &Finding| -> Vec<_> {
        let keys = finding.keys.iter().cloned().map(Some).chain(finding.keys.is_empty().then_some(None));
        keys.map(|key| (finding.identity(), key)).collect()
    };
    let known: HashSet<_> = known.iter().flat_map(cases).collect();
    findings.retain(|finding| !cases(finding).iter().all(|case| known.contains(case)));
}

/// One finding for each problem, with all of its keys.
fn merged(findings: Vec<Finding>) -> Vec<Finding> {
    let mut by_problem: IndexMap<_, Finding> = IndexMap::new();
    for finding in findings {
        // An unknown label is reported once, however many keys name it.
        let Diagnostic { rule, message, span, .. } = &finding.diagnostic;
        let span = span.as_ref().filter(|_| *rule != Rule::UnknownRunner).map(ToString::to_string);
        let known = by_problem.entry((*rule, message.clone(), span));
        known.and_modify(|known| known.keys.extend(finding.keys.clone())).or_insert(finding);
    }
    by_problem.into_values().collect()
}
