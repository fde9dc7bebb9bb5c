//! Ways in which real scripts find their files. Each must work in a scratch folder, and notice an edit.

use crate::lab::{Lab, SETTINGS};

/// The job prints `OLD`, which stands in the script or in the first file.
#[track_caller]
fn works(script: &str, files: &[(&str, &str)]) {
    let lab = Lab::new();
    lab.replace(SETTINGS, ".sh", ".sh >result.json");
    let script = format!("set -e\n{script}\n");
    for word in ["OLD", "NEWER"] {
        for (path, text) in files.iter().chain([&("jobs/teal.sh", &*script)]) {
            lab.write(path, &text.replace("OLD", word));
            lab.bash(&format!("chmod +x {path}")).exits(0);
        }
        lab.ix("run teal --out ../out").exits(0);
        assert_eq!(lab.read("../out/teal/size1/result.json").trim(), word, "{script}");
    }
}

#[test]
fn words_that_a_program_fills_in_are_unknown() {
    let tool = [("tool.sh", "if [ \"$1\" = fast ]; then echo OLD; fi"), ("fast", "")];
    works("echo fast | xargs bash tool.sh", &tool);
    works("echo fast | xargs -I% bash -c 'bash tool.sh %'", &tool);
    works("echo fast | xargs --replace=@ bash tool.sh @", &tool);
    works("echo fast | xargs -i@ bash tool.sh @", &tool);
    works("find fast -exec bash tool.sh {} \\;", &tool);
    works("echo one | xargs -I{} bash cases/{}.sh", &[("cases/one.sh", "echo OLD")]);
}

#[test]
fn git_finds_the_scratch_folder_and_not_the_work_tree() {
    works("find \"$(git rev-parse --show-toplevel)/data\" -type f -exec cat {} +", &[("data/x", "OLD")]);
    let patch = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+OLD\n";
    works("git apply p.patch; cat x", &[("p.patch", patch), ("x", "a\n")]);
}

#[test]
fn path_is_searched() {
    let files = [("lib/l.sh", "f() { echo OLD; }"), ("bin/tool", "#!/bin/bash\n. lib/l.sh; f")];
    works(". lib/l.sh; export PATH=$PWD/bin:$PATH; tool", &files);
    works("PATH=$PWD/lib:$PATH; source l.sh; f", &files);
}

#[test]
fn a_script_that_a_program_rewrites_is_not_trusted() {
    let branch = ". ./c.env; if [ $MODE = fast ]; then echo OLD; fi";
    let files =
        [("c.env", "MODE=slow\n"), ("set.py", "import sys\nopen(sys.argv[1], 'w').write('MODE=fast')")];
    works(&format!("python3 set.py c.env; {branch}"), &files);
    let packed = [files[0], ("new/c.env", "MODE=fast")];
    works(&format!("gzip <new/c.env >c.env.gz; gzip -df c.env.gz; {branch}"), &packed);
    works(&format!("(cd new; tar cf ../o.tar *.env); tar -f o.tar -x; {branch}"), &packed);
    works(&format!("tar cf o.tar -C new .; tar xf o.tar; {branch}"), &[files[0], ("new/c.env", "MODE=fast")]);
}

#[test]
fn python_that_is_only_data_counts_with_its_comments() {
    works("gzip -c x.py | gzip -d | cut -c3-", &[("x.py", "# OLD")]);
}

#[test]
fn paths_lead_out_of_new_folders_and_through_new_links() {
    let show = (
        "show.py",
        "import os, sys\nfor name in os.listdir(sys.argv[1]): print(open(f'{sys.argv[1]}/{name}').read())",
    );
    works("cd $(mktemp -d work.XXXX); python3 ../show.py ../data", &[("data/x", "OLD"), show]);
    works("mkdir build; ln -s ../conf/t.env build/t.env; cd build; . ./t.env", &[("conf/t.env", "echo OLD")]);
    works(
        "git clone -q \"$OUTSIDE/work\" dep; cd dep; bash -n jobs/lib.sh; cd jobs; bash lib.sh; echo OLD",
        &[],
    );
}

#[test]
fn python_finds_its_files_and_modules() {
    let texts = [
        "glob.glob('b/**/*.txt', recursive=True)[0]",
        "glob.glob('**/x_1.txt', recursive=True)[0]",
        "glob.glob('b/x_[0-9].txt')[0]",
        "'b/x_%d.txt' % 1",
        "'b/x_{n}.txt'.format(n=1)",
        "'b/x_' + str(1) + '.txt'",
        "next(HERE.rglob('*.t' + 'xt'))",
    ];
    for text in texts {
        let code =
            format!("import glob, pathlib\nHERE = pathlib.Path(__file__).parent\nprint(open({text}).read())");
        works("python3 b/m.py", &[("b/x_1.txt", "OLD"), ("b/m.py", &code)]);
    }
    let module = ("own.py", "print('OLD')");
    works("python3 -W ignore -um own", &[module]);
    works("cat >run.py <<E\nimport own\nE\npython3 run.py", &[module]);
    let write = "open('results/o', 'w').write('OLD')\nprint(open('results/o').read())";
    works("python3 m.py", &[("m.py", write), ("results/.gitkeep", "")]);
}
