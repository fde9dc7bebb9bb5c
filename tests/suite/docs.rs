//! The manual: its commands work as they stand, its links lead somewhere, and its generated pages are current.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::lab::{Lab, Ran, files_under};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn page(path: &str) -> String {
    std::fs::read_to_string(format!("{PROJECT}/{path}")).unwrap()
}

fn blocks(text: &str, language: &str) -> Vec<String> {
    let starts = text.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
    starts.iter().map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// The tests have a home folder of their own, and Rust lies in the caller's.
pub fn with_rust(lab: Lab) -> Lab {
    let home = PathBuf::from(std::env::var("HOME").unwrap());
    let folder = |name, usual| std::env::var_os(name).map_or(home.join(usual), PathBuf::from);
    lab.with("CARGO_HOME", folder("CARGO_HOME", ".cargo"))
        .with("RUSTUP_HOME", folder("RUSTUP_HOME", ".rustup"))
}

/// Runs a recipe's commands in a copy of its example. The settings must then be those that it shows.
fn follow(lab: Lab, recipe: &str, example: &str) -> Ran {
    let text = page(&format!("docs/recipes/{recipe}.md"));
    lab.bash(&format!("cp -rT {PROJECT}/examples/{example} .")).exits(0);
    let ran = lab.bash(&blocks(&text, "sh").concat()).exits(0);
    let shown = blocks(&text, "yaml").swap_remove(0);
    assert_eq!(lab.bash("git show HEAD:ixbuild.yaml || cat ixbuild.yaml").out, shown);
    ran
}

#[test]
#[ignore = "needs hyperfine"]
fn the_recipe_for_make_works() {
    follow(Lab::empty(), "make", "make-hyperfine").says("0 ran, 4 reused").says("Worse: sort is ");
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn the_recipe_for_pytest_benchmark_works() {
    let lab = Lab::empty();
    lab.bash("mkdir ../bin; ln -s /usr/bin/python3 ../bin").exits(0);
    follow(lab, "pytest-benchmark", "pytest-benchmark").says("Worse: unique ").says("Skipped 1 job");
}

#[test]
#[ignore = "needs Cargo, and downloads Criterion"]
fn the_recipe_for_criterion_works() {
    follow(with_rust(Lab::empty()), "criterion", "criterion").says("Worse: words (count) is ");
}

#[test]
#[ignore = "needs Go"]
fn the_recipe_for_go_works() {
    let lab = Lab::empty();
    follow(lab.clone(), "go", "go").says("Worse: join ").says("Skipped 1 job");
    lab.commit();
    lab.replace("join/join.go", "returns the words", "gives the words");
    lab.ix("compare --measure").exits(0).says("Skipped 2 jobs");
}

/// It answers as llama-server does, at once.
const SERVER: &str = r#"#!/usr/bin/env python3
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"tokens": [1]}' if self.path == "/tokenize" else b'data: {"tokens_predicted": 32}\n')
    do_POST = do_GET
http.server.ThreadingHTTPServer.request_queue_size = 64
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"#;

#[test]
#[ignore = "needs curl"]
fn the_recipe_for_an_llm_server_works() {
    let lab = Lab::empty();
    lab.write("../bin/llama-server", SERVER);
    lab.bash("chmod +x ../bin/*").exits(0);
    follow(lab, "llm-server", "llama-cpp").says("8 ran, 0 reused").says("1 ran, 8 reused");
}

#[test]
fn the_tutorials_commands_work() {
    let ran = Lab::empty().bash(&blocks(&page("docs/tutorial.md"), "sh").concat()).exits(0);
    ran.says("Worse: bench is ").says("0 ran, 2 reused").says("1 ran, 2 reused");
}

#[test]
fn the_walk_through_the_changelog_works() {
    let ran = Lab::empty().bash(&blocks(&page("docs/fleets/spending.md"), "sh").concat()).exits(0);
    let totals = ran.out.lines().filter_map(|line| line.split_once(" reused, in").map(|(totals, _)| totals));
    assert_eq!(Vec::from_iter(totals), ["3 ran, 0", "1 ran, 3", "4 ran, 0", "0 ran, 4", "4 ran, 0"]);
}

#[test]
fn the_job_for_gitlab_gates_a_merge_request() {
    let origin = Lab::new();
    origin.git("switch -qc pull");
    origin.replace("jobs/teal.sh", "7", "3");
    origin.commit();
    let clone = origin.cloned("runner");
    clone.git("switch -q --detach && git branch -D pull && git remote remove origin");
    let job = blocks(&page("docs/guides/ci.md"), "yaml")
        .into_iter()
        .find(|block| block.contains("CI_MERGE"))
        .unwrap();
    let script = String::from_iter(
        job.split_inclusive('\n')
            .filter_map(|line| line.strip_prefix("    - "))
            .filter(|line| !line.starts_with("if:")),
    );
    let runner = clone.with("CI_MERGE_REQUEST_DIFF_BASE_SHA", origin.git("rev-parse main"));
    runner.bash(&script).exits(1).says("Worse: speed of teal");
    runner.with("CI_MERGE_REQUEST_LABELS", "bug,slower-ok").bash(&script).exits(0);
}

/// A section for this command, and one for each command under it.
fn reference(lab: &Lab, command: &str) -> String {
    let help = lab.ix(&format!("{command} --help")).exits(0).out;
    let help = String::from_iter(help.lines().map(|line| format!("{}\n", line.trim_end())));
    // Commands are listed between the usage and the options.
    let listing = help.split("\n\n").skip_while(|part| !part.starts_with("Usage:")).skip(1);
    let listing = listing.take_while(|part| !part.starts_with("Options:") && !part.starts_with("Arguments:"));
    let names = listing.flat_map(str::lines).filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names
        .filter(|name| !["", "help"].contains(name))
        .map(|name| reference(lab, &format!("{command} {name}")));
    format!("\n## `ixbuild{command}`\n\n```text\n{help}```\n{}", String::from_iter(below))
}

#[test]
fn the_generated_pages_are_current() {
    let (lab, commands) = (Lab::empty(), page("docs/reference/commands.md"));
    let introduction = commands.split("\n## `ixbuild`").next().unwrap();
    for (path, text) in [
        ("docs/reference/commands.md", introduction.to_owned() + &reference(&lab, "")),
        ("docs/settings.schema.json", lab.ix("print schema").exits(0).out),
    ] {
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(format!("{PROJECT}/{path}"), &text).unwrap();
        }
        assert!(page(path) == text, "{path} is outdated: run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn the_reference_names_every_setting() {
    let (schema, reference) = (page("docs/settings.schema.json"), page("docs/reference/settings.md"));
    let schema: serde_json::Value = serde_json::from_str(&schema).unwrap();
    let mut names = schema["properties"].as_object().unwrap().keys();
    assert_eq!(names.find(|name| !reference.contains(&format!("`{name}`"))), None);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (link, root) = (Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap(), Path::new(PROJECT));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        String::from_iter(words.chars().filter(|char| char.is_alphanumeric() || *char == '-'))
    };
    let mut pages = [files_under(&root.join("docs")), files_under(&root.join("examples"))].concat();
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let mut broken = Vec::new();
    for file in pages.iter().filter(|file| file.extension().is_some_and(|ending| ending == "md")) {
        for found in link.captures_iter(&std::fs::read_to_string(file).unwrap()) {
            let target = if found[1].is_empty() { file.clone() } else { file.with_file_name(&found[1]) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let has_heading = text.lines().any(|line| line.starts_with('#') && anchor(line) == found[2]);
            if !target.exists() || !found[2].is_empty() && !has_heading {
                broken.push(format!("{}: {}", file.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
