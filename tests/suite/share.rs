use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::lab::{ALL, Lab, MASTER, finish, server, until};
use crate::run::{GATE, before_teal};

pub fn on_folder(lab: Lab) -> Lab {
    std::fs::create_dir(lab.outside("remote")).unwrap();
    lab.with("IXBUILD_REMOTE", lab.outside("remote"))
}

pub fn on_s3(lab: Lab) -> Lab {
    let prefix = ixbuild_core::digest::Digest::of(lab.root.to_str().unwrap()).short(12);
    let lab = lab
        .with("IXBUILD_REMOTE", format!("s3://results/{prefix}"))
        .with("AWS_ENDPOINT", server("TEST_S3"))
        .with("AWS_ALLOW_HTTP", "true");
    lab.with("AWS_REGION", "us-east-1")
        .with("AWS_ACCESS_KEY_ID", "dummy")
        .with("AWS_SECRET_ACCESS_KEY", "dummy-secret")
}

fn pull_request(lab: &Lab) -> Lab {
    lab.with("IXBUILD_SCOPE", "pr-7").with("IXBUILD_RUN_ID", "42")
}

fn promotion_is_job_by_job(lab: Lab) {
    pull_request(&lab.cloned("pull")).runs("", ALL);
    assert_eq!(lab.planned("", "action"), "run run run");
    lab.append("jobs/teal.sh", "env echo\n");
    lab.commit();
    let main = lab.cloned("main").with("IXBUILD_SCOPE", "trusted");
    main.ix("reuse-sweep-run 42 --dry-run")
        .exits(0)
        .says("would take 2, refused 1")
        .says("jobs/teal.sh changed");
    assert_eq!(lab.planned("", "action"), "run run run");
    main.ix("reuse-sweep-run 42").exits(0).says("took 2");
    main.ix("reuse-sweep-run --pr 7").exits(0).says("took 0, refused 1, had 2 already");
    lab.runs("--out out", "teal1");
    assert_eq!(lab.json("out/red/size2/result.json")["speed"], 20);
    assert_eq!(main.planned("", "action"), "reuse reuse run");
}

#[test]
fn promotion_through_a_folder() {
    promotion_is_job_by_job(on_folder(Lab::new()));
}

#[test]
#[ignore = "needs S3"]
fn promotion_through_s3() {
    promotion_is_job_by_job(on_s3(Lab::new()));
}

#[test]
fn a_failed_run_gives_what_passed() {
    let lab = on_folder(Lab::new());
    before_teal(&lab, "exit 1\n");
    lab.commit();
    pull_request(&lab).ix("run").exits(1);
    let main = lab.cloned("main").with("IXBUILD_SCOPE", "trusted");
    main.ix("reuse-sweep-run --pr 7").exits(0);
    assert_eq!(main.planned("", "action"), "reuse reuse run");
    main.ix("export --out ../export").exits(1).says("teal/size1");
}

#[test]
fn a_run_id_that_two_scopes_claim_is_refused() {
    let lab = on_folder(Lab::new());
    pull_request(&lab).runs("red", "red1 red2");
    pull_request(&lab).with("IXBUILD_SCOPE", "pr-8").runs("teal", "teal1");
    lab.ix("reuse-sweep-run 42").exits(2).says("pr-7").says("pr-8");
}

#[test]
fn nothing_from_a_dirty_tree_is_trusted() {
    let lab = on_folder(Lab::new());
    let trusted = lab.with("IXBUILD_SCOPE", "trusted");
    lab.append("jobs/teal.sh", "env echo\n");
    trusted.ix("run teal").exits(2).says("jobs/teal.sh");
    pull_request(&lab).runs("teal", "teal1");
    lab.commit();
    trusted.ix("reuse-sweep-run 42").exits(0).says("uncommitted");
}

#[test]
fn a_damaged_shared_blob_is_a_reported_miss() {
    let lab = on_folder(Lab::new()).with("IXBUILD_SCOPE", "trusted");
    lab.cloned("first").runs("", ALL);
    lab.bash("grep -rl '\"speed\": 7' ../remote | xargs sed -i s/7/8/").exits(0);
    lab.runs("--out out", "teal1").says("damaged");
}

#[test]
#[ignore = "needs S3"]
fn wrong_credentials_stop_a_run_and_are_not_shown() {
    let lab = on_s3(Lab::new()).with("AWS_SECRET_ACCESS_KEY", "wrong-secret").with("IXBUILD_SCOPE", "pr-1");
    lab.ix("run").exits(2).says("s3://results").omits("wrong-secret");
    assert_eq!(lab.ran(), "");
}

#[test]
#[ignore = "needs S3"]
fn a_result_outlives_the_server_and_large_outputs_stream() {
    let lab = on_s3(Lab::new()).with("IXBUILD_SCOPE", "pr-1");
    before_teal(&lab, GATE);
    lab.append("jobs/teal.sh", "seq 4000000 >result.json\n");
    lab.commit();

    // A relay that goes dead once the job has started.
    let (relay, started) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.outside("started"));
    let address = format!("http://{}", relay.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in relay.incoming().flatten().take_while(|_| !started.exists()) {
            let upstream = TcpStream::connect(server("TEST_S3").trim_start_matches("http://")).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), upstream.try_clone().unwrap()), (upstream, client)]
            {
                let started = started.clone();
                std::thread::spawn(move || {
                    let mut buffer = [0; 8192];
                    while let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer) {
                        if started.exists() || io::Write::write_all(&mut to, &buffer[..length]).is_err() {
                            break;
                        }
                    }
                    [from, to].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
                });
            }
        }
    });
    let mut command = lab.with("AWS_ENDPOINT", address).command("ixbuild");
    let run = std::thread::spawn(move || finish(command.args(["run", "teal"])));
    until(|| lab.outside("started").exists());
    lab.write("../gate", "");
    run.join().unwrap().exits(1).says("cache push");
    lab.ran();
    lab.ix("cache push").exits(0);
    let other = lab.cloned("other");
    other.runs("teal --out out", "");
    other.bash("seq 4000000 | cmp - out/teal/size1/result.json").exits(0);
}

/// Moves the tag `lab/image:latest` to a new multi-architecture index, and gives its digest.
fn push_image(lab: &Lab, version: &str) -> String {
    let script = r#"url=http://$TEST_REGISTRY/v2/lab/image; kind=application/vnd.oci.image
        digest() { echo "sha256:$(printf %s "$1" | sha256sum | cut -d' ' -f1)"; }
        describe() { echo "\"mediaType\": \"$kind.$1.v1+json\", \"digest\": \"$(digest "$2")\", \"size\": ${#2}"; }
        put() { curl -sf -X PUT -H "Content-Type: $kind.$1.v1+json" --data-binary "$2" "$3"; }
        config="{\"os\": \"linux\", \"author\": \"$VERSION\"}"
        put config "$config" "$(curl -sf -X POST -w '%header{location}' "$url/blobs/uploads/")&digest=$(digest "$config")"
        manifest="{\"schemaVersion\": 2, \"mediaType\": \"$kind.manifest.v1+json\", \"config\": {$(describe config "$config")}, \"layers\": []}"
        put manifest "$manifest" "$url/manifests/$(digest "$manifest")"
        index="{\"schemaVersion\": 2, \"mediaType\": \"$kind.index.v1+json\", \"manifests\": [{$(describe manifest "$manifest"), \"platform\": {\"os\": \"linux\", \"architecture\": \"arm64\"}}]}"
        put index "$index" "$url/manifests/latest"
        digest "$index""#;
    lab.with("TEST_REGISTRY", server("TEST_REGISTRY"))
        .with("VERSION", version)
        .bash(script)
        .exits(0)
        .out
        .trim()
        .to_owned()
}

#[test]
#[ignore = "needs a registry"]
fn a_moved_tag_makes_its_jobs_stale_once_it_is_locked() {
    let lab = Lab::new();
    lab.replace(
        MASTER,
        "name: teal",
        &format!("name: teal\n  image: '{}#lab/image:latest'", server("TEST_REGISTRY")),
    );
    lab.append("jobs/teal.sh", "echo \"$IMAGE_DIGEST\" >\"$OUTSIDE/digest\"\n");
    lab.ix("why teal").says("unpinned: image");
    let first = push_image(&lab, "one");
    lab.ix("lock").exits(0);
    lab.runs("", ALL);
    assert_eq!(lab.read("../digest").trim(), first);
    push_image(&lab, "two");
    lab.ix("lock --dry-run").exits(0).says("1 job would go stale");
    lab.runs("", "");
    lab.ix("lock").exits(0);
    lab.runs("", "teal1");
}

#[test]
fn a_job_that_reports_another_digest_is_not_stored() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  image: a/b:1");
    lab.write("configs/ixbuild.lock", &format!("images:\n  a/b:1: sha256:{}\n", "a".repeat(64)));
    lab.append("jobs/teal.sh", &format!("echo sha256:{} >image-digest.txt\n", "b".repeat(64)));
    lab.ix("run teal").exits(1).says("bbbb");
    assert_eq!(lab.planned("teal", "action"), "run");
}

#[test]
fn lock_answers_a_token_challenge() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, digest) = (listener.local_addr().unwrap(), format!("sha256:{}", "c".repeat(64)));
    let answer = format!("200 OK\r\nDocker-Content-Digest: {digest}");
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: String = io::BufRead::lines(io::BufReader::new(&client))
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = match () {
                // The login is `me:word`.
                () if head.starts_with("GET /token") && head.contains("Basic bWU6d29yZA==") => {
                    ("200 OK".to_owned(), "{\"token\": \"granted\"}")
                }
                () if head.contains("Bearer granted") => (answer.clone(), ""),
                () => (
                    format!(
                        "401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://{host}/token\",service=\"lab\""
                    ),
                    "",
                ),
            };
            _ = io::Write::write_all(
                &mut client,
                format!(
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .as_bytes(),
            );
        }
    });
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", &format!("name: teal\n  image: {host}/lab/image:1"));
    lab.ix("lock").exits(1).says("cannot resolve");
    lab.with("IXBUILD_REGISTRY_LOGINS", format!("{host}=me:word")).ix("lock").exits(0);
    assert!(lab.read("configs/ixbuild.lock").contains(&digest));
}
