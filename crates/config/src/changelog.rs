//! `perf-changelog.yaml`: its entries, which jobs each declares, and when two entries are the same one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ixbuild_core::diagnostic::{Diagnostic, Source, Span};
use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, JobKind, Params, Scenario, integer};
use ixbuild_core::text::{last_match, sign, wildcard};
use ixbuild_core::tree::{CommitId, is_content_id};
use ixbuild_core::yaml::{self, Document, Kind, Node};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{Checker, Spec, Type, optional, required};

pub const PATH: &str = "perf-changelog.yaml";

const REWRITE: &str = "remove the entry, and write it again with `ixbuild changelog add`";

const FIELDS: &[Spec] = &[
    required("config-keys", Type::Texts),
    required("description", Type::Texts),
    required("pr-link", Type::Text),
    optional("scenario-type", Type::Texts),
    optional("evals-only", Type::Flag),
    optional("all-evals", Type::Flag),
    optional("no-evals", Type::Flag),
    optional("eval-min-prefill-ep", Type::Number(1)),
    optional("append-only", Type::Flag),
    optional("perf-neutral", Type::Flag),
    optional("defer", Type::Flag),
    optional("covers", Type::Nested),
    optional("commit", Type::Text),
    optional("checked", Type::Texts),
    optional("relabel", Type::Nested),
    optional("jobs", Type::Nested),
    optional("rerun", Type::Flag),
    optional("revive", Type::Flag),
    optional("retired", Type::Flag),
    optional("slower", Type::Flag),
];

/// What an entry says of edits that it does not pay for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Cover {
    /// They change no measurement.
    Waiver,
    /// They may change measurements, so results from before them are behind.
    Deferral,
}

impl Cover {
    /// Its field, and the option of `changelog add` that sets it.
    pub fn field(self) -> &'static str {
        match self {
            Self::Waiver => "perf-neutral",
            Self::Deferral => "defer",
        }
    }

    pub fn participle(self) -> &'static str {
        match self {
            Self::Waiver => "waived",
            Self::Deferral => "deferred",
        }
    }
}

/// One line of `covers`: a file, and the [ids](ixbuild_core::tree::content_id) of its content before and after.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    pub path: String,
    pub before: String,
    pub after: String,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub span: Span,
    /// Key names and globs, each with its place.
    pub names: Vec<(String, Span)>,
    pub description: Vec<String>,
    pub link: String,
    /// Empty for all of them.
    pub scenarios: Vec<Scenario>,
    pub evals_only: bool,
    pub all_evals: bool,
    pub no_evals: bool,
    pub eval_min_prefill_ep: Option<i64>,
    pub append_only: bool,
    pub cover: Option<Cover>,
    /// Without any, a waiver or deferral covers a whole commit: `commit`, or else the one that adds the entry.
    pub pins: Vec<Pin>,
    /// The hash of the landed commit that it waives.
    pub commit: Option<String>,
    /// The ids of the jobs in which a spot check found no move. They are there for the reader.
    pub checked: Vec<String>,
    /// The parameters whose new values only describe what already ran, each with its values in words.
    pub relabel: Vec<(String, String)>,
    /// The jobs that it relabels, each by its old id and by digests of its parameters. Such an entry is a waiver of no edit.
    pub relabelled: Vec<Pin>,
    /// Whether it is a refresh, if it says.
    pub rerun: Option<bool>,
    pub revive: bool,
    /// Its names are of keys that the change removes. It declares no job.
    pub retired: bool,
    /// Its change is meant to make its keys slower, so `compare --check` lets that pass.
    pub slower: bool,
    pub entry_id: EntryId,
    pub faults: Vec<Diagnostic>,
}

/// What identifies an entry. Results keep the ids of the entries that they have seen, so this is part of
/// the store's format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryId {
    /// A digest of the names and flags.
    declares: String,
    /// A digest of the description.
    says: String,
    /// A digest of the link; empty for a placeholder.
    link: String,
}

#[derive(Debug)]
pub struct Changelog {
    pub source: Arc<Source>,
    pub entries: Vec<Entry>,
}

impl Default for Changelog {
    fn default() -> Self {
        Self { source: Source::new(PATH, ""), entries: Vec::new() }
    }
}

impl Changelog {
    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let document = Document::parse(path, bytes)?;
        if !matches!(document.root.kind, Kind::List(_)) && !document.root.is_null() {
            let diagnostic =
                Diagnostic::new(format!("expected a list of entries, found {}", document.root.describe()));
            return Err(diagnostic
                .at(document.at(&document.root))
                .hint("start each entry with `- config-keys:`"));
        }
        let mut entries: Vec<_> =
            document.root.items().iter().map(|node| Entry::read(&document, node)).collect();
        for twice in &document.duplicates {
            let hint = "two entries have run together: give each its own `- config-keys:`";
            if let Some(entry) = entries.iter_mut().rfind(|entry| entry.span.line <= twice.span.line) {
                entry.faults.push(twice.diagnostic().hint(hint));
            }
        }
        Ok(Self { source: document.source, entries })
    }

    /// For history, whose faults nobody can mend: keeps every entry that can be read on its own.
    pub fn salvage(path: &str, bytes: &[u8]) -> Self {
        Self::parse(path, bytes).unwrap_or_else(|_| {
            let source = yaml::decode(path, String::from_utf8_lossy(bytes).as_bytes());
            let source = source.unwrap_or_else(|_| Source::new(path, ""));
            let pieces =
                split(&source.text).1.into_iter().filter_map(|text| Self::parse(path, text.as_bytes()).ok());
            Self { entries: pieces.flat_map(|piece| piece.entries).collect(), source }
        })
    }

    pub fn entry_ids(&self) -> Vec<EntryId> {
        self.entries.iter().map(|entry| entry.entry_id.clone()).collect()
    }

    /// The indexes of the entries that `earlier` lacks.
    pub fn added_since(&self, earlier: &[EntryId]) -> Vec<usize> {
        let paired = pair(earlier, &self.entry_ids());
        (0..paired.len()).filter(|&index| paired[index].is_none()).collect()
    }
}

/// A changelog's text as what stands before the first entry, and each entry with the lines that trail it.
pub fn split(text: &str) -> (&str, Vec<&str>) {
    let (mut starts, mut offset, mut indent) = (Vec::new(), 0, None);
    for line in text.split_inclusive('\n') {
        let body = line.trim_start_matches([' ', '\u{feff}']);
        let depth = line[..line.len() - body.len()].matches(' ').count();
        if body.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_whitespace))
            && *indent.get_or_insert(depth) == depth
        {
            starts.push(offset);
        }
        offset += line.len();
    }
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    (
        &text[..starts.first().copied().unwrap_or(text.len())],
        starts.iter().zip(ends).map(|(&start, end)| &text[start..end]).collect(),
    )
}

/// The offset of the entry in which two changelogs first differ, or of an earlier one. The text before it is the same.
pub fn shared_start(one: &str, other: &str) -> usize {
    const CHUNK: usize = 64;
    let chunks = one.as_bytes().chunks_exact(CHUNK).zip(other.as_bytes().chunks_exact(CHUNK));
    let shared =
        &one[..one.floor_char_boundary(CHUNK * chunks.take_while(|(one, other)| one == other).count())];
    // Every entry starts with the same indentation as the first.
    let first = shared.lines().find(|line| line.trim_start_matches(' ').starts_with("- "));
    let marker =
        first.map(|line| format!("\n{}- ", &line[..line.len() - line.trim_start_matches(' ').len()]));
    marker.and_then(|marker| shared.rfind(&marker)).map_or(0, |newline| newline + 1)
}

/// For each of the `later` entries, the `earlier` one that it is, if any.
///
/// Entries pair by value and count, wherever they stand. Those left over still pair if only the link or the
/// description was edited. Where that is ambiguous, they stay unpaired and so count as new.
pub fn pair(earlier: &[EntryId], later: &[EntryId]) -> Vec<Option<usize>> {
    type Key<'a> = [&'a str; 3];
    type KeyOf = for<'a> fn(&'a EntryId) -> Key<'a>;
    let rounds: [(KeyOf, bool); 4] = [
        (|entry_id| [&entry_id.declares, &entry_id.says, &entry_id.link], false),
        (|entry_id| [&entry_id.declares, &entry_id.says, ""], false),
        (|entry_id| [&entry_id.declares, "", &entry_id.link], true),
        (|entry_id| [&entry_id.declares, "", ""], true),
    ];
    let mut paired = vec![None; later.len()];
    let mut taken = vec![false; earlier.len()];
    for (key, reworded) in rounds {
        let mut groups: HashMap<Key, (VecDeque<usize>, Vec<usize>)> = HashMap::new();
        for index in (0..earlier.len()).filter(|&index| !taken[index]) {
            groups.entry(key(&earlier[index])).or_default().0.push_back(index);
        }
        for index in (0..later.len()).filter(|&index| paired[index].is_none()) {
            groups.entry(key(&later[index])).and_modify(|group| group.1.push(index));
        }
        for (old, new) in groups.into_values().filter(|(old, new)| !reworded || old.len() == new.len()) {
            for (old, new) in old.into_iter().zip(new) {
                let links = [&earlier[old].link, &later[new].link];
                if !reworded || links[0] == links[1] || links.iter().any(|link| link.is_empty()) {
                    (paired[new], taken[old]) = (Some(old), true);
                }
            }
        }
    }
    paired
}

pub fn is_placeholder(link: &str) -> bool {
    link.is_empty() || link.ends_with("XXX")
}

impl Entry {
    fn read(document: &Document, node: &Node) -> Self {
        let subject = "a changelog entry".to_owned();
        let mut checker = Checker { document, subject, allowed: None, reserved: None, faults: Vec::new() };
        let fields = checker.mapping(node, &[FIELDS]).known;
        let items = |name: &str| node.get(name).map_or(&[][..], Node::items);
        for name in ["config-keys", "description", "scenario-type"] {
            if let Some(list) = node.get(name).filter(|list| !list.is_null() && list.items().is_empty()) {
                checker.fault(list, &format!("`{name}` is empty"), "list at least one");
            }
        }
        let mut scenarios = Vec::new();
        for item in items("scenario-type") {
            match item.text().unwrap_or_default().parse() {
                Ok(scenario) => scenarios.push(scenario),
                Err(_) => checker.report(super::unknown_scenario(
                    &checker,
                    item.text().unwrap_or_default(),
                    document.at(item),
                )),
            }
        }
        let flag = |name: &str| fields.get(name) == Some(&Value::Bool(true));
        let given = |name: &str| flag(name) || integer(&fields, name).is_some();
        let conflicts = [
            ("append-only", &["evals-only", "all-evals", "eval-min-prefill-ep", "rerun", "perf-neutral"][..]),
            ("no-evals", &["evals-only", "all-evals", "eval-min-prefill-ep"]),
            ("perf-neutral", &["rerun", "slower"]),
            ("defer", &["rerun", "perf-neutral", "append-only"]),
            ("retired", &["evals-only", "all-evals", "no-evals", "eval-min-prefill-ep", "append-only"]),
            ("retired", &["perf-neutral", "defer", "rerun"]),
        ];
        for (one, others) in conflicts {
            if let Some(other) = others.iter().find(|other| flag(one) && given(other)) {
                checker.fault(node, &format!("`{one}` cannot go with `{other}`"), "remove one of them");
            }
        }
        let mut cover = [Cover::Waiver, Cover::Deferral].into_iter().find(|cover| flag(cover.field()));
        let [pins, relabelled] = ["covers", "jobs"].map(|name| {
            node.get(name).map(|pins| Pin::read_all(&mut checker, name, pins)).unwrap_or_default()
        });
        let commit = fields.get("commit").and_then(Value::as_str).map(str::to_owned);
        if let Some(hash) = &commit {
            if hash.len() < 7 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                checker.fault(node, "`commit` is not a commit's hash", REWRITE);
            } else if cover != Some(Cover::Waiver) || !pins.is_empty() {
                checker.fault(node, "`commit` needs `perf-neutral: true`, and no `covers`", REWRITE);
            }
        }
        let line = |item: &Node| item.text().map_or_else(|| item.value().to_string(), str::to_owned);
        let relabel = node.get("relabel").map_or(&[][..], Node::fields);
        let relabel = Vec::from_iter(relabel.iter().map(|field| (field.name.clone(), line(&field.value))));
        if node.get("relabel").or(node.get("jobs")).is_some() {
            let others = ["perf-neutral", "defer", "rerun", "append-only", "retired"];
            if relabel.is_empty() || relabelled.is_empty() || others.into_iter().any(flag) {
                checker.fault(node, "`relabel` needs `jobs`, and no other decision beside it", REWRITE);
            }
            cover = cover.or((pins.is_empty()).then_some(Cover::Waiver));
        }
        if cover.is_none() && !pins.is_empty() {
            checker.fault(node, "`covers` has no decision", "add `perf-neutral: true` or `defer: true`");
        }
        let name = |item: &Node| Some((item.text()?.to_owned(), document.at(item)));
        let names: Vec<_> = items("config-keys").iter().filter_map(name).collect();
        let description: Vec<_> = items("description").iter().map(line).collect();
        let link = fields.get("pr-link").and_then(Value::as_str).unwrap_or_default().to_owned();
        Self {
            span: document.source.at(node.line, 0),
            entry_id: EntryId::of(&fields, &[&pins[..], &relabelled].concat(), &description, &link),
            evals_only: flag("evals-only"),
            all_evals: flag("all-evals"),
            no_evals: flag("no-evals"),
            eval_min_prefill_ep: integer(&fields, "eval-min-prefill-ep"),
            append_only: flag("append-only"),
            // An entry that may not say what its author meant carries no result.
            cover: cover.filter(|_| checker.faults.is_empty()),
            rerun: fields.get("rerun").and_then(Value::as_bool).or(flag("retired").then_some(false)),
            retired: flag("retired"),
            revive: flag("revive"),
            slower: flag("slower"),
            faults: checker.faults,
            checked: items("checked").iter().map(line).collect(),
            pins,
            commit,
            relabel,
            relabelled,
            names,
            description,
            link,
            scenarios,
        }
    }

    /// A name with `!` takes keys away from those before it.
    pub fn names_key(&self, key: &str) -> bool {
        !self.retired
            && last_match(self.names.iter().map(|(name, _)| name), |name| wildcard(name, key)) == Some(true)
    }

    pub fn has_exceptions(&self) -> bool {
        self.names.iter().any(|(name, _)| !sign(name).1)
    }

    /// Whether it is a waiver or deferral of edits that come with it, and not of a landed commit or of a label.
    pub fn covers_own_edits(&self) -> bool {
        self.cover.is_some() && self.commit.is_none() && self.relabel.is_empty()
    }

    pub fn relabels(&self, parameter: &str) -> bool {
        self.relabel.iter().any(|(name, _)| name == parameter)
    }

    /// Whether it waives this landed commit for a key.
    pub fn waives_commit(&self, commit: CommitId, key: &str) -> bool {
        let is_named = |hash: &String| commit.to_string().starts_with(&hash.to_ascii_lowercase());
        self.cover.is_some() && self.commit.as_ref().is_some_and(is_named) && self.names_key(key)
    }

    /// Whether it asks for all of its jobs to be fresh.
    pub fn is_ordinary(&self) -> bool {
        self.cover.is_none() && !self.append_only
    }

    /// Whether it says that its change matters to this job, which no waiver beside it can deny. An entry that asks
    /// for no evals still says that of them.
    pub fn outweighs_waiver(&self, job: &Job) -> bool {
        self.is_ordinary()
            && self.covers_scenario(job.scenario)
            && self.names_key(&job.key)
            && (job.kind == JobKind::Eval || self.covers(job, false))
    }

    pub fn wants_all_evals(&self, job: &Job) -> bool {
        self.all_evals && self.covers_scenario(job.scenario) && self.names_key(&job.key)
    }

    /// Video is measured only for an entry that names it.
    pub fn covers_scenario(&self, scenario: Scenario) -> bool {
        let is_usual = scenario != Scenario::VideoGeneration || self.cover.is_some();
        self.scenarios.is_empty() && is_usual || self.scenarios.contains(&scenario)
    }

    /// Whether the entry speaks of this job. `all_evals` widens its evals as its own flag would.
    pub fn covers(&self, job: &Job, all_evals: bool) -> bool {
        self.covers_kind(job, all_evals) && self.names_key(&job.key)
    }

    /// As [`Entry::covers`], whatever the job's key is called.
    pub fn covers_kind(&self, job: &Job, all_evals: bool) -> bool {
        let of_its_kind = match job.kind {
            JobKind::Throughput => !self.evals_only && !self.all_evals,
            JobKind::Eval => {
                let in_selection = self.cover.is_some() || job.is_selected(all_evals || self.all_evals);
                in_selection && !self.no_evals && !self.append_only && self.wants_eval(job.profile.prefill_ep)
            }
        };
        of_its_kind && self.covers_scenario(job.scenario)
    }

    /// Whether the entry speaks of jobs of this kind and scenario, with the usual evals or with all of them.
    pub fn may_cover_kind(&self, job: &Job) -> bool {
        self.covers_kind(job, false) || self.covers_kind(job, true)
    }

    pub fn wants_eval(&self, prefill_ep: Option<i64>) -> bool {
        self.eval_min_prefill_ep.zip(prefill_ep).is_none_or(|(least, ep)| ep >= least)
    }

    /// How messages name it: its place, and its first words.
    pub fn label(&self) -> String {
        let words = ixbuild_core::text::clip(self.description.first().map_or("", String::as_str), 48);
        format!("{} \"{words}\"", self.span)
    }
}

impl Pin {
    pub fn is_outside(&self) -> bool {
        self.path.starts_with('/')
    }

    fn read_all(checker: &mut Checker, name: &str, covers: &Node) -> Vec<Self> {
        if covers.fields().is_empty() {
            checker.fault(covers, &format!("`{name}` is empty"), REWRITE);
        }
        let mut pins = Vec::new();
        for field in covers.fields() {
            let ids = field.value.text().and_then(|text| text.split_once("->"));
            match ids.map(|(before, after)| [before.trim(), after.trim()]) {
                Some(ids) if ids.into_iter().all(is_content_id) && is_file_path(&field.name) => {
                    let [before, after] = ids.map(str::to_owned);
                    pins.push(Self { path: field.name.clone(), before, after });
                }
                _ => checker.fault(
                    &field.value,
                    &format!("a line of `{name}` is not `PATH: BEFORE -> AFTER`"),
                    REWRITE,
                ),
            }
        }
        pins
    }
}

/// Only its start may lead up, to the rest of the repository, or be the root, for a file outside it.
fn is_file_path(path: &str) -> bool {
    path.strip_prefix('/')
        .unwrap_or(path.trim_start_matches("../"))
        .split('/')
        .all(|name| !matches!(name, "" | "." | ".."))
}

impl EntryId {
    fn of(fields: &Params, pins: &[Pin], description: &[String], link: &str) -> Self {
        let mut declared: Vec<_> = pins
            .iter()
            .map(|Pin { path, before, after }| format!("covers={path} {before} {after}"))
            .collect();
        for (name, value) in fields {
            match value {
                _ if ["description", "pr-link", "revive", "slower", "checked"].contains(&name.as_str()) => {}
                Value::Bool(false) => {}
                Value::Array(items) => declared.extend(items.iter().map(|item| format!("{name}={item}"))),
                _ => declared.push(format!("{name}={value}")),
            }
        }
        declared.sort();
        Self {
            declares: Digest::of_parts(declared).short(16),
            says: Digest::of_parts(description).short(12),
            link: if is_placeholder(link) { String::new() } else { Digest::of(link).short(12) },
        }
    }

    /// Whether the two differ in nothing but, perhaps, the link.
    pub fn says_the_same(&self, other: &Self) -> bool {
        (&self.declares, &self.says) == (&other.declares, &other.says)
    }

    /// Whether both link to one pull request, or this one has yet to be linked.
    pub fn may_share_link(&self, later: &Self) -> bool {
        self.link.is_empty() || self.link == later.link
    }

    /// Whether `later` is this entry, and no other author's that looks like it.
    pub fn is_surely(&self, later: &Self) -> bool {
        let has_same_link = !self.link.is_empty() && self.link == later.link;
        self.declares == later.declares && (has_same_link || self.link.is_empty() && self.says == later.says)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is `KEY DESCRIPTION LINK`.
    fn log(entries: &[&str]) -> Changelog {
        let entry = |text: &&str| {
            let words: Vec<_> = text.split(' ').collect();
            format!("- config-keys: [{}]\n  description: [{}]\n  pr-link: {}\n", words[0], words[1], words[2])
        };
        Changelog::parse(PATH, entries.iter().map(entry).collect::<String>().as_bytes()).unwrap()
    }

    fn added(before: &[&str], after: &[&str]) -> Vec<usize> {
        log(after).added_since(&log(before).entry_ids())
    }

    #[test]
    fn entries_are_new_by_value_and_count() {
        assert_eq!(added(&["a x XXX"], &["a x XXX", "a x XXX"]), [1]);
        assert_eq!(added(&["a x 1", "b x 2"], &["c x 3", "b x 2", "a x 1"]), [0]);
    }

    #[test]
    fn an_edited_link_or_description_is_the_same_entry() {
        assert_eq!(added(&["a x XXX", "b x 2"], &["a y 7", "b z 2"]), [0; 0]);
    }

    #[test]
    fn a_look_alike_that_lands_first_is_not_taken_for_the_entry_already_seen() {
        assert_eq!(added(&["a mine XXX"], &["a theirs 6", "a mine 7"]), [0]);
        assert_eq!(added(&["a mine XXX"], &["a theirs 6", "a reworded 7"]), [0, 1]);
        assert_eq!(added(&["a old 1"], &["a new 2"]), [0]);
    }

    #[test]
    fn salvage_keeps_the_entries_around_a_broken_one() {
        let text =
            format!("{}- config-keys: [oops\n{}", log(&["a x 1"]).source.text, log(&["b x 2"]).source.text);
        assert_eq!(
            Changelog::salvage(PATH, text.as_bytes()).entry_ids(),
            log(&["a x 1", "b x 2"]).entry_ids()
        );
    }
}
