use ixbuild_sweep::snapshot::{Snapshot, Workspace};

use crate::lab::{Lab, MASTER, key};

#[test]
fn only_undeclared_changes_after_the_last_declaration_count() {
    let lab = Lab::new();
    let start = lab.commit();
    lab.append("jobs/red.sh", "env echo overtaken\n");
    let overtaken = lab.commit();
    lab.entry("red, teal", "");
    let declared = lab.commit();
    lab.append("jobs/red.sh", "env echo waived\n");
    lab.entry("red", "perf-neutral: true,");
    lab.commit();
    lab.append("jobs/teal.sh", "env echo own\n");
    let own = lab.commit();
    lab.replace("jobs/lib.sh", "SIZE *", "2 * SIZE *");
    let shared = lab.commit();

    let audit = lab.ix("audit --format json").exits(0).json();
    let commits = |key: usize| {
        audit["keys"][key]["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["commit"]["id"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (&audit["keys"][0]["key"], &audit["keys"][0]["declared"]["id"]),
        (&"teal".into(), &declared.into())
    );
    assert_eq!((commits(0), commits(1)), (vec![&*own, &shared], vec![&*shared]));
    assert_eq!(lab.ix("audit red --all --format json").exits(0).json()["keys"][0]["changes"][0]["jobs"], 2);
    assert_eq!(lab.ix("audit red --format json").json()["keys"][0]["changes"][0]["own"], false);
    lab.ix("audit").exits(0).says("jobs/teal.sh changed").omits(&overtaken[..9]);
    lab.ix(&format!("audit --since {start} --format markdown"))
        .exits(0)
        .says(&overtaken[..9])
        .says("3 of 5 commits");
}

#[test]
fn a_drift_shows_the_first_edit_that_its_jobs_reach() {
    let lab = Lab::new();
    let weights =
        "if [[ $NAME == red ]]; then\n  WEIGHTS=red-v1\nelse\n  WEIGHTS=teal-v1\nfi\nexport WEIGHTS\n";
    lab.append("jobs/lib.sh", weights);
    lab.entry("red, teal", "");
    lab.commit();
    lab.write("jobs/lib.sh", &lab.read("jobs/lib.sh").replace("-v1", "-v2"));
    lab.commit();
    lab.ix("audit teal").says("line 8: WEIGHTS=teal-v1 -> WEIGHTS=teal-v2").omits("red-v");
}

#[test]
fn history_reads_the_same_in_pieces_as_whole() {
    let masters = [
        format!("# keys\n{}\n# more\n{}", key("red", "1, 2"), key("teal", "1")),
        format!("---\n{}{}", key("red", "1"), key("red", "3")),
        key("red", "1").replace("red:\n", "red: &red\n") + "teal:\n  <<: *red\n  name: teal\n",
        "red:\n  name: \"one\nteal: two\"\n  scenarios:\n    matrix:\n    - { size: 1 }\n".to_owned(),
        format!("\u{feff}{}", key("red", "4").replace('\n', "\r\n")),
    ];
    let lab = Lab::new();
    let commits = masters.map(|master| {
        lab.write(MASTER, &master);
        lab.commit()
    });
    let workspace = Workspace::find(&lab.root, false).unwrap();
    let head = workspace.present(workspace.tree.clone()).unwrap().config;
    let jobs = |snapshot: Snapshot| -> Vec<_> {
        snapshot.default_jobs().into_iter().map(|job| format!("{:?}", snapshot.job(job))).collect()
    };
    for commit in commits.map(|commit| workspace.repo("").unwrap().resolve(&commit).unwrap()) {
        assert_eq!(
            jobs(workspace.past(commit, &head.settings).unwrap()),
            jobs(workspace.base(commit, &head).unwrap())
        );
    }
}

/// Audit carries analyses from one commit to the next. A plan of each commit starts afresh.
#[test]
fn audit_finds_the_commits_that_fresh_plans_tell_apart() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "python3 py/main.py\ntool helper r.yaml\n[ -x flag ] && env echo\n");
    let edits = [
        "mkdir py; echo 'import one' >py/main.py; touch py/one.py py/two.py helper flag a.sh b.sh; echo 'a: 1' >r.yaml",
        "echo 'x = 1' >py/two.py",
        "echo 'import two' >py/one.py",
        "echo 'x = 2' >py/two.py",
        "echo '# note' >>py/two.py",
        "printf '#!/bin/bash\\nf=b; bash $f.sh\\n' >helper",
        "echo 'echo b' >b.sh",
        "echo 'run: bash a.sh' >r.yaml",
        "echo 'echo a' >a.sh",
        "echo '# note' >>a.sh",
        "chmod +x flag",
        "echo >py/one.py",
        "echo 'x = 3' >py/two.py",
        "echo 'echo end' >>jobs/teal.sh",
    ];
    let (mut before, mut expected) = (lab.planned("teal --head HEAD", "fingerprint"), Vec::new());
    for edit in edits {
        lab.bash(edit).exits(0);
        let (commit, after) = (lab.commit(), lab.planned("teal", "fingerprint"));
        expected.extend((std::mem::replace(&mut before, after) != before).then_some(commit));
    }
    let audit = lab.ix("audit teal --format json").exits(0).json();
    let changes = audit["keys"][0]["changes"].as_array().unwrap().iter();
    let mut found: Vec<_> = changes.map(|change| change["commit"]["id"].as_str().unwrap()).collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!((found, expected.len()), (expected.iter().map(String::as_str).collect(), 11));
}
