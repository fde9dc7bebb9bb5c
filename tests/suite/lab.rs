//! A small workspace in a git repository, whose jobs say that they ran.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

pub const SETTINGS: &str = "configs/ixbuild.yaml";
pub const MASTER: &str = "configs/lab-master.yaml";
pub const LOG: &str = "perf-changelog.yaml";
pub const ALL: &str = "red1 red2 teal1";

#[derive(Clone)]
pub struct Lab {
    home: Arc<TempDir>,
    pub root: PathBuf,
    env: Vec<(String, String)>,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    /// Asserts all of standard output and all of standard error, as [`masked`] leaves them. A text that starts with a
    /// line break may be indented.
    #[track_caller]
    pub fn shows(self, out: &str, err: &str) -> Self {
        let (actual, expected) =
            ([&self.out, &self.err].map(|text| masked(text)), [out, err].map(unindented));
        let [now, wanted] = [&actual, &expected].map(|streams| streams.join("\n--- standard error\n") + "\n");
        assert!(actual == expected, "\n{}", similar::TextDiff::from_lines(&wanted, &now).unified_diff());
        self
    }

    /// Asserts all of standard output, and that there is no error, warning or note.
    #[track_caller]
    pub fn prints(self, out: &str) -> Self {
        self.shows(out, "")
    }

    /// Asserts that the input was refused with exactly this error, and nothing else was printed.
    #[track_caller]
    pub fn refuses(self, err: &str) -> Self {
        self.exits(2).shows("", err)
    }

    /// Asserts how standard output starts.
    #[track_caller]
    pub fn starts(self, text: &str) -> Self {
        assert!(self.out.starts_with(text), "no `{text}` at the start of:\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "`{text}` in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|why| panic!("{why}:\n{}\n{}", self.out, self.err))
    }
}

/// Output with a placeholder for each thing that varies between runs, and without the progress lines of `run`.
fn masked(text: &str) -> String {
    static VARYING: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            (r"(?m)^\[\d+/\d+\] .*\n", ""),
            (r"/\S*/\.tmp\w{6}", "[tmp]"),
            (r"\b[0-9a-f]{9,}\b", "[id]"),
            (r"\d{4}-\d\d-\d\d \d\d:\d\d", "[time]"),
            (r"\b[\d.]+ (s|min)\b", "[duration]"),
            (r"[\d.]+ KiB", "[size]"),
        ]
        .map(|(pattern, placeholder)| (Regex::new(pattern).unwrap(), placeholder))
    });
    let mask = |text: String, (pattern, placeholder): &(Regex, &str)| {
        pattern.replace_all(&text, *placeholder).into_owned()
    };
    VARYING.iter().fold(text.to_owned(), mask).trim_end_matches('\n').to_owned()
}

fn unindented(text: &str) -> String {
    let Some(text) = text.strip_prefix('\n') else { return text.to_owned() };
    let indent = text.len() - text.trim_start().len();
    Vec::from_iter(text.lines().map(|line| line.get(indent..).unwrap_or_default())).join("\n")
}

#[track_caller]
pub fn finish(command: &mut Command) -> Ran {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|why| panic!("{command:?}: {why}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(180), "it never came about");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn server(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run this under .ci/with-servers.sh"))
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

impl Lab {
    pub fn empty() -> Self {
        let home = Arc::new(tempfile::tempdir().unwrap());
        let lab = Self { root: home.path().join("work"), home, env: Vec::new() };
        fs::create_dir(&lab.root).unwrap();
        lab
    }

    /// Two keys, `red` at sizes 1 and 2 and `teal` at size 1, with a script each and a library between them.
    pub fn new() -> Self {
        let lab = Self::empty();
        lab.write(
            SETTINGS,
            "command: bash jobs/$NAME.sh\noutputs: [result.json]\npass-env: [OUTSIDE, API_TOKEN]\n",
        );
        lab.write(MASTER, &format!("{}{}", key("red", "1, 2"), key("teal", "1")));
        lab.write("jobs/lib.sh", "report() {\n  echo \"$NAME$SIZE\" >>\"$OUTSIDE/ran\"\n  echo \"{\\\"speed\\\": $((SIZE * $1))}\" >result.json\n}\n");
        lab.write("jobs/red.sh", "source jobs/lib.sh\nreport 10\n");
        lab.write("jobs/teal.sh", "source jobs/lib.sh\nreport 7\n");
        lab.write(LOG, "- config-keys:\n    - red\n    - teal\n  description:\n    - \"First\"\n  pr-link: https://example.test/o/r/pull/1\n");
        lab.start_git();
        lab
    }

    pub fn start_git(&self) {
        self.git("init -q -b main");
        self.commit();
    }

    /// A clone beside this one, with a store of its own.
    pub fn cloned(&self, name: &str) -> Self {
        self.git(&format!("clone -q . ../{name}"));
        self.in_folder(name)
    }

    /// The workspace in another folder beside this one.
    pub fn in_folder(&self, name: &str) -> Self {
        Self { root: self.outside(name), ..self.clone() }
    }

    pub fn with(&self, name: &str, value: impl AsRef<Path>) -> Self {
        let mut lab = self.clone();
        lab.env.push((name.to_owned(), value.as_ref().display().to_string()));
        lab
    }

    /// A path beside the workspace. Jobs know the folder as `$OUTSIDE`.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_else(|why| panic!("{path}: {why}"))
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    pub fn write(&self, path: &str, text: &str) {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, &(self.read(path) + text));
    }

    #[track_caller]
    pub fn replace(&self, path: &str, old: &str, new: &str) {
        assert!(self.read(path).contains(old), "no `{old}` in {path}");
        self.write(path, &self.read(path).replacen(old, new, 1));
    }

    /// Appends a changelog entry. `more` is further fields, each followed by a comma.
    pub fn entry(&self, keys: &str, more: &str) {
        let number = self.read(LOG).len();
        self.append(
            LOG,
            &format!(
                "\n- {{ config-keys: [{keys}], {more} description: [Change {number}], pr-link: XXX }}\n"
            ),
        );
    }

    pub fn command(&self, program: &str) -> Command {
        let binary = Path::new(env!("CARGO_BIN_EXE_ixbuild")).parent().unwrap();
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear();
        command.env(
            "PATH",
            format!(
                "{}:{}:{}",
                self.outside("bin").display(),
                binary.display(),
                std::env::var("PATH").unwrap()
            ),
        );
        command
            .env("HOME", self.home.path())
            .env("OUTSIDE", self.home.path())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.test");
        }
        command.envs(self.env.iter().cloned());
        command
    }

    #[track_caller]
    pub fn bash(&self, script: &str) -> Ran {
        finish(self.command("bash").args(["-e", "-o", "pipefail", "-c", script]))
    }

    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.bash(&format!("git {arguments}")).exits(0).out.trim().to_owned()
    }

    pub fn commit(&self) -> String {
        self.git("add -A && git commit -q --allow-empty -m Change && git rev-parse HEAD")
    }

    #[track_caller]
    pub fn ix(&self, arguments: &str) -> Ran {
        finish(self.command("ixbuild").args(shlex::split(arguments).unwrap()))
    }

    pub fn spawn(&self, arguments: &str) -> Child {
        let mut command = self.command("ixbuild");
        command
            .args(shlex::split(arguments).unwrap())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().unwrap()
    }

    /// The jobs that have run since the last call, in order of name.
    pub fn ran(&self) -> String {
        let text = fs::read_to_string(self.outside("ran")).unwrap_or_default();
        fs::write(self.outside("ran"), "").unwrap();
        let mut jobs: Vec<_> = text.lines().collect();
        jobs.sort_unstable();
        jobs.join(" ")
    }

    /// Asserts that `run` succeeds, and runs exactly these jobs.
    #[track_caller]
    pub fn runs(&self, arguments: &str, expected: &str) -> Ran {
        let ran = self.ix(&format!("run {arguments}")).exits(0);
        assert_eq!(self.ran(), expected, "{}\n{}", ran.out, ran.err);
        ran
    }

    #[track_caller]
    pub fn jobs(&self, arguments: &str) -> Vec<Value> {
        self.ix(&format!("plan {arguments} --format json")).exits(0).json()["jobs"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// One field of each planned job.
    #[track_caller]
    pub fn planned(&self, arguments: &str, field: &str) -> String {
        self.jobs(arguments)
            .iter()
            .map(|job| job[field].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The findings of one rule.
    #[track_caller]
    pub fn findings(&self, arguments: &str, rule: &str) -> Vec<Value> {
        let all = self.ix(&format!("check {arguments} --format json")).json();
        all["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["rule"] == rule)
            .cloned()
            .collect()
    }
}

pub fn key(name: &str, sizes: &str) -> String {
    format!("{name}:\n  name: {name}\n  scenarios:\n    matrix:\n      - {{ size: [{sizes}] }}\n")
}
