//! Plays seeded histories of pull requests against a model that knows nothing of commits or of how they land. No stale
//! result may be served, and no fresh or behind one dropped. Before each landing, `check --base` must predict what the
//! model says afterwards. `TEST_SEEDS` makes it run longer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use crate::lab::{Lab, MASTER, SETTINGS, key};

const LIBRARY: &str = "jobs/lib.sh";
/// The source of a build that drops its comments, and a file that jobs read by a name which analysis cannot see.
const SOURCE: &str = "program.in";
const OBSERVED: &str = "tuning";
/// Variables that every job reads. Each key has two of its own, in a function of the library.
const SHARED: [&str; 5] = ["A", "B", "C", "BUILT", "SEEN"];
const PULLS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    /// It edits one of its key's variables.
    Declared,
    NewKey,
    /// It declares a key for a point that it adds.
    Widened,
    Refresh,
    Waived,
    Deferred,
    Undeclared,
    /// It edits a comment in the build's source, with no entry.
    Comment,
}

/// Each variable's value: the number of the pull request that set it, or 0.
type Values = BTreeMap<String, usize>;

#[derive(Debug, Clone)]
struct Pull {
    number: usize,
    kind: Kind,
    key: String,
    edits: Values,
    /// What the edited variables held before.
    replaced: Values,
    /// The number of the pull request whose edits it takes back. A revert has no entry.
    reverts: Option<usize>,
    /// It edited its variable again after it was measured.
    has_later_edit: bool,
}

struct Measurement {
    key: String,
    values: Values,
    /// The pull requests whose entries stood.
    seen: BTreeSet<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum State {
    Stale,
    Behind,
    Fresh,
}

#[derive(Default)]
struct Model {
    defers_landed: bool,
    keys: Vec<String>,
    landed: Vec<Pull>,
    results: Vec<Measurement>,
    /// The keys that have run here, so that the store knows what they read.
    observed: BTreeSet<String>,
}

fn variables(key: &str) -> [String; 2] {
    [1, 2].map(|number| format!("{}{number}", key.to_uppercase()))
}

impl Model {
    fn measure(&mut self, key: &str, open: Option<&Pull>) {
        self.observed.insert(key.to_owned());
        self.results.push(self.measurement(key, open));
    }

    fn measurement(&self, key: &str, open: Option<&Pull>) -> Measurement {
        let pulls = || self.landed.iter().chain(open);
        let mut values: Values =
            SHARED.map(str::to_owned).into_iter().chain(variables(key)).map(|name| (name, 0)).collect();
        for (name, value) in pulls().flat_map(|pull| &pull.edits) {
            values.entry(name.clone()).and_modify(|held| *held = *value);
        }
        Measurement { key: key.to_owned(), values, seen: pulls().map(|pull| pull.number).collect() }
    }

    fn state_of(&self, result: &Measurement) -> State {
        let mut state = State::Fresh;
        // An edit and its revert cancel out for a result that has seen neither.
        let mut cancelled = BTreeSet::new();
        for pull in self.landed.iter().filter(|pull| !result.seen.contains(&pull.number)) {
            if let Some(target) = pull.reverts.filter(|target| !result.seen.contains(target))
                && cancelled.insert(target)
            {
                cancelled.insert(pull.number);
            }
        }
        for pull in self.landed.iter().filter(|pull| !cancelled.contains(&pull.number)) {
            let is_unseen = !result.seen.contains(&pull.number);
            let is_missed = |(name, value): (&String, &usize)| {
                result.values.get(name).is_some_and(|held| {
                    is_unseen || pull.has_later_edit && held != value && *held == pull.number
                })
            };
            state = match pull.kind {
                Kind::Refresh if is_unseen && pull.key == result.key => return State::Stale,
                Kind::Widened if is_unseen && pull.key == result.key && state == State::Behind => {
                    return State::Stale;
                }
                Kind::Waived => state,
                _ if !pull.edits.iter().any(is_missed) => state,
                Kind::Deferred => State::Behind,
                Kind::Undeclared if self.defers_landed => State::Behind,
                _ => return State::Stale,
            };
        }
        let has_landed = |number: &usize| self.landed.iter().any(|pull| pull.number == *number);
        let has_own_edit = result.values.values().any(|value| *value > 0 && !has_landed(&(value % 100)));
        if has_own_edit { State::Stale } else { state }
    }

    fn state(&self, key: &str) -> State {
        let states =
            self.results.iter().filter(|result| result.key == key).map(|result| self.state_of(result));
        states.fold(State::Stale, |best, state| if state > best { state } else { best })
    }
}

struct Play {
    lab: Lab,
    rng: Rng,
    model: Model,
    open: Vec<Pull>,
    story: Vec<String>,
}

impl Play {
    fn new(seed: u64) -> Self {
        let (lab, mut rng) = (Lab::empty(), Rng::with_seed(seed));
        let defers_landed = seed % 2 == 1;
        lab.write(
            SETTINGS,
            &format!(
                "command: bash jobs/$NAME.sh\noutputs: [result.json]\ndefer-landed: {defers_landed}\n\
                 build: {{ command: grep export {SOURCE} >program, outputs: [program] }}\n"
            ),
        );
        lab.write(MASTER, "");
        // The lines are apart only so that git itself can merge them.
        lab.write(LIBRARY, "export A=0\n\nexport B=0\n\nexport C=0\n\n");
        lab.write(SOURCE, "export BUILT=0\n\nNotes:\n");
        lab.write(OBSERVED, "export SEEN=0\n");
        lab.write("perf-changelog.yaml", "- { config-keys: ['*'], description: [First], pr-link: XXX }\n");
        lab.write(".gitattributes", "perf-changelog.yaml merge=ixbuild\n");
        let model = Model { defers_landed, ..Model::default() };
        let mut play = Self { rng: rng.fork(), model, lab, open: Vec::new(), story: Vec::new() };
        for name in ["red", "teal"] {
            play.add_key(name);
            play.model.keys.push(name.to_owned());
            play.model.measure(name, None);
        }
        play.lab.start_git();
        play.lab.git("config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'");
        play.lab.ix("run").exits(0);
        play
    }

    fn add_key(&self, name: &str) {
        let [one, two] = variables(name);
        self.lab.write(&format!("configs/{name}-master.yaml"), &key(name, "1"));
        self.lab.append(LIBRARY, &format!("tune_{name}() {{\n  export {one}=0\n\n  export {two}=0\n}}\n"));
        self.lab.write(
            &format!("jobs/{name}.sh"),
            &format!(
                "source {LIBRARY}\ntune_{name}\nprintenv {one} {two} A B C >result.json\n\
                 cat program >>result.json\n\
                 awk 'BEGIN {{ getline line <(\"tun\" \"ing\"); print line }}' >>result.json\n"
            ),
        );
    }

    fn set(&self, name: &str, value: usize) {
        let file = match name {
            "BUILT" => SOURCE,
            "SEEN" => OBSERVED,
            _ => LIBRARY,
        };
        let text = self.lab.read(file);
        let line = text.lines().find(|line| line.contains(&format!("export {name}="))).unwrap();
        self.lab.replace(
            file,
            &format!("{line}\n"),
            &format!("{}={value}\n", line.split_once('=').unwrap().0),
        );
    }

    /// Two open pull requests never edit one line, so they merge without help.
    fn propose(&mut self, number: usize) {
        use Kind::*;
        let kind = self
            .rng
            .choice([
                Declared, Declared, NewKey, Widened, Refresh, Waived, Waived, Deferred, Undeclared, Comment,
            ])
            .unwrap();
        // The newest edit of shared variables may be a revert itself. Reverting that lands the first edit again.
        let is_shared = |pull: &&Pull| matches!(pull.kind, Waived | Deferred | Undeclared);
        let is_free = |name: &String| !self.open.iter().any(|pull| pull.edits.contains_key(name));
        let newest = self.model.landed.iter().rfind(is_shared).filter(|pull| pull.edits.keys().all(is_free));
        let reverted = newest.filter(|_| self.rng.u8(..3) == 0).cloned();
        let kind = if reverted.is_some() { Undeclared } else { kind };
        let key = if kind == NewKey {
            format!("k{number}x")
        } else {
            self.rng.choice(&self.model.keys).unwrap().clone()
        };
        let mut names = match kind {
            Declared => variables(&key).to_vec(),
            Waived | Deferred | Undeclared => SHARED.map(str::to_owned).to_vec(),
            _ => Vec::new(),
        };
        names.retain(is_free);
        self.rng.shuffle(&mut names);
        names.truncate(self.rng.usize(1..=2));
        let has_no_edit = names.is_empty() && !matches!(kind, NewKey | Widened | Refresh | Comment);
        if has_no_edit
            || matches!(kind, NewKey | Widened | Comment) && self.open.iter().any(|pull| pull.kind == kind)
        {
            return;
        }
        let lab = self.lab.clone();
        let new_values = || names.into_iter().map(|name| (name, number)).collect();
        let edits: Values = reverted.as_ref().map_or_else(new_values, |pull| pull.replaced.clone());
        let mut replaced = self.model.measurement(&key, None).values;
        replaced.retain(|name, _| edits.contains_key(name));
        let reverts = reverted.map(|pull| pull.number);
        let mut pull = Pull { number, kind, key, edits, replaced, reverts, has_later_edit: false };
        lab.git(&format!("switch -qc pull{number} main"));
        for (name, &value) in &pull.edits {
            self.set(name, value);
            if self.rng.bool() && reverts.is_none() {
                lab.commit();
            }
        }
        match kind {
            NewKey => self.add_key(&pull.key),
            Comment => lab.append(SOURCE, &format!("Note {number}\n")),
            Widened => lab.replace(
                &format!("configs/{}-master.yaml", pull.key),
                "[1",
                &format!("[1, {}", 10 + number),
            ),
            _ => {}
        }
        if self.rng.bool() {
            lab.commit();
        }
        let flags = match kind {
            Refresh => format!("--rerun {}", pull.key),
            Waived => "--perf-neutral".to_owned(),
            Deferred => "--defer".to_owned(),
            _ => String::new(),
        };
        if !matches!(kind, Undeclared | Comment) {
            lab.ix(&format!("changelog add -m 'Change {number}' {flags}")).exits(0).says("Added");
        }
        lab.commit();
        if matches!(kind, Declared | NewKey | Widened | Refresh) && self.rng.u8(..4) > 0 {
            lab.ix(&format!("run {}/size1 --force", pull.key)).exits(0);
            self.model.measure(&pull.key, Some(&pull));
            if kind == Declared && self.rng.u8(..4) == 0 {
                let (name, value) = pull.edits.iter_mut().next().unwrap();
                (*value, pull.has_later_edit) = (100 + number, true);
                self.set(name, *value);
                lab.commit();
            }
        }
        lab.git("switch -q main");
        self.story.push(format!("open {pull:?}"));
        self.open.push(pull);
    }

    /// What `check --base` and `plan --base` say of each key on a trial merge, for a result of main's tip.
    fn predict(&self, branch: &str) -> BTreeMap<String, State> {
        let lab = &self.lab;
        lab.git(&format!("switch -q --detach main && git merge -q --no-ff --no-edit {branch}"));
        lab.ix("run --step build --base main").exits(0);
        let report = lab.ix("check --base main --format json").json();
        let mut states =
            BTreeMap::from_iter(self.model.observed.iter().map(|key| (key.clone(), State::Fresh)));
        let mut lower = |key: &Value, to: State| {
            if let Some(state) = states.get_mut(key.as_str().unwrap()).filter(|state| to < **state) {
                *state = to;
            }
        };
        for finding in report["findings"].as_array().unwrap() {
            let state = match finding["rule"].as_str().unwrap() {
                "deferral" => State::Behind,
                "undeclared-change" if finding["hint"].to_string().contains("will be behind") => {
                    State::Behind
                }
                "undeclared-change" => State::Stale,
                "refresh" if finding["message"].to_string().contains("again") => State::Stale,
                _ => continue,
            };
            finding["keys"].as_array().unwrap().iter().for_each(|key| lower(key, state));
        }
        for job in lab.jobs("'*/size1' --base main") {
            if job["declared"] == true && job["change"] == "changed" {
                lower(&job["key"], State::Stale);
            }
        }
        lab.git("switch -q main");
        states.retain(|key, _| self.model.keys.contains(key));
        states
    }

    fn land(&mut self, seed: u64) {
        let pull = self.open.swap_remove(self.rng.usize(..self.open.len()));
        let branch = format!("pull{}", pull.number);
        let predicted = self.predict(&branch);
        let of_tip = Vec::from_iter(predicted.keys().map(|key| self.model.measurement(key, None)));
        let mut ways = vec![
            format!("merge -q --squash {branch} && git commit -qm Squash"),
            format!("merge -q --no-ff --no-edit {branch}"),
        ];
        // Once a branch's commits lie in a row on main, nothing says that a later edit with no entry was its own.
        if !(pull.has_later_edit && self.model.defers_landed) {
            ways.push(format!(
                "rebase -q main {branch} && git switch -q main && git merge -q --ff-only {branch}"
            ));
            // Only the order of entries tells which parent of such a merge was main.
            ways.extend((!matches!(pull.kind, Kind::Undeclared | Kind::Comment)).then(|| {
                format!("switch -q {branch} && git merge -q --no-edit main && git switch -q main && git merge -q --ff-only {branch}")
            }));
        }
        let way = self.rng.choice(ways).unwrap();
        self.story.push(format!("land {}: {way}", pull.number));
        self.lab.git(&format!("{way} && git branch -qD {branch} && git reflog expire --expire=now --all && git gc -q --prune=now"));
        self.model.keys.extend((pull.kind == Kind::NewKey).then(|| pull.key.clone()));
        self.model.landed.push(pull);
        let actual = of_tip.iter().map(|result| (result.key.clone(), self.model.state_of(result)));
        assert_eq!(predicted, actual.collect(), "seed {seed}\n{}", self.story.join("\n"));
        self.lab.ix("run --step build").exits(0);
    }

    fn check(&mut self, seed: u64) {
        let jobs = self.lab.jobs("'*/size1'");
        assert_eq!(jobs.len(), self.model.keys.len());
        assert_eq!(jobs, self.lab.jobs("'*/size1' --head main"), "seed {seed}");
        for job in jobs {
            let key = job["key"].as_str().unwrap();
            let state = match (job["action"] == "reuse", job["behind"] == true) {
                (false, _) => State::Stale,
                (true, true) => State::Behind,
                (true, false) => State::Fresh,
            };
            assert_eq!(
                state,
                self.model.state(key),
                "seed {seed}, {key}: {}\n{}",
                job["reasons"],
                self.story.join("\n")
            );
            if state != State::Fresh && self.model.observed.contains(key) && self.rng.u8(..4) == 0 {
                let folder = format!("../import{}", self.story.len());
                self.lab.write(&format!("{folder}/{key}/size1/result.json"), &folder);
                self.lab.ix(&format!("import {folder} --measured main")).exits(0);
                self.model.results.push(self.model.measurement(key, None));
                self.story.push(format!("import {key}"));
            } else if state == State::Stale && self.rng.bool() {
                self.lab.ix(&format!("run {key}/size1")).exits(0);
                self.model.measure(key, None);
                self.story.push(format!("measure {key}"));
            }
        }
    }
}

#[test]
fn every_way_of_landing_agrees_with_the_model() {
    let seeds = std::env::var("TEST_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let first = std::env::var("TEST_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + seeds {
        let (mut play, mut number) = (Play::new(seed), 0);
        while number < PULLS || !play.open.is_empty() {
            if number < PULLS && (play.open.is_empty() || play.open.len() < 3 && play.rng.bool()) {
                number += 1;
                play.propose(number);
            } else {
                play.land(seed);
                play.check(seed);
            }
        }
    }
}
