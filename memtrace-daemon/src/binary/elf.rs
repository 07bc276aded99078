//! An open x86-64 ELF file.

use std::{
    fs::File,
    io::Write,
    ops::Range,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::{
    LittleEndian, elf,
    read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym},
};

type Header = elf::FileHeader64<LittleEndian>;

/// Holds the file open, so it outlives its process, its name and its mount namespace.
pub struct Binary {
    file: File,
    /// What `data` maps, if not the file itself.
    copy: Option<File>,
    path: PathBuf,
    data: Mmap,
    segments: Vec<Segment>,
}

/// A program header.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub kind: u32,
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

/// A symbol that the file defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// As linked, without the load bias.
    pub address: u64,
    pub size: u64,
    pub is_function: bool,
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Binary {
    /// `path` is the name that the target knows the file by, and is only shown.
    pub fn open(file: File, path: PathBuf) -> Result<Self> {
        // SAFETY: the mapping is read-only and parsed with bounds checks, so a writer can garble
        // results but not memory. Truncating a library in use faults its own processes too.
        let data = unsafe { Mmap::map(&file) }?;
        let header = Header::parse(&*data).context("not a 64-bit ELF file")?;
        ensure!(header.e_machine(LittleEndian) == elf::EM_X86_64, "not an x86-64 file");
        let segments = header
            .program_headers(LittleEndian, &*data)?
            .iter()
            .map(|segment| Segment {
                kind: segment.p_type(LittleEndian),
                address: segment.p_vaddr(LittleEndian),
                offset: segment.p_offset(LittleEndian),
                file_size: segment.p_filesz(LittleEndian),
                executable: segment.p_flags(LittleEndian) & elf::PF_X != 0,
            })
            .collect();
        Ok(Self { file, copy: None, path, data, segments })
    }

    /// Reads from a private copy from now on, which outlasts any change to the file.
    pub fn keep_copy(&mut self) -> Result<()> {
        let mut copy = File::from(memfd_create("binary", MFdFlags::MFD_CLOEXEC)?);
        // Written by the kernel from the mapping, so a file cut short gives an error, not SIGBUS.
        copy.write_all(&self.data)?;
        // SAFETY: nothing else can write to the copy.
        self.data = unsafe { Mmap::map(&copy) }?;
        self.copy = Some(copy);
        Ok(())
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copy.as_ref().map_or(0, |_| self.data.len() as u64)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path that opens this very file from memtrace's own process.
    pub fn open_path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    /// As [`Self::open_path`], but for reading: it leads to the copy if there is one.
    pub fn contents_path(&self) -> PathBuf {
        descriptor_path(self.copy.as_ref().unwrap_or(&self.file))
    }

    /// Reading a part that has been cut off since would end memtrace with SIGBUS.
    pub fn is_intact(&self) -> bool {
        self.copy.is_some()
            || self.file.metadata().is_ok_and(|metadata| metadata.len() >= self.data.len() as u64)
    }

    pub fn entry_point(&self) -> Option<u64> {
        Some(Header::parse(&*self.data).ok()?.e_entry(LittleEndian)).filter(|entry| *entry != 0)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        // The note's header and its name, "GNU", take 16 bytes.
        self.section(".note.gnu.build-id")?.1.get(16..)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (within < segment.file_size).then(|| segment.offset.wrapping_add(within))
        })
    }

    /// What to add to a linked address to get the address in a process that has the file's code
    /// mapped at `mapped` from `offset`.
    pub fn load_bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(mapped.end - mapped.start);
        let code = self.loaded().find(|segment| {
            segment.executable
                && segment.offset < end
                && offset < segment.offset.saturating_add(segment.file_size)
        })?;
        Some(mapped.start.wrapping_sub(offset).wrapping_add(code.offset).wrapping_sub(code.address))
    }

    /// The bytes from a linked address to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.loaded().find_map(|segment| {
            let contents = self.data.get(segment.offset as usize..)?;
            let contents = contents.get(..segment.file_size as usize)?;
            let rest = contents.get(address.checked_sub(segment.address)? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    fn sections(&self) -> Option<SectionTable<'_, Header>> {
        Header::parse(&*self.data).ok()?.sections(LittleEndian, &*self.data).ok()
    }

    /// A section's linked address and contents.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        let (_, section) = self.sections()?.section_by_name(LittleEndian, name.as_bytes())?;
        Some((section.sh_addr(LittleEndian), section.data(LittleEndian, &*self.data).ok()?))
    }

    /// Those of `.dynsym`, then those of `.symtab`, so a name can occur twice.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        [elf::SHT_DYNSYM, elf::SHT_SYMTAB]
            .into_iter()
            .filter_map(|kind| self.sections()?.symbols(LittleEndian, &*self.data, kind).ok())
            .flat_map(|table| {
                let defined = table.iter().filter(|symbol| !symbol.is_undefined(LittleEndian));
                defined.filter_map(move |symbol| {
                    Some(Symbol {
                        name: symbol.name(LittleEndian, table.strings()).ok()?,
                        address: symbol.st_value(LittleEndian),
                        size: symbol.st_size(LittleEndian),
                        is_function: symbol.st_type() == elf::STT_FUNC,
                    })
                })
            })
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol<'_>> {
        self.symbols().find(|symbol| symbol.name == name.as_bytes())
    }
}
