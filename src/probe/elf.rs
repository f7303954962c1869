//! Two things that an ELF file says of itself. Only 64-bit little-endian files are understood.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const HEADER_SIZE: u64 = 64;
/// No table that we want is larger, unless the file is damaged.
const READ_LIMIT: u64 = 16 << 20;

/// Where a field is within its record, and how many bytes it has. The names are the standard's.
type Field = (usize, usize);
const E_PHOFF: Field = (0x20, 8);
const E_SHOFF: Field = (0x28, 8);
const E_PHNUM: Field = (0x38, 2);
const E_SHNUM: Field = (0x3c, 2);

const SEGMENT_SIZE: usize = 56;
const P_TYPE: Field = (0, 4);
const P_OFFSET: Field = (0x08, 8);
const P_FILESZ: Field = (0x20, 8);
const PT_INTERP: u64 = 3;

const SECTION_SIZE: usize = 64;
const SH_TYPE: Field = (0x04, 4);
const SH_OFFSET: Field = (0x18, 8);
const SH_SIZE: Field = (0x20, 8);
const SH_LINK: Field = (0x28, 4);
const SHT_DYNSYM: u64 = 11;

pub struct Elf {
    file: File,
    header: Vec<u8>,
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        let mut elf = Self { file: File::open(path).ok()?, header: Vec::new() };
        elf.header = elf.read(0, HEADER_SIZE)?;
        elf.header.starts_with(MAGIC).then_some(elf)
    }

    /// The program that loads this one. A static program has none.
    pub fn interpreter(&self) -> Option<PathBuf> {
        let table = self.table(E_PHOFF, E_PHNUM, SEGMENT_SIZE)?;
        let segment = table.chunks(SEGMENT_SIZE).find(|it| get(it, P_TYPE) == PT_INTERP)?;
        let mut path = self.read(get(segment, P_OFFSET), get(segment, P_FILESZ))?;
        path.truncate(memchr::memchr(0, &path)?);
        Some(OsString::from_vec(path).into())
    }

    /// The names of the symbols that it offers or needs, each with a NUL after it.
    pub fn symbol_names(&self) -> Option<Vec<u8>> {
        let table = self.table(E_SHOFF, E_SHNUM, SECTION_SIZE)?;
        let symbols = table.chunks(SECTION_SIZE).find(|it| get(it, SH_TYPE) == SHT_DYNSYM)?;
        let names = table.chunks(SECTION_SIZE).nth(get(symbols, SH_LINK) as usize)?;
        self.read(get(names, SH_OFFSET), get(names, SH_SIZE))
    }

    fn table(&self, offset: Field, count: Field, record_size: usize) -> Option<Vec<u8>> {
        self.read(get(&self.header, offset), get(&self.header, count) * record_size as u64)
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = (length <= READ_LIMIT).then(|| vec![0; length as usize])?;
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}

fn get(record: &[u8], (at, size): Field) -> u64 {
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(&record[at..at + size]);
    u64::from_le_bytes(bytes)
}
