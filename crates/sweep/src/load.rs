//! Everything that a tree says about its sweep: its settings, runners and image pins, and its keys expanded to jobs.
//!
//! Loading is lenient. A fault in one key blocks that key alone, and history, which nobody can mend, is
//! read as far as it makes sense.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ixbuild_analysis::{Assumptions, Variants};
use ixbuild_config::changelog;
use ixbuild_config::pins::{self, Pins};
use ixbuild_config::runners::Runners;
use ixbuild_config::settings::{self, Analysis, Settings, WorkflowEnv};
use ixbuild_config::workflow::Workflow;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::{Tree, path};
use ixbuild_core::yaml::Document;
use rayon::prelude::*;

use crate::history::History;
use crate::keys::Key;
use crate::preset::rows::{self, Layout, Recipes, Sources};
use crate::preset::{self, Preset};
use crate::{generator, keys};

/// Where master configs lie, newest layout first.
const FOLDERS: [&str; 2] = ["configs", ".github/configs"];
const MASTER_SUFFIXES: [&str; 2] = ["-master.yaml", "-master.yml"];

#[derive(Debug, Clone)]
pub struct Config {
    pub preset: &'static dyn Preset,
    pub settings: Settings,
    pub runners: Runners,
    pub keys: Vec<Arc<Key>>,
    /// A digest of all that the keys were read from, if that is only the master configs, the settings and the runners.
    keys_source: Option<Digest>,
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
    /// Messages may point into it. Where the head's keys come from the same text, it has those.
    Base(&'a Config),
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
    pub recipes: Recipes,
    parsed: Mutex<HashMap<String, (Digest, Arc<Document>)>>,
}

/// Whether [`find_workspace`] would stop at this tree.
pub fn holds_sweep(tree: &Tree) -> bool {
    tree.resolve(settings::path(tree)).node.is_some() || preset::of(tree).settings(tree).is_some()
}

/// A tree from before the sweep existed, with the settings and keys that `today` has. `None` if it has its own.
pub fn with_configs_of(tree: &Tree, today: &Tree) -> Option<Tree> {
    if holds_sweep(tree) {
        return None;
    }
    let folder = configs_folder(today);
    let files = ixbuild_config::setting_files(folder).into_iter().chain(masters_in(today, folder));
    let version = |path: String| Some((path.as_str().into(), Some(today.node(&path)?.clone())));
    Some(tree.with(&files.filter_map(version).collect()))
}

/// A tree with these files and folders as `today` has them, in place of its own.
pub fn with_paths_of(tree: &Tree, today: &Tree, paths: &[String]) -> Tree {
    let mut overlay = ixbuild_core::tree::Overlay::new();
    for path in paths {
        let files = |tree: &Tree| match tree.version(path) {
            Some(file) => vec![file],
            None => {
                tree.node(path).iter().flat_map(|folder| tree.files_under(folder, false)).cloned().collect()
            }
        };
        overlay.extend(files(tree).into_iter().map(|file| (file.path.clone(), None)));
        overlay.extend(files(today).into_iter().map(|file| (file.path.clone(), Some(file))));
    }
    tree.with(&overlay)
}

/// The nearest folder, from `start` upward, that holds a sweep.
pub fn find_workspace(start: &Path) -> Result<PathBuf> {
    let holds_sweep = |folder: &Path| {
        let has_masters =
            |configs: &&str| preset::MASTERS.iter().any(|name| folder.join(configs).join(name).exists());
        let has = |path| ["yaml", "yml"].iter().any(|end| folder.join(path).with_extension(end).exists());
        // The settings in a folder `configs` are those of the folder above it.
        has(settings::IN_CONFIGS)
            || has(settings::AT_TOP) && !folder.ends_with(FOLDERS[0])
            || FOLDERS.iter().any(has_masters)
    };
    let nested = || Some(start.join(preset::SUBFOLDER)).filter(|folder| holds_sweep(folder));
    start.ancestors().find(|folder| holds_sweep(folder)).map(Path::to_owned).or_else(nested).ok_or_else(
        || {
            let message = format!(
                "no workspace: neither {} nor a folder above it has {}",
                start.display(),
                settings::AT_TOP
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
            Age::Base(Config { settings, .. }) | Age::Past(settings) => Some(settings),
        };
        let folder = configs_folder(tree);
        let masters = masters_in(tree, folder);
        let runners_path = path::join(folder, "runners.yaml");
        if matches!(age, Age::Present) {
            [settings::AT_TOP, settings::IN_CONFIGS, changelog::PATH, &runners_path]
                .into_iter()
                .try_for_each(|path| refuse_yml(tree, path))?;
            if settings::PATHS.iter().all(|path| tree.node(path).is_some()) {
                let message = format!("there are two settings files, {}", settings::PATHS.join(" and "));
                return Err(Error::input(message, "merge them into one"));
            }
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

        let settings_file = settings::document(tree);
        let inline = settings_file.as_ref().ok().and_then(|file| keys::in_settings(file.as_ref()?, &masters));
        let settings = match (settings_file.and_then(|file| settings_in(tree, file)), present) {
            (Err(Error::Input(_)), Some(present)) => present.clone(),
            (settings, _) => settings?,
        };
        let runners = document(&runners_path).and_then(|file| {
            Ok(file.map(|file| Ok::<_, Diagnostic>((Runners::read(&file)?, file))).transpose()?)
        });
        let (runners, runners_file) = runners.or_else(|error| survive(error).map(|()| None))?.unzip();
        let (runners, runners_text) =
            (runners.unwrap_or_default(), runners_file.as_ref().map_or("", |file| &file.source.text));
        let pins =
            document(pins::PATH).and_then(|file| Ok(file.map(|file| Pins::read(&file)).transpose()?));
        let pins = pins.or_else(|error| survive(error).map(|()| None))?.unwrap_or_default();
        let shared = |keys: Vec<Key>| keys.into_iter().map(Arc::new).collect();
        let mut keys_source = None;
        let sources = Sources { layout: Layout::of(tree), runners: &runners, tree, recipes: &self.recipes };
        // Rows then follow from recipes too, so those of one tree say nothing of another's.
        let reads_recipes = sources.layout == Layout::Late;
        let mut whole = || {
            let documents =
                masters.par_iter().map(|path| document(path).or_else(|error| survive(error).map(|()| None)));
            let documents: Vec<_> = documents.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            let texts = documents
                .iter()
                .chain(&inline)
                .chain(&runners_file)
                .map(|file| (&file.source.path, &file.source.text));
            keys_source =
                (!reads_recipes).then(|| Digest::of_value(&(Vec::from_iter(texts), &*settings.fields)));
            let sources = Sources { layout: keys::layout_of(tree, &documents), ..sources };
            match age {
                Age::Base(head) if keys_source.is_some() && head.keys_source == keys_source => {
                    Ok(head.keys.clone())
                }
                _ => Ok(shared(keys::read(&documents, inline.as_ref(), &settings, sources)?)),
            }
        };
        let keys = match (&settings.generator, age) {
            (_, Age::Measured) => Ok(Vec::new()),
            (Some(command), _) if !self.allow_generator => return Err(generator::needs_consent(command)),
            (Some(command), _) => generator::keys(tree, command).map(shared),
            (None, Age::Past(_)) if !reads_recipes && inline.is_none() => {
                self.history.keys(&masters, &settings, sources, runners_text).map_or_else(whole, Ok)
            }
            (None, _) => whole(),
        };
        let keys = keys.or_else(|error| survive(error).map(|()| Vec::new()))?;
        tree.verify()?;

        let mut files = vec![
            settings::path(tree).to_owned(),
            pins::PATH.to_owned(),
            changelog::PATH.to_owned(),
            runners_path,
        ];
        files.extend(masters);
        files.retain(|file| tree.resolve(file).node.is_some());
        let unreadable = unreadable.into_inner().expect("nothing panics under this lock");
        Ok(Config {
            preset: preset::of(tree),
            settings,
            runners,
            keys,
            keys_source,
            pins,
            folder,
            files,
            unreadable,
        })
    }

    pub fn workflow(&self, tree: &Tree, source: &WorkflowEnv) -> Result<Workflow> {
        let document = self.document(&source.file, tree.read_from_repo_root(&source.file)?)?;
        let read =
            |document: Arc<Document>| Workflow::read(&document.root, source.step.as_deref(), source.run.0);
        let workflow = document.map(read).unwrap_or_default();
        match &source.step {
            Some(step) if source.run.0 && workflow.launch.run_for.is_none() => Err(Error::input(
                format!("{} is missing, or has no step that runs `{step}`", source.file),
                "jobs run that step: restore it, or change `workflow-env` in the settings",
            )),
            _ => Ok(workflow),
        }
    }
}

pub fn settings_of(tree: &Tree) -> Result<Settings> {
    settings_in(tree, settings::document(tree)?)
}

fn settings_in(tree: &Tree, file: Option<Document>) -> Result<Settings> {
    Ok(Settings::read(file, preset::of(tree).settings(tree))?)
}

/// The keys and runners of files that the caller names from `folder`, which need not lie in a workspace.
pub fn read_files(folder: &Path, masters: &[PathBuf], runners: &Path) -> Result<(Vec<Key>, Runners, Layout)> {
    let workspace = find_workspace(folder).ok().map(|workspace| Tree::open(&workspace)).transpose()?;
    let settings = workspace.as_ref().map(settings_of).transpose()?;
    let tree = &workspace.unwrap_or_else(|| Tree::in_memory([]));
    let read = |file: &Path| -> Result<Arc<Document>> {
        let bytes = std::fs::read(folder.join(file)).context(|| format!("cannot read {}", file.display()))?;
        Ok(Arc::new(Document::parse(&file.to_string_lossy(), &bytes)?))
    };
    let masters = masters.par_iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;
    let (runners, layout) = (Runners::read(&*read(runners)?)?, keys::layout_of(tree, &masters));
    let sources = Sources { layout, runners: &runners, tree, recipes: &Default::default() };
    Ok((keys::read(&masters, None, &settings.unwrap_or_default(), sources)?, runners, layout))
}

/// A config that is saved as `.yml` would be passed over without a word.
pub fn refuse_yml(tree: &Tree, path: &str) -> Result<()> {
    let short = path.replace(".yaml", ".yml");
    match (tree.node(path), tree.node(&short)) {
        (None, Some(_)) => {
            Err(Error::input(format!("{short} is not read under that name"), format!("rename it to {path}")))
        }
        _ => Ok(()),
    }
}

pub fn configs_folder(tree: &Tree) -> &'static str {
    FOLDERS.into_iter().find(|folder| !masters_in(tree, folder).is_empty()).unwrap_or(FOLDERS[0])
}

impl Config {
    pub fn assumptions(&self) -> Assumptions {
        let Analysis { mounts, outside_includes, host_env, recipes, chosen, not_read_whole, calls, evals } =
            self.settings.analysis.clone();
        let variants = Variants { plain: rows::VARIANTS, zipped: rows::ZIPPED_VARIANTS };
        let configs = self.files.clone();
        Assumptions {
            mounts,
            outside_includes,
            host_env,
            recipes,
            chosen,
            not_read_whole,
            calls,
            evals,
            configs,
            variants,
        }
    }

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
