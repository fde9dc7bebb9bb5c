//! Gives a copy of a tree a git directory of its own, so that git answers a job as it would in the original.
//!
//! The objects are borrowed, and nothing that git does there reaches the original.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gix::bstr::ByteSlice;
use gix::index::entry::{Flags, Mode, Stat};
use rustc_hash::FxHashSet;

use super::checkout::Contents;
use super::git::reading;
use super::{CommitId, Kind, Node, Tree, path};
use crate::error::{Context, Result};

/// The git state that every copy of one tree gets. It is read once, so that the user's later commits do not show.
pub struct History {
    /// The files of the git directory, except the index.
    files: Vec<(&'static str, Vec<u8>)>,
    pub tip: CommitId,
    /// The files of `tip`, and the others that git tracks.
    tracked: Vec<Arc<Node>>,
    /// The paths at which the tree differs from `tip`.
    edited: FxHashSet<Arc<str>>,
    hash: gix::hash::Kind,
}

impl History {
    /// `None` outside git, and before the first commit.
    pub fn of(tree: &Tree) -> Result<Option<Self>> {
        let Some((repo, tip)) = tree.repo().zip(tree.tip()?) else { return Ok(None) };
        let (tree, common) = (tree.hiding(&[]), repo.common_folder());
        let committed = tree.at(tip)?;
        let edited = FxHashSet::from_iter(tree.changed_paths(&committed)?);
        let staged =
            edited.iter().filter(|path| committed.node(path).is_none()).filter_map(|path| tree.node(path));
        let staged = staged.filter(|node| node.kind != Kind::Folder && !tree.is_untracked(node));
        let tracked = committed.files().iter().chain(staged).cloned().collect();

        let is_checked_out = repo.head()? == Some(tip);
        let git = repo.git();
        let (hash, mut references) = (git.object_hash(), Vec::new());
        for reference in git.references().context(reading)?.all().context(reading)?.flatten() {
            if let Some(id) = reference.try_id() {
                references.extend([format!("{id} ").as_bytes(), reference.name().as_bstr(), b"\n"].concat());
            }
        }
        let branch = git.head_name().ok().flatten().filter(|_| is_checked_out);
        let head = branch
            .map_or(format!("{tip}\n").into_bytes(), |name| [b"ref: ", &**name.as_bstr(), b"\n"].concat());
        // The copies have other inodes and change times than the index could hold.
        let config = format!(
            "[core]\nrepositoryformatversion = 1\ncheckStat = minimal\ntrustctime = false\nfilemode = false\n\
             [gc]\nauto = 0\n{}",
            if hash == gix::hash::Kind::Sha1 { "" } else { "[extensions]\nobjectformat = sha256\n" }
        );
        let origin = git.config_snapshot().string("remote.origin.url");
        let origin = origin.and_then(|url| gix::url::parse(url.as_bstr()).ok());
        let origin = origin.map(|mut url| {
            // A token may stand in place of the password or the user.
            url.set_password(None);
            if url.scheme != gix::url::Scheme::Ssh {
                url.set_user(None);
            }
            format!("[remote \"origin\"]\nurl = {:?}\n", url.to_bstring().to_str_lossy())
        });
        let config = config + &origin.unwrap_or_default();
        let objects = common.join("objects").into_os_string().into_encoded_bytes();
        let mut files = vec![
            ("HEAD", head),
            ("packed-refs", references),
            ("config", config.into_bytes()),
            ("objects/info/alternates", objects),
        ];
        files.extend(fs::read(common.join("shallow")).ok().map(|commits| ("shallow", commits)));
        Ok(Some(Self { files, tip, tracked, edited, hash }))
    }

    pub fn is_edited(&self, path: &str) -> bool {
        self.edited.contains(path)
    }

    /// Makes `folder` a work tree at `tip`. `contents` tell git which files are unchanged, so that it need not read
    /// them. `prefix` is the path of `folder` within `contents`.
    pub fn give(&self, folder: &Path, contents: &Contents, prefix: &str) -> Result<()> {
        let git = folder.join(".git");
        let writing = || format!("cannot write {}", git.display());
        for name in ["objects/info", "refs"] {
            fs::create_dir_all(git.join(name)).context(writing)?;
        }
        self.files.iter().try_for_each(|(name, bytes)| fs::write(git.join(name), bytes)).context(writing)?;
        let mut index = gix::index::State::new(self.hash);
        for node in &self.tracked {
            let copied = contents.get(&path::join(prefix, &node.path));
            let (mut stat, is_edited) = (Stat::default(), self.edited.contains(&node.path));
            if let Some(copied) = copied.filter(|_| !is_edited) {
                (stat.size, stat.mtime.secs) =
                    (copied.stamp.size as u32, (copied.stamp.modified / 1_000_000_000) as u32);
            }
            let mode = match (node.kind, node.object) {
                (Kind::Link, _) => Mode::SYMLINK,
                (Kind::Submodule, _) => Mode::COMMIT,
                (_, Some(object)) if object.executable => Mode::FILE_EXECUTABLE,
                _ => Mode::FILE,
            };
            // A file that the job does not get has not been deleted.
            let flags = if copied.is_none() && !is_edited {
                Flags::EXTENDED | Flags::SKIP_WORKTREE
            } else {
                Flags::empty()
            };
            let id = node.object.map_or(gix::ObjectId::empty_blob(self.hash), |object| object.id);
            index.dangerously_push_entry(stat, id, flags, mode, path::to_bytes(&node.path).as_bstr());
        }
        index.sort_entries();
        let (index, mut bytes) = (gix::index::File::from_state(index, git.join("index")), Vec::new());
        index.write_to(&mut bytes, Default::default()).context(writing)?;
        let file =
            fs::write(index.path(), bytes).and_then(|()| fs::File::open(index.path())).context(writing)?;
        // Git distrusts the time of a file that is from the same second as the index.
        file.set_modified(SystemTime::now() + Duration::from_secs(2)).context(writing)
    }
}
