//! Where a store's files lie: a folder, or a bucket. A file appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub struct Stat {
    pub size: u64,
    pub modified: SystemTime,
}

pub trait Backend: Send + Sync {
    /// The backend's name in messages.
    fn name(&self) -> String;
    /// The names directly in a folder; none if it does not exist.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// The names of the files directly in a folder, with their sizes and times.
    fn list_stats(&self, folder: &str) -> io::Result<Vec<(String, Stat)>>;
    fn stat(&self, path: &str) -> io::Result<Option<Stat>>;
    fn open(&self, path: &str) -> io::Result<Option<Box<dyn Read + '_>>>;
    /// Writes a file durably, replacing any of that name.
    fn put(&self, path: &str, content: &mut dyn Read) -> io::Result<()>;
    fn delete(&self, path: &str) -> io::Result<()>;
    /// Lets the group write in those of `folders` that exist, if it may write in the folder above each.
    fn share(&self, _folders: &[String]) {}
    /// Called for a file that exists and that a new record is about to rely on.
    fn rely_on(&self, _path: &str) -> io::Result<()> {
        Ok(())
    }
}

pub struct Folder(pub PathBuf);

/// Starts the names of files that are still being written.
pub const PARTIAL: &str = ".partial-";

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Makes a folder so that it outlasts a power loss, which takes syncing the one above.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make_folder(parent)?;
    fs::create_dir_all(folder)?;
    share_with_group(folder);
    File::open(parent)?.sync_all()
}

/// If a group may write in the folder above, gives it the same rights here, whatever the umask says.
///
/// Only the owner can do this, and only on a file system that has permissions, so failure is no error.
pub fn share_with_group(path: &Path) {
    const GROUP_WRITE: u32 = 0o020;
    let (Some(Ok(above)), Ok(found)) = (path.parent().map(fs::metadata), path.symlink_metadata()) else {
        return;
    };
    if above.mode() & GROUP_WRITE == 0 || found.is_symlink() {
        return;
    }
    if found.gid() != above.gid() && std::os::unix::fs::chown(path, None, Some(above.gid())).is_err() {
        return;
    }
    let inherited = above.mode() & if found.is_dir() { 0o2070 } else { 0o060 };
    if found.mode() & inherited != inherited {
        _ = fs::set_permissions(path, fs::Permissions::from_mode(found.mode() | inherited));
    }
}

impl Backend for Folder {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = unless_absent(fs::read_dir(self.0.join(folder)))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn list_stats(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let with_stat =
            |name: String| self.stat(&format!("{folder}/{name}")).map(|stat| Some((name, stat?))).transpose();
        self.list(folder)?.into_iter().filter_map(with_stat).collect()
    }

    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        let metadata = unless_absent(fs::symlink_metadata(self.0.join(path)))?;
        metadata.map(|metadata| Ok(Stat { size: metadata.len(), modified: metadata.modified()? })).transpose()
    }

    fn open(&self, path: &str) -> io::Result<Option<Box<dyn Read + '_>>> {
        Ok(unless_absent(File::open(self.0.join(path)))?.map(|file| Box::new(file) as _))
    }

    fn put(&self, path: &str, content: &mut dyn Read) -> io::Result<()> {
        let target = self.0.join(path);
        let folder = target.parent().expect("a store's files lie in folders");
        make_folder(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL)
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        share_with_group(file.path());
        io::copy(content, file.as_file_mut())?;
        file.as_file().sync_data()?;
        file.persist(&target)?;
        File::open(folder)?.sync_all()
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        unless_absent(fs::remove_file(self.0.join(path))).map(drop)
    }

    fn share(&self, folders: &[String]) {
        folders.iter().for_each(|folder| share_with_group(&self.0.join(folder)));
    }
}
