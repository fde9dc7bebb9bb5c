//! Master configs and the settings' `keys` to keys, and keys to jobs with their ids.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ixbuild_config::fields::Checker;
use ixbuild_config::settings::{self, Settings};
use ixbuild_core::diagnostic::{Diagnostic, Rule, Span};
use ixbuild_core::job::{self, Job, JobId, JobKind, Params, Point, Profile, Scenario, Step, Tier, Variables};
use ixbuild_core::limits;
use ixbuild_core::text::is_among;
use ixbuild_core::tree::Tree;
use ixbuild_core::yaml::{Document, Field, Kind, Node};
use rayon::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::exclusions::{self, EXCLUDE, Exclusion, SKIP};
use crate::preset::rows::{self, Layout, Sources, Sweep};

/// The key of a workspace that is only a command.
const DEFAULT_KEY: &str = "bench";
const MATRIX: &str = "matrix";
/// Settings that people may well write into a key, where they would be parameters and do nothing.
const SETTINGS: &str = "command outputs optional-outputs inputs build serve process env accept cleanup metrics repeat stall pass-env";

#[derive(Debug)]
pub struct Key {
    pub name: Arc<str>,
    pub span: Span,
    /// Any fault blocks all of the key's jobs.
    pub faults: Vec<Diagnostic>,
    /// The key's scenarios other than `matrix`.
    pub sweep: Sweep,
    /// The items of the key's `matrix` scenario, or a generator's rows.
    pub products: Vec<Product>,
    pub(super) exclusions: Vec<Exclusion>,
    /// The key's jobs and its skipped points, made when they are first needed.
    pub(super) jobs: OnceLock<(Vec<Arc<Job>>, Vec<Skipped>)>,
    pub(super) by_id: OnceLock<HashMap<JobId, usize>>,
}

/// A point that is known to be broken, or lies past the limit of its curve. It is listed, but not planned.
#[derive(Debug, Clone, Serialize)]
pub struct Skipped {
    #[serde(serialize_with = "id_of")]
    pub job: Job,
    pub reason: String,
}

fn id_of<S: Serializer>(job: &Job, out: S) -> Result<S::Ok, S::Error> {
    job.id.serialize(out)
}

/// One item of a `matrix` scenario.
#[derive(Debug)]
pub struct Product {
    pub fixed: Params,
    pub axes: Vec<(String, Vec<Value>)>,
}

pub fn layout_of(tree: &Tree, masters: &[Arc<Document>]) -> Layout {
    Layout::of(tree)
        .with_keys(masters.iter().flat_map(|document| document.root.fields()).map(|field| &field.value))
}

/// The `keys` of a settings file, as a document like a master config. Settings at the top of a workspace that has no
/// keys at all get one.
pub fn in_settings(file: &Document, masters: &[String]) -> Option<Arc<Document>> {
    let at_command = |kind| Some(Node { kind, ..file.root.get("command")?.clone() });
    let root = match file.root.get("keys").filter(|keys| !keys.is_null()) {
        Some(keys) => keys.clone(),
        None if masters.is_empty() && file.source.path == settings::AT_TOP => {
            let (name, value) = (DEFAULT_KEY.to_owned(), at_command(Kind::Map(Vec::new()))?);
            let Node { line, column, .. } = value;
            at_command(Kind::Map(vec![Field {
                name,
                line,
                column,
                value,
                is_typed: false,
                is_merged: false,
            }]))?
        }
        None => return None,
    };
    Some(Arc::new(Document { source: file.source.clone(), root, duplicates: Vec::new() }))
}

/// Reads every key of these master files, in order, and then those that [`in_settings`] has given.
pub fn read(
    masters: &[Arc<Document>],
    inline: Option<&Arc<Document>>,
    settings: &Settings,
    sources: Sources,
) -> Result<Vec<Key>, Diagnostic> {
    let mut fields = Vec::new();
    for document in masters.iter().chain(inline) {
        fields.extend(document.fields("keys")?.iter().map(|field| (document, field)));
    }
    // A mapping that only exists to be merged into others is no key.
    fields.retain(|(_, field)| {
        !field.name.starts_with('.') && !field.name.starts_with("x-")
            || field.value.get("scenarios").is_some()
    });
    let read = |&(document, field): &(&Arc<Document>, &Field)| Key::read(document, field, settings, sources);
    let mut keys: Vec<Key> = Vec::new();
    let mut index_of = HashMap::new();
    for mut key in fields.par_iter().map(read).collect::<Vec<_>>() {
        match *index_of.entry(key.name.clone()).or_insert(keys.len()) {
            index if index == keys.len() => keys.push(key),
            index => {
                let message =
                    format!("`{}` is defined twice, at {} and {}", key.name, keys[index].span, key.span);
                let diagnostic = Diagnostic::new(message).about(&key.name).at(key.span.clone());
                key.faults.push(diagnostic.hint("keep one of the two").under(Rule::DuplicateKey));
                keys[index] = key;
            }
        }
    }
    for document in masters {
        let top = document.root.fields();
        for twice in &document.duplicates {
            let owner =
                top.iter().filter(|field| field.line <= twice.span.line).max_by_key(|field| field.line);
            if let Some(&index) = owner.and_then(|field| index_of.get(field.name.as_str())) {
                keys[index].faults.push(twice.diagnostic());
            }
        }
    }
    refuse_excess(&mut keys)?;
    Ok(keys)
}

/// Blocks each key that alone has too many jobs. If the keys only have too many together, the whole load fails.
pub fn refuse_excess(keys: &mut [Key]) -> Result<(), Diagnostic> {
    let limit = ixbuild_core::text::count(limits::JOBS, "job");
    let mut total = 0;
    for key in keys {
        let size = key.size();
        let diagnostic =
            |message: String| Diagnostic::new(message).at(key.span.clone()).hint("sweep fewer values");
        if size > limits::JOBS {
            key.faults.push(diagnostic(format!("key `{}` exceeds the limit of {limit}", key.name)));
            (key.products, key.sweep) = Default::default();
            continue;
        }
        total += size;
        if total > limits::JOBS {
            let message = format!("with key `{}`, the workspace exceeds the limit of {limit}", key.name);
            return Err(diagnostic(message));
        }
    }
    Ok(())
}

impl Key {
    fn read(document: &Document, field: &Field, settings: &Settings, sources: Sources) -> Self {
        let subject = format!("key `{}`", field.name);
        let mut checker = Checker {
            document,
            subject,
            allowed: Some(&settings.fields),
            reserved: None,
            faults: Vec::new(),
        };
        let node = &field.value;
        if field.name.contains(['*', '?']) {
            checker.report(
                checker.diagnostic(document.at_name(field), "a wildcard stands").hint("rename the key"),
            );
        }
        let scenarios = node.get("scenarios").map_or(&[][..], Node::fields);
        for scenario in scenarios.iter().filter(|scenario| scenario.name.parse::<Scenario>().is_err()) {
            let span = document.at_name(scenario);
            checker.report(ixbuild_config::unknown_scenario(&checker, &scenario.name, span));
        }
        let sweep = Sweep::read(&mut checker, node, sources);
        let is_in_settings = settings::PATHS.contains(&&*document.source.path);
        if is_in_settings {
            check_fields(&mut checker, node);
        }
        let only_job = [Node { kind: Kind::Map(Vec::new()), ..*node }];
        let items = match node.get("scenarios").unwrap_or(node).get(MATRIX) {
            Some(matrix) => matrix.items(),
            None if is_in_settings && node.get("scenarios").is_none() => &only_job,
            None => &[],
        };
        let products: Vec<_> =
            items.iter().filter_map(|item| Product::read(&mut checker, node, item)).collect();
        if checker.faults.is_empty() && products.is_empty() && sweep.size() == 0 {
            let hint = "give it a `matrix`, or `scenarios:` with `fixed-seq-len` or `agentic-coding`";
            checker.report(checker.diagnostic(document.at_name(field), "there are no jobs").hint(hint));
        }
        let names = || {
            let rows = sweep.points().into_iter().map(|point| point.params);
            let rows =
                rows.chain(products.iter().filter_map(|product| Some(product.points().next()?.params)));
            let names = rows.flat_map(|row| ixbuild_core::rows::flat(&row).into_iter().chain(row));
            Vec::from_iter(names.map(|(name, _)| name).collect::<indexmap::IndexSet<_>>())
        };
        Self {
            exclusions: exclusions::read(&mut checker, node, items, names),
            name: field.name.as_str().into(),
            span: document.at_name(field),
            faults: checker.faults,
            sweep,
            products,
            jobs: OnceLock::new(),
            by_id: OnceLock::new(),
        }
    }

    pub fn for_matrix(&self) -> rows::Key<'_> {
        rows::Key { name: &self.name, faults: &self.faults, sweep: &self.sweep }
    }

    /// How many jobs the key has, evals aside.
    pub(super) fn size(&self) -> usize {
        self.products.iter().map(Product::size).fold(self.sweep.size(), usize::saturating_add)
    }

    /// The key's jobs, of both eval tiers. A key whose faults leave none gets one stand-in, so that it shows.
    pub fn jobs(&self) -> &[Arc<Job>] {
        &self.jobs.get_or_init(|| self.split_jobs()).0
    }

    pub fn skipped(&self) -> &[Skipped] {
        if self.exclusions.is_empty() { &[] } else { &self.jobs.get_or_init(|| self.split_jobs()).1 }
    }

    /// Points are left out after they have their ids, so that the others keep theirs.
    fn split_jobs(&self) -> (Vec<Arc<Job>>, Vec<Skipped>) {
        let mut jobs = self.make_jobs();
        // A key with a fault must still show, and its exclusions may be what is wrong.
        let rules = if self.faults.is_empty() { &self.exclusions[..] } else { &[] };
        let reason = |job: &Job| {
            let matching = rules.iter().filter(|rule| rule.matches(&job.params));
            matching.map(|rule| &rule.reason).min_by_key(|reason| reason.is_some())
        };
        let left_out = jobs.extract_if(.., |job| reason(job).is_some());
        let skipped =
            left_out.filter_map(|job| Some(Skipped { reason: reason(&job)?.clone()?, job })).collect();
        (jobs.into_iter().map(Arc::new).collect(), skipped)
    }

    pub fn position_of(&self, id: &JobId) -> Option<usize> {
        let index = || self.jobs().iter().enumerate().map(|(index, job)| (job.id.clone(), index)).collect();
        self.by_id.get_or_init(index).get(id).copied()
    }

    fn make_jobs(&self) -> Vec<Job> {
        let mut points = self.sweep.points();
        // A value that is listed twice makes one job.
        let mut listed = HashMap::<String, Vec<usize>>::new();
        for point in self.products.iter().flat_map(Product::points) {
            let is_same = |other: &Params| {
                other.len() == point.params.len()
                    && other.iter().all(|(name, value)| {
                        point.params.get(name).map(job::text_of) == Some(job::text_of(value))
                    })
            };
            let same_name = listed.entry(point.name.clone()).or_default();
            if !same_name.iter().any(|&index| is_same(&points[index].params)) {
                same_name.push(points.len());
                points.push(point);
            }
        }
        if points.is_empty() && !self.faults.is_empty() {
            let (name, kind, scenario) = ("invalid".to_owned(), JobKind::Throughput, Scenario::Matrix);
            points.push(Point { name, kind, scenario, tier: Tier::Both, params: Params::new() });
        }
        let mut uses: HashMap<String, usize> = HashMap::new();
        points.iter().for_each(|point| *uses.entry(point.name.clone()).or_default() += 1);
        let mut seen: HashMap<JobId, usize> = HashMap::new();
        let job = |point: Point| {
            let mut name = point.name.clone();
            if uses[&name] > 1 {
                // Only a sweep over images leaves nothing else to tell its points apart.
                let ignored = if point.scenario == Scenario::Matrix { &[] } else { rows::KEY_FIELDS };
                name = format!("{name}-{}", job::digest_of(&point.params, ignored).short(6));
            }
            let mut id = JobId::new(&self.name, &name);
            let copies = seen.entry(id.clone()).or_default();
            *copies += 1;
            if *copies > 1 {
                id = JobId::new(&self.name, &format!("{name}-copy{copies}"));
            }
            expand(id, self.name.clone(), point)
        };
        points.into_iter().map(job).collect()
    }
}

/// Reports the mistakes that a key of the settings file invites.
fn check_fields(checker: &mut Checker, key: &Node) {
    if !key.is_map() && !key.is_null() {
        let message = format!("expected a mapping, found {}", key.describe());
        checker.fault(key, &message, "write it like `{ matrix: { size: [1, 2] } }`");
    }
    for field @ Field { name, value, .. } in key.fields() {
        let (message, hint) = if is_among(SETTINGS, name) {
            let hint = match &**name {
                "pass-env" => "set it at the top of the file".to_owned(),
                _ => format!("set it under `overrides`, as in `- {{ when: {{ key: NAME }}, {name}: ... }}`"),
            };
            (format!("the setting `{name}` stands"), hint)
        } else if name == MATRIX && key.get("scenarios").is_some() {
            ("`matrix` stands beside `scenarios`".to_owned(), "move it into `scenarios`".to_owned())
        } else if matches!(value.kind, Kind::List(_)) && ![MATRIX, EXCLUDE].contains(&&**name) {
            let hint =
                format!("to sweep it, write `matrix: {{ {name}: [...] }}`; to pass it whole, quote it");
            (format!("`{name}` is a list outside `matrix`"), hint)
        } else {
            continue;
        };
        checker.report(checker.diagnostic(checker.document.at_name(field), &message).hint(hint));
    }
}

/// Makes a job, with all that follows from its parameters.
pub fn expand(id: JobId, key: Arc<str>, Point { kind, scenario, tier, params, .. }: Point) -> Job {
    let mut job =
        Job { id, key, kind, scenario, tier, step: Step::Measure, params, profile: Profile::default() };
    job.profile = rows::profile(&job);
    if job.profile.curve.is_empty() {
        job.profile.curve = job.key.to_string();
    }
    if scenario == Scenario::Matrix {
        job.profile.variables = one_variable_each(&job.params);
    }
    job
}

pub fn one_variable_each(params: &Params) -> Variables {
    let variable = |(name, value): (&String, _)| (job::variable_name(name), job::text_of(value).into_owned());
    let overrides = params.iter().map(variable).collect();
    Variables { convention: "one for each parameter", overrides, ..Variables::default() }
}

/// A point's name, as in `level9-mode_fast`, made from the parameters in `names`.
pub fn point_name<'a>(params: &Params, names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.filter(|name| *name != "image").collect();
    names.sort_unstable();
    let part = |name: &&str| {
        let value = job::text_of(&params[*name]);
        let joint = if value.starts_with(|char: char| char.is_ascii_digit()) { "" } else { "_" };
        format!("{name}{joint}{value}")
    };
    if names.is_empty() { "job".to_owned() } else { Vec::from_iter(names.iter().map(part)).join("-") }
}

/// The same job with other parameters.
pub fn with_params(job: &Job, params: Params) -> Job {
    let Job { kind, scenario, tier, .. } = *job;
    expand(job.id.clone(), job.key.clone(), Point { name: String::new(), kind, scenario, tier, params })
}

/// Variables that bash or ixbuild gives a meaning, so that no parameter may set them.
const RESERVED: &[&str] = &[
    "PATH",
    "HOME",
    "IFS",
    "PWD",
    "UID",
    "EUID",
    "PPID",
    "RANDOM",
    "SECONDS",
    "GROUPS",
    "LINENO",
    "BASH",
    "BASH_ENV",
    "SHELLOPTS",
    "BASHOPTS",
    "GITHUB_WORKSPACE",
    "RUNNER_NAME",
];

/// Why a field cannot be a parameter beside `others`, if it cannot.
pub fn misnamed<'a>(field: &str, mut others: impl Iterator<Item = &'a str>) -> Option<String> {
    let variable = job::variable_name(field);
    if RESERVED.contains(&variable.as_str()) {
        return Some(format!("`{field}` would replace the variable {variable}"));
    }
    if !job::is_variable_name(&variable) || !field.is_ascii() {
        return Some(format!("`{field}` makes no variable name"));
    }
    let twin = others.find(|other| *other != field && job::variable_name(other) == variable)?;
    Some(format!("`{field}` and `{twin}` both make the variable {variable}"))
}

impl Product {
    fn read(checker: &mut Checker, key: &Node, item: &Node) -> Option<Self> {
        if !item.is_map() {
            let message = format!("expected a mapping, found {}", item.describe());
            checker.fault(item, &message, "write it like `{ level: [1, 2] }`");
            return None;
        }
        let sweeping = if key.get("scenarios").is_some() { "scenarios" } else { MATRIX };
        let shared =
            || key.fields().iter().filter(|field| ![sweeping, EXCLUDE, SKIP].contains(&&*field.name));
        let of_item = || item.fields().iter().filter(|field| field.name != SKIP);
        let fields = || shared().chain(of_item());
        if let Some(misplaced) = item.get(EXCLUDE) {
            checker.fault(misplaced, "`exclude` stands in a `matrix` item", "move it up into the key");
        }
        for field in fields() {
            if let Some(message) = misnamed(&field.name, fields().map(|other| other.name.as_str())) {
                let diagnostic =
                    checker.diagnostic(checker.document.at_name(field), &message).hint("rename the field");
                if !checker.faults.contains(&diagnostic) {
                    checker.report(diagnostic);
                }
            }
        }
        let mut axes = Vec::new();
        for field in of_item() {
            let values = exclusions::values_of(field);
            if values.is_empty() {
                checker.fault(&field.value, &format!("`{}` has no values", field.name), "list at least one");
            }
            axes.push((field.name.clone(), values));
        }
        let fixed = shared().map(|field| (field.name.clone(), field.value.value_for_job())).collect();
        Some(Self { fixed, axes })
    }

    fn size(&self) -> usize {
        self.axes.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul)
    }

    fn points(&self) -> impl Iterator<Item = Point> {
        let size = self.size();
        (0..size).map(move |index: usize| {
            let mut params = self.fixed.clone();
            let mut stride = size;
            for (name, values) in &self.axes {
                stride /= values.len();
                params.insert(name.clone(), values[index / stride % values.len()].clone());
            }
            let name = point_name(&params, self.axes.iter().map(|(name, _)| name.as_str()));
            Point { name, kind: JobKind::Throughput, scenario: Scenario::Matrix, tier: Tier::Both, params }
        })
    }
}
