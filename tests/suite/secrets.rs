//! Secrets are masked, and measurements are not.

use crate::lab::{Lab, SETTINGS, files_under};

fn passing(variables: &[(&str, &str)], script: &str) -> Lab {
    let lab = variables.iter().fold(Lab::new(), |lab, (name, value)| lab.with(name, value));
    let names: Vec<_> = variables.iter().map(|(name, _)| *name).collect();
    lab.replace(SETTINGS, "API_TOKEN", &names.join(", "));
    lab.write("jobs/teal.sh", script);
    lab
}

#[track_caller]
fn assert_nowhere(lab: &Lab, text: &str) {
    for file in [".ixcache", ".git/ixbuild"].iter().flat_map(|folder| files_under(&lab.root.join(folder))) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(text),
            "{text} in {file:?}"
        );
    }
}

#[test]
fn secrets_reach_no_log_output_or_record_of_a_passed_or_failed_job() {
    for code in [0, 1] {
        let script = format!("set -x; echo \"$API_TOKEN\" | tee result.json other.txt; exit {code}");
        let lab = passing(&[("API_TOKEN", "very-secret-value")], &script);
        lab.ix("run teal")
            .exits(code)
            .omits("very-secret")
            .says("the value of API_TOKEN is masked in result.json");
        lab.ix("log teal").exits(0).says("***");
        assert_nowhere(&lab, "very-secret");
    }
}

#[test]
fn measurements_are_not_masked() {
    let result =
        r#"{"limit": 131072, "budget": 204800, "model": "/models/small", "by": "latency", "ms": 0.24681357}"#;
    let variables = [
        ("MAX_TOKENS", "131072"),
        ("TOKEN_BUDGET", "204800"),
        ("TOKENIZER_ROOT", "/models"),
        ("SORT_KEY", "latency"),
        ("DB_PASSWORD", "24681357"),
    ];
    let lab = passing(&variables, &format!("echo '{result}' >result.json"));
    lab.append(SETTINGS, "secrets: ['!SORT_KEY']\n");
    lab.ix("run teal --out out").exits(0).omits("masked");
    assert_eq!(lab.read("out/teal/size1/result.json").trim(), result);
}

#[test]
fn common_spellings_are_masked_in_logs() {
    let variables = [
        ("GH_PAT", "HUSH/a b+c'ä\"HUSH"),
        ("INDEX_URL", "https://me:HUSH%2Fword@example.test/simple"),
        ("CLOUD_CREDENTIALS", "{\n \"private_key\": \"HUSHkey\"\n}"),
    ];
    let python = "import base64, html, json, os, urllib.parse as u; s = os.environ['GH_PAT']
print(u.quote(s), u.quote_plus(s), json.dumps(s), html.escape(s), u.unquote(os.environ['INDEX_URL']))
print(json.loads(os.environ['CLOUD_CREDENTIALS'])['private_key'])
for start in '', 'a:', 'abc:': print('base64', base64.b64encode((start + s).encode()))";
    let lab = passing(
        &variables,
        "env; printf '%q\\n' \"$GH_PAT\"; (set -x; : \"$GH_PAT\"); python3 spell.py; echo {} >result.json",
    );
    lab.write("spell.py", python);
    lab.ix("run teal").exits(0);
    let log = lab.ix("log teal").omits("HUSH").says("https://me:***@example.test/simple").out;
    assert_eq!(
        log.lines().filter(|line| line.starts_with("base64") && line.contains("***")).count(),
        3,
        "{log}"
    );
}

#[test]
fn an_optional_output_that_cannot_be_masked_is_withheld() {
    let script = "echo {} >result.json; for i in {1..99}; do echo \"$API_TOKEN\"; done >log; echo fine >clean
        tar cf logs.tar log; tar czf logs.tgz log; tar czf logs.clean clean
        python3 -c \"import bz2, lzma, zipfile
for name, module in ('bz2', bz2), ('xz', lzma): module.open('logs.' + name, 'wb').write(open('log', 'rb').read())
zipfile.ZipFile('logs.zip', 'w', zipfile.ZIP_DEFLATED).write('log')\"";
    let lab = passing(&[("API_TOKEN", "very-secret-value")], script);
    lab.append(SETTINGS, "optional-outputs: [logs.*]\n");
    lab.ix("run teal --out out").exits(0).says("logs.tgz is withheld: it holds the value of API_TOKEN");
    assert_eq!(lab.bash("ls out/teal/size1").out, "logs.clean\nresult.json\n");
    assert_nowhere(&lab, "very-secret");
}

#[test]
fn a_required_output_that_cannot_be_masked_fails_its_job_and_stays_in_its_folder() {
    let lab = passing(&[("API_TOKEN", "very-secret-value")], "printf '\\0%s' \"$API_TOKEN\" >result.json");
    lab.ix("run teal").exits(1).says("its output result.json holds the secret API_TOKEN");
    assert_eq!(
        lab.bash("grep -rl very-secret .ixcache .git/ixbuild | cut -d/ -f2,4-").out,
        "jobs/job/result.json\n"
    );
}

#[test]
fn a_failures_other_files_are_not_shared() {
    let lab = Lab::new();
    lab.bash("mkdir ../shared; echo private.env >.gitignore; echo key-5f3a9c >private.env").exits(0);
    lab.append("jobs/teal.sh", "cp private.env run.env; exit 1\n");
    let lab = lab.with("IXBUILD_REMOTE", lab.outside("shared")).with("IXBUILD_SCOPE", "pr-1");
    lab.ix("run teal").exits(1);
    lab.bash("grep -r key-5f3a9c ../shared").exits(1);
    lab.ix("log teal --out ../here").exits(0).says("2 files");
    lab.cloned("other").ix("log teal --out ../there").exits(0).says("1 file").says("run.env");
}

#[test]
fn a_secret_in_an_archive_within_an_archive_is_withheld() {
    let lab = Lab::new().with("API_TOKEN", "tok-5f3a9c77");
    lab.append("configs/ixbuild.yaml", "optional-outputs: [logs.tgz]\n");
    lab.append("jobs/teal.sh", "yes $API_TOKEN | head -99 | gzip >a.gz; tar czf logs.tgz a.gz\n");
    lab.runs("teal", "teal1").says("logs.tgz is withheld");
}
