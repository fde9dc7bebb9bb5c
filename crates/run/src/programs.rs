//! A digest of a build's outputs that leaves out what does not change a program: its symbols, its debug information and its
//! build id. Two runs of `nvcc` on one source differ in just those, since it names symbols after temporary files.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use ixbuild_core::digest::Digest;
use ixbuild_core::tree::{content_id, path};
use ixbuild_store::StoredFile;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadCache, elf};

/// Where a 64-bit ELF header says where the section table is, and how many entries that has.
const TABLE_FIELDS: [Range<u64>; 2] = [0x28..0x30, 0x3c..0x40];

/// `None` if none of the outputs, which lie in `folder`, is a program or a shared library.
pub fn digest(outputs: &[StoredFile], folder: &Path) -> Option<Digest> {
    let stripped =
        Vec::from_iter(outputs.iter().map(|output| without_symbols(&path::on_disk(folder, &output.path))));
    let parts = outputs.iter().zip(&stripped).flat_map(|(output, stripped)| {
        [output.path.clone(), content_id(stripped.unwrap_or(output.blob), output.executable)]
    });
    stripped.iter().any(Option::is_some).then(|| Digest::of_parts(parts))
}

/// Hashes every byte but those that are known not to matter, so data that is appended to a program counts too.
fn without_symbols(file: &Path) -> Option<Digest> {
    let (mut skipped, loaded_end) = skipped_ranges(&ReadCache::new(File::open(file).ok()?))?;
    let mut file = File::open(file).ok()?;
    skipped.extend(file.metadata().ok().map(|found| found.len()..found.len()));
    skipped.sort_by_key(|range| range.start);
    let (mut parts, mut start) = (Vec::new(), 0);
    for range in skipped {
        let length = range.start.saturating_sub(start);
        file.seek(SeekFrom::Start(start)).ok()?;
        let digest = Digest::of_reader((&file).take(length)).ok()?;
        // The zeros that align a skipped section come and go with the length of the one before it.
        let is_padding = start >= loaded_end && length < 64 && digest == Digest::of(vec![0; length as usize]);
        parts.extend((!is_padding).then_some(digest));
        start = start.max(range.end);
    }
    Some(Digest::of_parts(parts))
}

/// The parts of a file to leave out, and the end of the part that is loaded. An object file has none: linking needs its symbols.
fn skipped_ranges(data: &ReadCache<File>) -> Option<(Vec<Range<u64>>, u64)> {
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header
        .endian()
        .ok()
        .filter(|&endian| [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian)))?;
    let (sections, mut skipped) = (header.sections(endian, data).ok()?, Vec::from(TABLE_FIELDS));
    let table = header.e_shoff(endian);
    skipped.push(table..table.checked_add(sections.len() as u64 * u64::from(header.e_shentsize(endian)))?);
    for section in sections.iter() {
        let name = sections.section_name(endian, section).ok()?;
        let is_loaded = section.sh_flags(endian) & u64::from(elf::SHF_ALLOC) != 0;
        let describes_code = [&b".symtab"[..], b".strtab", b".shstrtab", b".gnu_debuglink"].contains(&name)
            || name.starts_with(b".debug_")
            || name.starts_with(b".zdebug_");
        if name == b".note.gnu.build-id" || describes_code && !is_loaded {
            let (start, length) = section.file_range(endian)?;
            skipped.push(start..start.checked_add(length)?);
        }
    }
    let ends = header.program_headers(endian, data).ok()?.iter().map(|segment| segment.file_range(endian));
    Some((skipped, ends.map(|(start, length)| start.saturating_add(length)).max()?))
}
