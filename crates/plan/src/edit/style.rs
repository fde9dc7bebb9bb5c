//! Writes an entry as the changelog's last one is laid out.

use ixbuild_config::changelog::{self, Pin};
use ixbuild_core::job::Scenario;
use ixbuild_core::tree::CommitId;

use super::{quoted, scalar};

/// An entry that is about to be written.
#[derive(Default)]
pub struct Draft {
    pub keys: Vec<String>,
    /// Empty for all scenarios.
    pub scenarios: Vec<Scenario>,
    pub flags: Vec<(&'static str, bool)>,
    pub pins: Vec<Pin>,
    /// These four are as in an [`Entry`](changelog::Entry), which calls the last `relabelled`.
    pub commit: Option<CommitId>,
    pub checked: Vec<String>,
    pub relabel: Vec<(String, String)>,
    pub jobs: Vec<Pin>,
}

/// How the file's last entry is laid out.
pub struct Style {
    /// What stands before an entry's dash.
    margin: String,
    /// What stands before a list item's dash; `None` if keys are listed in brackets.
    item: Option<String>,
    /// What stands between entries.
    pub gap: &'static str,
}

impl Style {
    pub fn of(text: &str) -> Self {
        let pieces = changelog::split(text).1;
        let indent = |line: &str| {
            line.replace('\u{feff}', "").chars().take_while(|&char| char == ' ').collect::<String>()
        };
        let last = pieces.last().copied().unwrap_or_default();
        let margin = indent(last);
        let item = last.lines().skip(1).find(|line| line.trim_start().starts_with("- "));
        let item = item.map_or(format!("{margin}    "), indent);
        let is_tight = |piece: &&str| piece.lines().all(|line| !line.trim().is_empty());
        let gap = if pieces.iter().nth_back(1).is_some_and(is_tight) { "" } else { "\n" };
        Self { item: (!last.contains("config-keys: [")).then_some(item), margin, gap }
    }

    pub fn entry(&self, draft: &Draft, description: &[String], link: &str) -> String {
        let list = |name: &str, items: Vec<String>| match &self.item {
            Some(indent) => {
                items.iter().fold(format!("{name}:"), |text, item| format!("{text}\n{indent}- {item}"))
            }
            None => format!("{name}: [{}]", items.join(", ")),
        };
        let mut fields = vec![list("config-keys", draft.keys.iter().map(|key| scalar(key)).collect())];
        if !draft.scenarios.is_empty() {
            fields.push(list("scenario-type", draft.scenarios.iter().map(ToString::to_string).collect()));
        }
        fields.push(list("description", description.iter().map(|line| quoted(line)).collect()));
        fields.extend(draft.flags.iter().map(|(name, value)| format!("{name}: {value}")));
        fields.extend(draft.commit.map(|commit| format!("commit: {}", quoted(&commit.to_string()))));
        let pins = |pins: &[Pin]| {
            Vec::from_iter(
                pins.iter().map(|pin| (scalar(&pin.path), format!("{} -> {}", pin.before, pin.after))),
            )
        };
        let relabel = draft.relabel.iter().map(|(name, values)| (scalar(name), quoted(values))).collect();
        for (name, lines) in
            [("covers", pins(&draft.pins)), ("relabel", relabel), ("jobs", pins(&draft.jobs))]
        {
            fields.extend((!lines.is_empty()).then(|| format!("{name}:")));
            fields.extend(lines.iter().map(|(name, value)| format!("  {name}: {value}")));
        }
        if !draft.checked.is_empty() {
            fields.push(list("checked", draft.checked.iter().map(|id| scalar(id)).collect()));
        }
        fields.push(format!("pr-link: {}", scalar(link)));
        format!("{0}- {1}\n", self.margin, fields.join(&format!("\n{}  ", self.margin)))
    }
}
