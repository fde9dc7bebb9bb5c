//! Where a path's file really lies: on one machine, or on a file system that several share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ixbuild_core::text::is_among;

const SHARED_FILE_SYSTEMS: &str = "nfs nfs4 cifs smb3 lustre gpfs ceph beegfs wekafs panfs afs ocfs2 gfs2 \
                                   fuse.glusterfs fuse.ceph-fuse fuse.juicefs fuse.daos";

/// This machine's name, or the source of the shared file system that holds a path, such as `filer:/export/models`.
pub fn place_of(path: &Path) -> Arc<str> {
    static PLACES: LazyLock<Vec<(PathBuf, Arc<str>)>> = LazyLock::new(|| {
        places(&std::fs::read_to_string("/proc/self/mounts").unwrap_or_default(), &crate::machine::name())
    });
    place_among(&PLACES, path)
}

/// Each mount point with its place, in the order in which they were mounted.
fn places(table: &str, machine: &str) -> Vec<(PathBuf, Arc<str>)> {
    let mount = |line: &str| {
        let [source, point, kind] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
        let place = if is_among(SHARED_FILE_SYSTEMS, kind) { source } else { machine };
        Some((point.replace("\\040", " ").into(), place.into()))
    };
    [("/".into(), machine.into())].into_iter().chain(table.lines().filter_map(mount)).collect()
}

fn place_among(places: &[(PathBuf, Arc<str>)], path: &Path) -> Arc<str> {
    let above = places.iter().filter(|(point, _)| path.starts_with(point));
    above.max_by_key(|(point, _)| point.as_os_str().len()).unwrap_or(&places[0]).1.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_network_file_system_is_the_same_place_for_all_machines() {
        let table = "/dev/sda1 / ext4 rw 0 0\nauto /my\\040data autofs rw 0 0\nfiler:/data /my\\040data nfs4 rw 0 0\n\
                     /dev/sdb1 /my\\040data/scratch xfs rw 0 0\n";
        let place = |path| place_among(&places(table, "node1"), Path::new(path)).to_string();
        assert_eq!(
            ["/usr/lib", "/my data/m", "/my data/scratch/m", "/my database"].map(place),
            ["node1", "filer:/data", "node1", "node1"]
        );
    }
}
