//! Analyses of trees that exist only in memory.

mod effects;
mod python;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use ixbuild_core::job::Env;
use ixbuild_core::tree::Tree;

use crate::analyzer::Analyzer;
use crate::assumptions::Assumptions;
use crate::dependencies::EntryPoint;
use crate::memo::{Analysis, Memo};
use crate::notes::NoteKind;
use crate::worker::Worker;

const COMMAND: &str = "bash main.sh";

fn analyzer<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>, memo: &Arc<Memo>) -> Analyzer {
    Analyzer::new(Arc::new(Tree::in_memory(files)), Assumptions::default(), memo.clone())
}

fn analyse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>, memo: &Arc<Memo>) -> Arc<Analysis> {
    Worker::new(&analyzer(files, memo)).analyse(&EntryPoint::new(COMMAND, &Env::new())).unwrap()
}

/// Which of `a.txt`, `b.txt` and `data/c.txt` count for a script. Nothing may have been widened to find them.
#[track_caller]
fn inputs_of(script: &str) -> String {
    let files = [("main.sh", script), ("a.txt", "1"), ("b.txt", "2"), ("data/c.txt", "3")];
    let analysis = analyse(files, &Arc::default());
    assert!(analysis.notes.iter().all(|note| note.kind != NoteKind::Widened), "{:?}", analysis.notes);
    Vec::from_iter(analysis.inputs().into_iter().filter(|path| *path != "main.sh")).join(" ")
}

#[test]
fn a_known_condition_takes_one_arm_and_an_unknown_one_takes_both() {
    assert_eq!(inputs_of("n=1; if [ $n = 1 ]; then cat a.txt; else cat b.txt; fi"), "a.txt");
    assert_eq!(inputs_of("if sleep 1; then cat a.txt; else cat b.txt; fi"), "a.txt b.txt");
}

#[test]
fn models_of_programs_find_what_they_read() {
    for (script, inputs) in [
        ("grep a.txt.bak b.txt", "b.txt"),
        ("sleep a.txt", ""),
        ("env -C data cat c.txt", "data/c.txt"),
        ("cat \"$(dirname data/x)/c.txt\"", "data/c.txt"),
        ("srun --container-image=i --container-mounts=$PWD:/w --container-workdir=/w cat b.txt", "b.txt"),
        ("F=a.txt; docker run -v $PWD:/w -e G=b.txt image bash -c 'cat /w/$F /w/$G'", "b.txt"),
    ] {
        assert_eq!(inputs_of(script), inputs, "{script}");
    }
}

#[test]
fn a_clone_is_unpinned_until_a_commit_is_checked_out() {
    let notes = |revision: &str| {
        let script = format!("git clone https://example.test/r\ngit checkout {revision}");
        Vec::from_iter(
            analyse([("main.sh", &*script)], &Arc::default()).notes.iter().map(ToString::to_string),
        )
    };
    assert_eq!(notes("next"), ["git clone https://example.test/r at next (main.sh:1)"]);
    assert_eq!(notes(&"a".repeat(40)), [""; 0]);
}

#[test]
fn the_graph_says_how_a_file_is_reached() {
    let files = [
        ("main.sh", "true\nsource lib.sh\nmeasure"),
        ("lib.sh", "measure() {\n\n  python3 run.py\n}"),
        ("run.py", "import helper"),
        ("helper.py", "open('table.csv')"),
        ("table.csv", "1"),
    ];
    let graphs =
        Worker::new(&analyzer(files, &Arc::default())).graphs(&EntryPoint::new(COMMAND, &Env::new()));
    let route = &graphs.unwrap()[0].routes()["table.csv"];
    let steps = Vec::from_iter(route.iter().map(|(file, line)| (&**file, *line)));
    assert_eq!(steps, [("main.sh", 2), ("lib.sh", 3), ("run.py", 0), ("helper.py", 0)]);
}

#[test]
fn the_memo_serves_any_tree_that_reads_the_same() {
    let memo = Arc::<Memo>::default();
    let main = ("main.sh", "cat a.txt; [ -f flag ] && cat b.txt");
    let first = analyse([main, ("a.txt", "1"), ("b.txt", "1")], &memo);
    assert!(Arc::ptr_eq(&first, &analyse([main, ("a.txt", "1"), ("b.txt", "2"), ("new", "")], &memo)));
    for (changed, other) in [("a.txt", ("a.txt", "2")), ("flag", ("flag", ""))] {
        let analyzer = analyzer([main, ("a.txt", "1"), ("b.txt", "1"), other], &memo);
        assert_eq!(analyzer.changed_path(&first).as_deref(), Some(changed));
    }
}

const PATHS: [&str; 11] = [
    "main.sh",
    "lib.sh",
    "d/a.sh",
    "d/b.txt",
    "d/e/f.txt",
    "run.py",
    "mod.py",
    "d/mod.py",
    "r.yaml",
    "Makefile",
    "d",
];
const SHELL: [&str; 16] = [
    "source lib.sh",
    "bash d/a.sh",
    "cat d/*.txt",
    "cat d/$(hostname).txt",
    "cat \"$(ls)/f.txt\"",
    "[ -f d/b.txt ] && cat r.yaml",
    "[ -d d/e ] || echo none",
    "cd d",
    "cp -r d copy; cat copy/b.txt",
    "python3 run.py",
    "python3 -m mod",
    "tool r.yaml",
    "tool d/",
    "tool Makefile",
    "cat d/../lib.sh",
    "echo 1",
];
const PYTHON: [&str; 5] =
    ["import mod", "import d.mod", "open('d/b.txt')", "import os; os.system('bash d/a.sh')", "x = 1"];
const OTHER: [&str; 4] = ["run: bash d/a.sh", "data: d/e/f.txt", "all: lib.sh", "n: 1"];

/// One memo sees every tree, and is saved and loaded on the way. Each tree is also analysed with no memo.
#[test]
fn the_memo_changes_no_analysis() {
    let (mut hits, mut changes) = (0, 0);
    let seeds = std::env::var("TEST_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, mut memo) = (Rng::with_seed(seed), Arc::<Memo>::default());
        let mut files = BTreeMap::from([("main.sh", String::new())]);
        let mut last = None;
        for _ in 0..60 {
            let path = rng.choice(PATHS).unwrap();
            let lines: &[&str] = match path.rsplit('.').next() {
                Some("sh") => &SHELL,
                Some("py") => &PYTHON,
                _ => &OTHER,
            };
            // `d` is a file or a folder.
            files.retain(|known, _| {
                (*known == "d") == (path == "d") || !known.starts_with('d') || !path.starts_with('d')
            });
            files.insert(
                path,
                (0..rng.usize(1..4)).map(|_| format!("{}\n", rng.choice(lines).unwrap())).collect(),
            );
            if path != "main.sh" && rng.u8(..5) == 0 {
                files.remove(path);
            }
            if rng.u8(..10) == 0 {
                memo = Arc::new(Memo::load(&memo.save(Default::default()), Default::default()).unwrap());
            }
            let tree = || files.iter().map(|(path, text)| (*path, text.as_str()));
            let (before, with, without) =
                (memo.analysed(), analyse(tree(), &memo), analyse(tree(), &Arc::default()));
            assert_eq!(**with, **without, "seed {seed}: {files:#?}");
            hits += usize::from(memo.analysed() == before);
            changes += usize::from(last.replace(with.part.digest()) != Some(with.part.digest()));
        }
    }
    assert!(hits.min(changes) as u64 > 10 * seeds, "{hits} hits, {changes} changes");
}
