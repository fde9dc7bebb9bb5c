//! Git as people set it up: line endings, LFS, sparse and partial clones, and other formats.

use crate::lab::{ALL, Lab};

/// `teal` reads `data/set.csv`.
fn with_data(attributes: &str) -> Lab {
    let lab = Lab::new();
    lab.write(".gitattributes", attributes);
    lab.write("data/set.csv", "a,b\n1,2\n");
    lab.append("jobs/teal.sh", "wc -c <data/set.csv >result.json\n");
    lab
}

#[test]
fn a_commit_is_read_with_its_line_endings_converted() {
    let lab = with_data("*.csv text eol=crlf\n");
    lab.commit();
    let lab = lab.cloned("clone");
    lab.runs("", ALL);
    lab.bash("touch data/set.csv").exits(0);
    lab.runs("--head HEAD", "");
    lab.append("jobs/red.sh", "# A comment.\n");
    lab.ix("check --base HEAD").exits(0);
    lab.runs("teal --head HEAD --force --out ../out", "teal1");
    assert_eq!(lab.read("../out/teal/size1/result.json"), "10\n");
}

#[test]
fn a_file_that_needs_a_filter_program_is_not_measured_without_it() {
    let lab = with_data("*.csv filter=rot\n");
    lab.git("config filter.rot.clean rev && git config filter.rot.smudge rev");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.append("data/set.csv", "3,4\n");
    lab.ix("run teal --head HEAD").exits(1).shows(
        "
        not run: teal/size1: blocked by an error above
        0 ran, 0 reused, 1 not run, in [duration].",
        "
        error: data/set.csv only stands for the real file, which Git LFS or another filter holds
          configs/lab-master.yaml:6:1
          | teal:
          | ^^^^
        hint: run `git lfs pull`; in GitHub Actions, check out with `lfs: true`",
    );
}

#[test]
fn an_lfs_pointer_is_never_measured_and_a_commit_has_the_real_file() {
    let lab = with_data("");
    let pointer =
        "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%s\\nsize 8\\n' $id >data/set.csv";
    let store = "id=$(sha256sum <data/set.csv | cut -c-64); install -D data/set.csv ../lfs/objects/${id:0:2}/${id:2:2}/$id";
    lab.bash(&format!("{store}; {pointer}")).exits(0);
    lab.commit();
    lab.ix("run teal").exits(1).says("git lfs pull");
    assert_eq!(lab.ran(), "");
    lab.bash("mv ../lfs .git/lfs; cp .git/lfs/objects/*/*/* data/set.csv; chmod -x data/set.csv").exits(0);
    lab.runs("teal", "teal1");
    lab.runs("teal --head HEAD", "");
}

#[test]
fn an_executable_bit_that_git_is_told_to_ignore_is_no_change() {
    let lab = Lab::new();
    lab.bash("git config core.fileMode false; chmod +x jobs/*").exits(0);
    lab.ix("check --base HEAD").exits(0);
    lab.runs("", ALL);
    lab.runs("--head HEAD", "");
}

#[test]
fn a_sparse_checkout_has_the_files_that_it_leaves_out() {
    for index in ["--no-sparse-index", "--sparse-index"] {
        let lab = with_data("");
        lab.commit();
        lab.runs("", ALL);
        lab.git(&format!("sparse-checkout set {index} configs jobs"));
        assert!(!lab.root.join("data").exists());
        lab.runs("", "");
        lab.ix("check --base HEAD").exits(0);
        lab.runs("teal --force --out ../out", "teal1");
        assert_eq!(lab.read("../out/teal/size1/result.json"), "8\n");
    }
}

#[test]
fn a_partial_clone_is_given_a_remedy_that_works() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "report 8\n");
    lab.commit();
    lab.git("config uploadpack.allowFilter true && git clone -q --filter=blob:none file://$PWD ../clone");
    let clone = lab.in_folder("clone");
    clone.ix("plan --base HEAD~1").exits(2).says("`git fetch --refetch --no-filter`");
    clone.git("fetch -q --refetch --no-filter");
    assert_eq!(clone.planned("--base HEAD~1", "change"), "changed");
}

#[test]
fn sha256_repositories_work() {
    let lab = Lab::new();
    lab.bash("rm -rf .git; git init -q -b main --object-format=sha256").exits(0);
    lab.commit();
    lab.runs("", ALL);
    lab.append("jobs/teal.sh", "report 8\n");
    assert_eq!(lab.planned("--base main", "change"), "changed");
}

#[test]
fn reftable_is_refused_by_name() {
    let lab = Lab::new();
    lab.git("config core.repositoryFormatVersion 1 && git config --file .git/config extensions.refStorage reftable");
    lab.ix("plan").refuses(
        "
        error: this clone keeps its branches in the reftable format, which ixbuild cannot read
        hint: clone it with `--ref-format=files`, or run `git refs migrate --ref-format=files`",
    );
}
