//! Looks inside archives and compressed files, where jobs put their servers' logs.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

/// How deep archives within archives are opened.
const MOST_LEVELS: usize = 6;
/// A tar file names its format within this many bytes.
const HEADER_BYTES: u64 = 512;

type Look<'a> = &'a mut dyn FnMut(&mut dyn Read);

/// Calls `look` with the content of each plain file inside a gzip, bzip2, xz, zstd, tar or zip file. It is not
/// called for any other file.
pub fn each_member(file: &Path, look: Look) -> io::Result<()> {
    open(&mut File::open(file)?, 0, look);
    Ok(())
}

/// A damaged archive is read as far as it goes.
fn open(reader: &mut dyn Read, level: usize, look: Look) {
    let mut header = Vec::new();
    _ = reader.take(HEADER_BYTES).read_to_end(&mut header);
    let mut whole = io::BufReader::new(Cursor::new(&header).chain(reader));
    let mut inside = |member: &mut dyn Read| open(member, level + 1, look);
    match header[..] {
        _ if level == MOST_LEVELS => look(&mut whole),
        [0x1f, 0x8b, ..] => inside(&mut flate2::bufread::MultiGzDecoder::new(whole)),
        [b'B', b'Z', b'h', ..] => inside(&mut bzip2::bufread::MultiBzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => inside(&mut lzma_rust2::XzReader::new(whole, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            while let Ok(mut frame) = ruzstd::decoding::StreamingDecoder::new(&mut whole) {
                inside(&mut frame);
            }
        }
        [b'P', b'K', 3, 4, ..] => {
            let mut spool = tempfile::spooled_tempfile(ixbuild_core::limits::SMALL_FILE_BYTES as usize);
            _ = io::copy(&mut whole, &mut spool);
            let Ok(mut archive) = zip::ZipArchive::new(spool) else { return };
            (0..archive.len())
                .for_each(|index| _ = archive.by_index(index).map(|mut member| inside(&mut member)));
        }
        _ if header.get(257..262) == Some(b"ustar") => {
            let mut archive = tar::Archive::new(whole);
            let members = archive.entries().into_iter().flatten().map_while(Result::ok);
            members.for_each(|mut member| inside(&mut member));
        }
        _ if level > 0 => look(&mut whole),
        _ => {}
    }
}
