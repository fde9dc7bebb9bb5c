//! `runners.yaml`: which nodes carry each label, and what hardware stands behind it.

use std::collections::{BTreeMap, BTreeSet};

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{Env, Params};
use ixbuild_core::yaml::{Document, Field};

#[derive(Debug, Clone, Default)]
pub struct Runners {
    pub labels: BTreeMap<String, Vec<String>>,
    pub hardware: BTreeMap<String, Params>,
    pub faults: Vec<Diagnostic>,
}

impl Runners {
    /// Reads `labels` with `hardware` or `clusters`, or the older flat map of labels.
    pub fn read(document: &Document) -> Result<Self, Diagnostic> {
        let mut runners = Self::default();
        runners.faults.extend(document.duplicates.iter().map(|twice| twice.diagnostic()));
        let sections = document.fields("runner labels")?;
        if !sections.iter().any(|section| section.value.is_map()) {
            sections
                .iter()
                .filter(|label| label.name != "labels")
                .for_each(|label| runners.label(document, label));
            return Ok(runners);
        }
        for section in sections {
            let fields = section.value.fields().iter();
            match section.name.as_str() {
                "labels" => fields.for_each(|label| runners.label(document, label)),
                "hardware" => fields.for_each(|facts| runners.facts(document, facts, "")),
                "clusters" => fields.for_each(|facts| runners.facts(document, facts, "cluster:")),
                name => {
                    let diagnostic =
                        Diagnostic::new(format!("unknown section `{name}`")).at(document.at_name(section));
                    let diagnostic =
                        diagnostic.suggest(name, ["labels", "hardware"], "use `labels` or `hardware`");
                    runners.faults.push(diagnostic);
                }
            }
        }
        Ok(runners)
    }

    fn label(&mut self, document: &Document, label: &Field) {
        let items = label.value.items();
        let nodes: Vec<String> = items.iter().filter_map(|node| node.text().map(str::to_owned)).collect();
        if nodes.is_empty() || nodes.len() < items.len() {
            let diagnostic =
                Diagnostic::new(format!("the label `{}` needs a list of node names", label.name));
            self.faults.push(diagnostic.at(document.at_name(label)).hint("list a node, or remove it"));
        }
        self.labels.insert(label.name.clone(), nodes);
    }

    fn facts(&mut self, document: &Document, label: &Field, prefix: &str) {
        let mut facts = Params::new();
        for fact in label.value.fields() {
            let counted = ["available-cpu-dram-mib", "gpus-per-node"].contains(&fact.name.as_str());
            match fact.value.integer().filter(|&number| number > 0) {
                Some(number) if counted => _ = facts.insert(fact.name.clone(), number.into()),
                None if counted => {
                    let diagnostic =
                        Diagnostic::new(format!("`{}` of `{}` must be above 0", fact.name, label.name));
                    self.faults.push(diagnostic.at(document.at(&fact.value)).hint("give a whole number"));
                }
                _ => _ = facts.insert(fact.name.clone(), fact.value.value()),
            }
        }
        self.hardware.insert(format!("{prefix}{}", label.name), facts);
    }

    pub fn nodes(&self, label: &str) -> &[String] {
        self.labels.get(label).map_or(&[], Vec::as_slice)
    }

    pub fn fact(&self, label: &str, name: &str) -> Option<i64> {
        self.hardware.get(label)?.get(name)?.as_i64()
    }

    /// The families of a label's nodes. `None` is for a node without a family, whose whole name is then unknown.
    pub fn families(&self, label: &str) -> BTreeSet<Option<&str>> {
        self.nodes(label)
            .iter()
            .map(|node| family(node).filter(|family| !family.contains(['*', '?'])))
            .collect()
    }
}

/// For the label of a runner that GitHub hosts, such as `ubuntu-24.04-arm`: its release, and whether it is for Arm.
fn hosted_image(label: &str) -> Option<(&str, bool)> {
    let release = label.strip_prefix("ubuntu-")?;
    let (release, is_arm) = release.strip_suffix("-arm").map_or((release, false), |release| (release, true));
    (release == "latest" || release.parse::<f32>().is_ok()).then_some((release, is_arm))
}

pub fn is_hosted(label: &str) -> bool {
    hosted_image(label).is_some()
}

/// Whether this machine, whose variables these are, is a runner that GitHub hosts under this label.
pub fn is_hosted_here(label: &str, variables: &Env) -> bool {
    let variable = |name| variables.get(name).map(String::as_str);
    hosted_image(label).is_some_and(|(release, is_arm)| {
        // `ImageOS` is like `ubuntu24`.
        let image = format!("ubuntu{}", release.split('.').next().unwrap_or(release));
        variable("RUNNER_ENVIRONMENT") == Some("github-hosted")
            && is_arm == cfg!(target_arch = "aarch64")
            && (release == "latest" || variable("ImageOS").is_some_and(|found| found.starts_with(&image)))
    })
}

/// A node's name up to its first `_`. Nodes of one family are interchangeable.
pub fn family(node: &str) -> Option<&str> {
    node.split_once('_').map(|(family, _)| family)
}
