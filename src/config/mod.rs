//! Everything that a tree says about its sweep: settings, runners, keys, image pins and the changelog.
//!
//! Loading is lenient. A fault in one key blocks that key alone, and history, which nobody can mend, is
//! read as far as it makes sense.

pub mod changelog;
pub mod fields;
pub mod generator;
pub mod history;
pub mod keys;
pub mod pins;
pub mod runners;
pub mod sbatch;
pub mod settings;
pub mod workflow;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use strum::VariantNames;

use self::changelog::Changelog;
use self::fields::Checker;
use self::history::History;
use self::keys::Key;
use self::pins::Pins;
use self::runners::Runners;
use self::settings::{Settings, WorkflowEnv};
use self::workflow::Workflow;
use crate::digest::Digest;
use crate::error::{Error, Place, Problem, Result};
use crate::inferencex;
use crate::job::Scenario;
use crate::tree::{Tree, path};
use crate::yaml::{Document, Kind, Node};

/// Where master configs lie, newest layout first.
const FOLDERS: [&str; 2] = ["configs", ".github/configs"];
const MASTER_SUFFIXES: [&str; 2] = ["-master.yaml", "-master.yml"];

#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    pub runners: Runners,
    pub keys: Vec<Arc<Key>>,
    pub pins: Pins,
    /// The folder of the master configs.
    pub folder: &'static str,
    /// The files read, which reach jobs through their parameters and not as inputs.
    pub files: Vec<String>,
    /// Why a past tree's keys could not all be read.
    pub unreadable: Option<Error>,
}

/// How a tree is read. The faults of a past one are survived, and today's settings stand in for those that it
/// lacks or garbles.
#[derive(Clone, Copy)]
pub enum Age<'a> {
    Present,
    /// Messages may point into it.
    Base(&'a Settings),
    /// One of many: see [`history`].
    Past(&'a Settings),
    /// For a stored job, whose record has its parameters. No key is read, and no generator runs.
    Measured,
}

/// What loading may do, and the files that it has parsed for other trees.
#[derive(Default)]
pub struct Loader {
    pub allow_generator: bool,
    pub history: History,
    parsed: Mutex<HashMap<String, (Digest, Arc<Document>)>>,
}

/// Whether [`find_workspace`] would stop at this tree.
pub fn holds_sweep(tree: &Tree) -> bool {
    tree.resolve(settings::PATH).node.is_some() || inferencex::preset(tree, configs_folder(tree)).is_some()
}

/// The nearest folder, from `start` upward, that holds a sweep.
pub fn find_workspace(start: &Path) -> Result<PathBuf> {
    let holds_sweep = |folder: &Path| {
        let has_masters =
            |configs: &&str| inferencex::MASTERS.iter().any(|name| folder.join(configs).join(name).exists());
        ["yaml", "yml"].iter().any(|end| folder.join(settings::PATH).with_extension(end).exists())
            || FOLDERS.iter().any(has_masters)
    };
    let nested = || Some(start.join(inferencex::SUBFOLDER)).filter(|folder| holds_sweep(folder));
    start.ancestors().find(|folder| holds_sweep(folder)).map(Path::to_owned).or_else(nested).ok_or_else(
        || {
            let message = format!(
                "no workspace: neither {} nor a folder above it has {}",
                start.display(),
                settings::PATH
            );
            Error::input(message, "pick one with `-C DIR`, or start one with `ixbuild init`")
        },
    )
}

/// The paths of a folder's master configs.
pub fn masters_in(tree: &Tree, folder: &str) -> Vec<String> {
    let names = tree.resolve(folder).node.into_iter().flat_map(|node| tree.children(node).keys());
    names
        .filter(|name| MASTER_SUFFIXES.iter().any(|end| name.ends_with(end)) && !name.starts_with('.'))
        .map(|name| path::join(folder, name))
        .collect()
}

impl Loader {
    pub fn new(allow_generator: bool) -> Self {
        Self { allow_generator, ..Self::default() }
    }

    /// Neighbouring commits mostly share a file, so the last version of each is kept.
    pub fn document(&self, path: &str, bytes: Option<Vec<u8>>) -> Result<Option<Arc<Document>>> {
        let Some(bytes) = bytes else { return Ok(None) };
        let parsed = || self.parsed.lock().expect("no thread panics while it holds the cache");
        let digest = Digest::of(&bytes);
        if let Some((_, document)) = parsed().get(path).filter(|(known, _)| *known == digest) {
            return Ok(Some(document.clone()));
        }
        let document = Arc::new(Document::parse(path, &bytes)?);
        parsed().insert(path.to_owned(), (digest, document.clone()));
        Ok(Some(document))
    }

    pub fn load(&self, tree: &Tree, age: Age) -> Result<Config> {
        let present = match age {
            Age::Present | Age::Measured => None,
            Age::Base(settings) | Age::Past(settings) => Some(settings),
        };
        let folder = configs_folder(tree);
        let masters = masters_in(tree, folder);
        let runners_path = path::join(folder, "runners.yaml");
        if matches!(age, Age::Present) {
            [settings::PATH, changelog::PATH, &runners_path]
                .into_iter()
                .try_for_each(|path| refuse_yml(tree, path))?;
        }
        let unreadable = Mutex::new(None);
        let survive = |error: Error| match error {
            Error::Input(_) if present.is_some() => {
                *unreadable.lock().expect("nothing panics under this lock") = Some(error);
                Ok(())
            }
            error => Err(error),
        };
        let document = |path: &str| tree.read(path).and_then(|bytes| self.document(path, bytes));

        let settings = match (Settings::of(tree, folder), present) {
            (Err(Error::Input(_)), Some(present)) => present.clone(),
            (settings, _) => settings?,
        };
        let runners = document(&runners_path).and_then(|file| {
            Ok(file.map(|file| Ok::<_, Problem>((Runners::read(&file)?, file))).transpose()?)
        });
        let (runners, runners_file) = runners.or_else(|error| survive(error).map(|()| None))?.unzip();
        let (runners, runners_text) =
            (runners.unwrap_or_default(), runners_file.as_ref().map_or("", |file| &file.source.text));
        let pins =
            document(pins::PATH).and_then(|file| Ok(file.map(|file| Pins::read(&file)).transpose()?));
        let pins = pins.or_else(|error| survive(error).map(|()| None))?.unwrap_or_default();
        let whole = || {
            let documents =
                masters.par_iter().map(|path| document(path).or_else(|error| survive(error).map(|()| None)));
            let documents: Vec<_> = documents.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            Ok(keys::read(&documents, &settings, &runners)?)
        };
        let shared = |keys: Result<Vec<Key>>| keys.map(|keys| keys.into_iter().map(Arc::new).collect());
        let keys = match (&settings.generator, age) {
            (_, Age::Measured) => Ok(Vec::new()),
            (Some(command), _) if !self.allow_generator => return Err(generator::needs_consent(command)),
            (Some(command), _) => shared(generator::keys(tree, command)),
            (None, Age::Past(_)) => self
                .history
                .keys(tree, &masters, &settings, (&runners, runners_text))
                .map_or_else(|| shared(whole()), Ok),
            (None, _) => shared(whole()),
        };
        let keys = keys.or_else(|error| survive(error).map(|()| Vec::new()))?;
        tree.verify()?;

        let mut files =
            vec![settings::PATH.to_owned(), pins::PATH.to_owned(), changelog::PATH.to_owned(), runners_path];
        files.extend(masters);
        files.retain(|file| tree.resolve(file).node.is_some());
        let unreadable = unreadable.into_inner().expect("nothing panics under this lock");
        Ok(Config { settings, runners, keys, pins, folder, files, unreadable })
    }

    pub fn workflow(&self, tree: &Tree, source: &WorkflowEnv) -> Result<Workflow> {
        let document = self.document(&source.file, tree.read_from_repo_root(&source.file)?)?;
        Ok(document
            .map(|document| Workflow::read(&document.root, source.step.as_deref()))
            .unwrap_or_default())
    }
}

impl Settings {
    /// The settings of the workspace that `folder` lies in, and the defaults outside any.
    pub fn around(folder: &Path) -> Result<Self> {
        let Ok(workspace) = find_workspace(folder) else { return Ok(Self::default()) };
        let tree = Tree::open(&workspace)?;
        Self::of(&tree, configs_folder(&tree))
    }

    pub fn of(tree: &Tree, folder: &str) -> Result<Self> {
        let file =
            tree.read(settings::PATH)?.map(|bytes| Document::parse(settings::PATH, &bytes)).transpose()?;
        Ok(Self::read(file, inferencex::preset(tree, folder))?)
    }
}

/// A config that is saved as `.yml` would be passed over without a word.
fn refuse_yml(tree: &Tree, path: &str) -> Result<()> {
    let short = path.replace(".yaml", ".yml");
    match (tree.node(path), tree.node(&short)) {
        (None, Some(_)) => {
            Err(Error::input(format!("{short} is not read under that name"), format!("rename it to {path}")))
        }
        _ => Ok(()),
    }
}

/// Where the settings file has a value with this text.
pub fn place_in_settings(tree: &Tree, text: &str) -> Option<Place> {
    fn find<'a>(node: &'a Node, text: &str) -> Option<&'a Node> {
        match &node.kind {
            Kind::List(items) => items.iter().find_map(|item| find(item, text)),
            Kind::Map(fields) => fields.iter().find_map(|field| find(&field.value, text)),
            Kind::Plain(own) | Kind::Text(own) => (own == text).then_some(node),
        }
    }
    let document = Document::parse(settings::PATH, &tree.read(settings::PATH).ok()??).ok()?;
    Some(document.at(find(&document.root, text)?))
}

/// The files, existing or not, that say how jobs run, as against which jobs there are.
pub fn setting_files(folder: &str) -> [String; 3] {
    [settings::PATH.to_owned(), pins::PATH.to_owned(), path::join(folder, "runners.yaml")]
}

pub fn configs_folder(tree: &Tree) -> &'static str {
    FOLDERS.into_iter().find(|folder| !masters_in(tree, folder).is_empty()).unwrap_or(FOLDERS[0])
}

pub fn load_changelog(tree: &Tree, past: bool) -> Result<Changelog> {
    match tree.read(changelog::PATH)? {
        None => Ok(Changelog::default()),
        Some(bytes) if past => Ok(Changelog::salvage(changelog::PATH, &bytes)),
        Some(bytes) => Ok(Changelog::parse(changelog::PATH, &bytes)?),
    }
}

impl Config {
    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys.iter().find(|key| &*key.name == name).map(|key| &**key)
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| &*key.name)
    }

    /// The node families that can serve a label. For a label that `runners.yaml` lacks, they follow from
    /// the launchers whose names start with it.
    pub fn families(&self, tree: &Tree, label: &str) -> Vec<Option<String>> {
        let mut families: BTreeSet<_> =
            self.runners.families(label).into_iter().map(|family| family.map(str::to_owned)).collect();
        if let (true, Some((before, after))) =
            (families.is_empty(), self.settings.launchers.as_ref().and_then(|glob| glob.split_once('*')))
        {
            let wanted = label.rsplit(':').next().unwrap_or(label);
            let launchers =
                tree.node(path::parent(before)).into_iter().flat_map(|folder| tree.children(folder).values());
            let all: Vec<_> =
                launchers.filter_map(|node| node.path.strip_prefix(before)?.strip_suffix(after)).collect();
            let longer = |family: &&&str| {
                !all.contains(&wanted)
                    && family.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('-'))
            };
            families.extend(all.iter().filter(longer).map(|family| Some(family.to_string())));
            if families.is_empty() {
                families.insert(Some(wanted.to_owned()));
            }
        }
        if families.is_empty() { vec![None] } else { families.into_iter().collect() }
    }
}

fn unknown_scenario(checker: &Checker, name: &str, place: Place) -> Problem {
    let known = format!("use `{}`", Scenario::VARIANTS.join("`, `"));
    checker.problem(place, &format!("unknown scenario `{name}`")).suggest(
        name,
        Scenario::VARIANTS.iter().copied(),
        &known,
    )
}

/// Replaces `$NAME` and `${NAME}` in a pattern of the settings. An unknown name stands for nothing.
pub fn substitute(pattern: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = pattern.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|char: char| !char.is_ascii_alphanumeric() && char != '_').unwrap_or(piece.len());
        match piece.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(piece.split_at(end))
        {
            ("", _) => text.extend(["$", piece]),
            (name, rest) => text.extend([&value_of(name).unwrap_or_default(), rest]),
        }
    }
    text
}
