//! Against real bash and real programs: a job's output under ixbuild is its output by hand, after every edit.

use fastrand::Rng;

use crate::lab::{Lab, MASTER, SETTINGS};

/// A line of the job, and files that it needs. Each `@` in a file is a version number, which an edit raises and
/// the line must print.
const IDIOMS: &[(&str, &[(&str, &str)])] = &[
    ("(cd a/b && cat ../up.txt)", &[("a/up.txt", "@"), ("a/b/.keep", "")]),
    ("cp -r copied here; cat here/inner/x", &[("copied/inner/x", "@")]),
    ("tar cf - packed | tar xOf -", &[("packed/one", "@")]),
    ("cat \"$(echo txt.desrever | rev)\"", &[("reversed.txt", "@")]),
    ("sed -i s/^/v/ rewritten.txt; cat rewritten.txt", &[("rewritten.txt", "@")]),
    ("mv \"$(echo devom | rev)\" there; cat there", &[("moved", "@")]),
    (
        "awk -f prog.awk",
        &[("prog.awk", "BEGIN { f = \"aw\" \"k.dat\"; getline x < f; print x }"), ("awk.dat", "@")],
    ),
    ("cat ignored/$(ls ignored)", &[("ignored/model", "@")]),
    ("exec {fd}<descriptor.txt; cat <&$fd", &[("descriptor.txt", "@")]),
    ("bash -c 'source \"$0\"; say' $(echo hs.bil | rev)", &[("lib.sh", "say() { echo @; }")]),
    ("git ls-files '*.dat' | xargs cat; git grep -h . -- '*.dat'", &[("listed.dat", "@")]),
    ("python3 py/own.py", &[("py/own.py", "# @\nprint(open(__file__).readline())")]),
    ("tool", &[("../bin/tool", "#!/bin/sh\necho @")]),
    (
        "make -s -C mk",
        &[("mk/Makefile", "all: built\n\tcat built\nbuilt: source\n\tcp $< $@"), ("mk/source", "@")],
    ),
    ("python3 -c 'print(open(\"\".join(\"d a t a\".split())).read())'", &[("data", "@")]),
    ("python3 -c '__import__(\"nigulp\"[::-1])'", &[("plugin.py", "print(@)")]),
    (
        "python3 py/walks.py",
        &[
            (
                "py/walks.py",
                "import os\nfor d, _, fs in os.walk('te'+chr(101)):\n  for f in fs: print(open(d+'/'+f).read())",
            ),
            ("tee/x/y", "@"),
        ],
    ),
    (
        "python3 py/starts.py",
        &[
            ("py/starts.py", "import os\nos.system('bash py/started.sh')"),
            ("py/started.sh", "cat py/level$SIZE"),
            ("py/level1", "@"),
        ],
    ),
    (
        "python3 py/first_key.py order.yaml",
        &[
            ("py/first_key.py", "import sys\nprint(open(sys.argv[1]).readline().split(':')[0])"),
            ("order.yaml", "k@: 1\nz: 2\n"),
        ],
    ),
    (
        "python3 py/metadata.py",
        &[("py/metadata.py", "# /// script\n# pin = @\n# ///\nprint(open(__file__).readlines()[1])")],
    ),
];

fn write(lab: &Lab, path: &str, text: &str, version: usize) {
    lab.write(path, &text.replace("$@", "$\0").replace('@', &version.to_string()).replace('\0', "@"));
    lab.bash("chmod +x ../bin/* || true");
}

fn is_versioned(text: &str) -> bool {
    text.replace("$@", "").contains('@')
}

/// What the job prints under ixbuild, which must be what it prints by hand in a copy, and whether it ran.
#[track_caller]
fn compare(lab: &Lab, story: &str) -> (String, bool) {
    lab.ix("run --out ../out").exits(0);
    let (stored, ran) = (lab.read("../out/k/size1/result.txt"), !lab.ran().is_empty());
    let copy = "rm -rf ../hand; mkdir ../hand; tar cf - --exclude .ixcache --exclude .git/ixbuild . | tar xf - -C ../hand";
    let by_hand = lab.bash(&format!("{copy}; cd ../hand; SIZE=1 bash -e job.sh")).exits(0).out;
    lab.ran();
    assert_eq!(stored, by_hand, "{story}\n{}", lab.read("job.sh"));
    (stored, ran)
}

#[test]
fn a_jobs_output_is_its_output_by_hand_after_every_edit() {
    let (mut noticed, mut spared) = (0, 0);
    for seed in 0..std::env::var("TEST_SEEDS").map_or(1, |seeds| seeds.parse::<u64>().unwrap().div_ceil(100))
    {
        let (mut random, mut idioms) = (Rng::with_seed(seed), IDIOMS.to_vec());
        random.shuffle(&mut idioms);
        for chosen in idioms.chunks(3) {
            let lab = Lab::empty();
            lab.write(
                SETTINGS,
                "command: bash -e job.sh >result.txt\noutputs: [result.txt]\npass-env: [OUTSIDE]\n",
            );
            lab.write(MASTER, "k:\n  scenarios:\n    matrix:\n      - { size: [1] }\n");
            let lines: Vec<_> = chosen.iter().map(|(line, _)| *line).collect();
            lab.write("job.sh", &format!("echo k >>\"$OUTSIDE/ran\"\n{}\n", lines.join("\n")));
            lab.write(".gitignore", "ignored\n");
            lab.write("unread/notes.txt", "");
            let files = || chosen.iter().flat_map(|(_, files)| *files);
            files().for_each(|(path, text)| write(&lab, path, text, 100));
            lab.start_git();
            let mut last = compare(&lab, "at first").0;
            for (version, (path, text)) in (101..).zip(files().filter(|(_, text)| is_versioned(text))) {
                write(&lab, path, text, version);
                random.bool().then(|| lab.commit());
                let (now, ran) = compare(&lab, &format!("seed {seed}, after an edit of {path}"));
                assert!(
                    ran && now != last && now.contains(&version.to_string()),
                    "{path} shows nothing: {now}"
                );
                (last, noticed) = (now, noticed + 1);
            }
            lab.write("unread/notes.txt", "edited");
            spared += usize::from(!compare(&lab, "after an edit of what it never read").1);
        }
    }
    assert!(noticed >= IDIOMS.len() && spared >= 2, "{noticed} edits were noticed, and {spared} spared");
}
