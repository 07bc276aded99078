//! A file's references to functions that the dynamic loader binds.

use std::cell::OnceCell;

use object::{
    LittleEndian,
    elf::{R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_JUMP_SLOT, Rela64, Sym64},
    pod::{self, Pod},
};
use rustc_hash::FxHashMap;

use super::Binary;

pub struct Linkage<'a> {
    symbols: &'a [Sym64<LittleEndian>],
    names: &'a [u8],
    relocations: [&'a [Rela64<LittleEndian>]; 2],
    /// The relocations that name a function, by the address that they fill in.
    slots: OnceCell<FxHashMap<u64, &'a Rela64<LittleEndian>>>,
}

/// A function that is called through the global offset table.
#[derive(Clone, Copy, Debug)]
pub struct Linked<'a> {
    pub name: &'a [u8],
    /// The file's own definition, which another file's may override.
    pub address: Option<u64>,
}

impl<'a> Linkage<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        Self {
            symbols: table(binary, ".dynsym"),
            names: table(binary, ".dynstr"),
            relocations: [table(binary, ".rela.plt"), table(binary, ".rela.dyn")],
            slots: OnceCell::new(),
        }
    }

    fn name(&self, symbol: &Sym64<LittleEndian>) -> Option<&'a [u8]> {
        let rest = self.names.get(symbol.st_name.get(LittleEndian) as usize..)?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }

    fn imports(&self) -> impl Iterator<Item = &'a [u8]> {
        let undefined = self.symbols.iter().filter(|symbol| definition(symbol).is_none());
        undefined.filter_map(|symbol| self.name(symbol)).filter(|name| !name.is_empty())
    }

    pub fn imports_any(&self, names: &[&str]) -> bool {
        self.imports().any(|import| names.iter().any(|name| name.as_bytes() == import))
    }

    /// Nothing comes from another file, so any allocator that it uses is inside it.
    pub fn is_self_contained(&self) -> bool {
        self.imports().next().is_none()
    }

    /// The function whose address the loader stores at `slot`.
    pub fn bound_to(&self, slot: u64) -> Option<Linked<'a>> {
        let slots = self.slots.get_or_init(|| {
            let kinds = [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE];
            let relocations = self.relocations.iter().copied().flatten();
            relocations
                .filter(|entry| kinds.contains(&entry.r_type(LittleEndian, false)))
                .map(|entry| (entry.r_offset.get(LittleEndian), entry))
                .collect()
        });
        let relocation = slots.get(&slot)?;
        if relocation.r_type(LittleEndian, false) == R_X86_64_IRELATIVE {
            // The addend is the function that picks an implementation for this processor.
            let chooser = Some(relocation.r_addend.get(LittleEndian) as u64);
            let symbol = self.symbols.iter().find(|symbol| definition(symbol) == chooser)?;
            return Some(Linked { name: self.name(symbol)?, address: None });
        }
        let index = relocation.r_sym(LittleEndian, false) as usize;
        let symbol = self.symbols.get(index).filter(|_| index != 0)?;
        Some(Linked { name: self.name(symbol)?, address: definition(symbol) })
    }
}

fn definition(symbol: &Sym64<LittleEndian>) -> Option<u64> {
    use object::read::elf::Sym;
    (!symbol.is_undefined(LittleEndian)).then(|| symbol.st_value(LittleEndian))
}

fn table<'a, T: Pod>(binary: &'a Binary, section: &str) -> &'a [T] {
    let contents = binary.section(section).map(|(_, contents)| contents);
    contents.and_then(|contents| pod::slice_from_all_bytes(contents).ok()).unwrap_or_default()
}
