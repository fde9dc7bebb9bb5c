//! Looks inside compressed files, where jobs put their servers' logs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// Calls `look` with the content of a gzip, bzip2, xz or zstd file, or of each member of a zip file. It is not
/// called for any other file.
pub fn each_member(file: &Path, look: &mut dyn FnMut(&mut dyn Read)) -> io::Result<()> {
    let mut packed = BufReader::new(File::open(file)?);
    match packed.fill_buf()? {
        [0x1f, 0x8b, ..] => look(&mut flate2::bufread::MultiGzDecoder::new(packed)),
        [b'B', b'Z', b'h', ..] => look(&mut bzip2::bufread::MultiBzDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => look(&mut lzma_rust2::XzReader::new(packed, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            while let Ok(mut frame) = ruzstd::decoding::StreamingDecoder::new(&mut packed) {
                look(&mut frame);
            }
        }
        [b'P', b'K', 3, 4, ..] => {
            let Ok(mut archive) = zip::ZipArchive::new(packed) else { return Ok(()) };
            for index in 0..archive.len() {
                if let Ok(mut member) = archive.by_index(index) {
                    look(&mut member);
                }
            }
        }
        _ => {}
    }
    Ok(())
}
