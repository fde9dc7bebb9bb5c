//! What a job wrote is not thrown away, and mistakes that can be seen cost no job.

use crate::lab::{Lab, SETTINGS};

fn files(lab: &Lab, folder: &str) -> String {
    lab.bash(&format!("cd {folder}; find . -type f -printf '%P\\n' | sort | xargs"))
        .exits(0)
        .out
        .trim()
        .to_owned()
}

#[test]
fn what_a_rejected_job_wrote_can_be_fetched() {
    let mistakes = [
        ("[result.json]", "[reslt.json]", "it wrote no reslt.json"),
        ("outputs:", "accept: 'false'\noutputs:", "`accept` refused"),
        ("outputs:", "accept: 'false'\ncleanup: rm -r result.json logs\noutputs:", "`accept` refused"),
    ];
    for (old, new, why) in mistakes {
        let lab = Lab::new();
        lab.replace(SETTINGS, old, new);
        lab.append("jobs/teal.sh", "mkdir logs; echo up >logs/server; echo login >.netrc\n");
        lab.ix("run teal").exits(1).says(why).says("It wrote logs/server, result.json.");
        lab.git("clean -qffdx");
        lab.ix("log teal --out fetched").exits(0);
        assert_eq!(files(&lab, "fetched"), "logs/server result.json");
        assert_eq!(lab.json("fetched/result.json")["speed"], 7);
    }
}

#[test]
fn a_failure_keeps_no_more_than_the_limit() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "truncate -s 300M core; exit 3\n");
    lab.ix("run teal").exits(1).says("1 file did not fit what is kept of a failure: core");
    lab.ix("log teal --out fetched").exits(0);
    assert_eq!(files(&lab, "fetched"), "result.json");
}

#[test]
fn a_failed_jobs_folder_stays_until_the_job_runs_again() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "pwd >\"$OUTSIDE/folder\"; test -e \"$OUTSIDE/mended\"\n");
    lab.ix("run teal").exits(1);
    let folder = lab.read("../folder").trim().to_owned();
    assert_eq!(files(&lab, &folder), "configs/ixbuild.yaml jobs/lib.sh jobs/teal.sh result.json");
    lab.write("../mended", "");
    lab.ix("run teal").exits(0);
    assert_eq!(lab.bash("ls .ixcache/jobs").out, "slot-1\n");
}

#[test]
fn an_accept_that_cannot_start_costs_one_job() {
    let lab = Lab::new();
    lab.append(SETTINGS, "accept: jqq . result.json\n");
    lab.ix("run --retries 2").exits(1).says("`accept` cannot be run");
    assert_eq!(lab.ran(), "red1");
}

#[test]
fn mistakes_in_the_settings_stop_the_run_beforehand() {
    let mistakes = [
        ("accept: test -s \"result.json\n", "`accept` is not valid bash"),
        ("cleanup: if true; then rm x\n", "`cleanup` is not valid bash"),
        ("cleanup: bash jobs/clen.sh\n", "`cleanup` runs jobs/clen.sh, which does not exist"),
        ("overrides: [{ outputs: [result$SISE.json] }]\n", "did you mean `SIZE`?"),
        ("secrets: [OUTSID]\n", "did you mean `OUTSIDE`?"),
        ("slurm: { local: [--array=1-4] }\n", "with `--array`"),
        ("inputs: ['!jobs/red.sh', jobs]\n", "has nothing to take away from"),
    ];
    for (setting, message) in mistakes {
        let lab = Lab::new();
        lab.append(SETTINGS, setting);
        lab.ix("run --all").exits(2).says(message).says("configs/ixbuild.yaml:4");
        assert_eq!(lab.ran(), "");
    }
}

#[test]
fn a_pattern_with_an_exclamation_mark_makes_exceptions() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "[result.json]", "[result.json, out, '!out/*.tmp', out/keep.tmp]");
    lab.append(SETTINGS, "inputs: [data, '!data/*.md']\n");
    lab.append("jobs/teal.sh", "mkdir out; echo x | tee out/{a.txt,b.tmp,keep.tmp}\n");
    lab.bash("mkdir data; touch data/{set.csv,notes.md}").exits(0);
    lab.runs("teal --out ../got", "teal1");
    assert_eq!(files(&lab, "../got/teal/size1"), "out/a.txt out/keep.tmp result.json");
    for (file, ran) in [("data/notes.md", ""), ("data/set.csv", "teal1")] {
        lab.write(file, "edited");
        lab.runs("teal", ran);
    }
}

#[test]
fn out_and_export_remove_only_what_they_wrote() {
    for (command, folder) in [("run teal", "../out/teal/size1"), ("export teal", "../out/outputs/teal/size1")]
    {
        let lab = Lab::new();
        lab.replace(SETTINGS, "[result.json]", "['*.json']");
        lab.append("jobs/teal.sh", "echo {} | tee old.json >edited.json\n");
        let deliver = || lab.bash(&format!("ixbuild run teal; ixbuild {command} --out ../out")).exits(0);
        deliver();
        for file in ["mine.json", "edited.json", "result.json"] {
            lab.write(&format!("{folder}/{file}"), "mine");
        }
        lab.write("jobs/teal.sh", "source jobs/lib.sh\nreport 8\n");
        lab.ix("cache gc --older-than 0").exits(0).says("Dropped 1 result ");
        deliver().says("result.json.~1~");
        assert_eq!(files(&lab, folder), "edited.json mine.json result.json result.json.~1~");
        assert_eq!(lab.json(&format!("{folder}/result.json"))["speed"], 8);
    }
}

#[test]
fn a_refused_export_leaves_the_last_one_standing() {
    let lab = Lab::new();
    lab.bash("ixbuild run; ixbuild export --out ../out; cp -r ../out ../before").exits(0);
    lab.append("jobs/teal.sh", "env echo\n");
    lab.ix("export --out ../out").exits(1).says("left as it was");
    lab.bash("diff -r ../out ../before").exits(0);
}
