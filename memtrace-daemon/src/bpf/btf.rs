//! Finds the offsets of kernel struct members in the running kernel's BTF.

use std::collections::HashMap;

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf, BtfType, Struct, Type};
use memtrace_common::settings::KernelOffsets;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

pub fn kernel_offsets() -> Result<KernelOffsets> {
    // Only newer kernels let the file be mapped.
    let btf = Btf::from_file_with_backend(VMLINUX, Backend::Mmap)
        .or_else(|_| Btf::from_file(VMLINUX))
        .with_context(|| format!("cannot read {VMLINUX}"))?;
    // Each search by name reads through all types.
    let mut structs = HashMap::new();
    KernelOffsets::resolve(|paths| {
        let found = paths.iter().find_map(|path| {
            let name = path.split('.').next()?;
            let root = structs.entry(name.to_owned()).or_insert_with(|| find_struct(&btf, name));
            measure(&btf, root.clone()?, path)
        });
        found.with_context(|| format!("this kernel has no {}, which memtrace needs", paths[0]))
    })
}

fn find_struct(btf: &Btf, name: &str) -> Option<Type> {
    btf.resolve_types_by_name(name).ok()?.into_iter().find(|found| matches!(found, Type::Struct(_)))
}

/// The offset of `struct.member.member`, the size of `struct`, or the element size of
/// `struct.member[]`.
fn measure(btf: &Btf, mut current: Type, path: &str) -> Option<u64> {
    let mut names = path.trim_end_matches("[]").split('.').skip(1).peekable();
    if names.peek().is_none() {
        return size(&current);
    }
    let mut offset = 0;
    for name in names {
        let (within, member_type) = member(btf, as_struct(&current)?, name)?;
        (offset, current) = (offset + within, member_type);
    }
    match &current {
        Type::Array(array) if path.ends_with("[]") => size(&underlying(btf, array)?),
        _ => (!path.ends_with("[]")).then_some(offset),
    }
}

fn as_struct(found: &Type) -> Option<&Struct> {
    match found {
        Type::Struct(fields) | Type::Union(fields) => Some(fields),
        _ => None,
    }
}

fn size(found: &Type) -> Option<u64> {
    as_struct(found).map(|fields| fields.size() as u64)
}

/// Looks inside anonymous structs and unions too, as C does.
fn member(btf: &Btf, parent: &Struct, name: &str) -> Option<(u64, Type)> {
    parent.members.iter().find_map(|field| {
        let offset = u64::from(field.bit_offset() / 8);
        match btf.resolve_name(field).unwrap_or_default().as_str() {
            "" => {
                let (within, found) = member(btf, as_struct(&underlying(btf, field)?)?, name)?;
                Some((offset + within, found))
            }
            found if found == name => Some((offset, underlying(btf, field)?)),
            _ => None,
        }
    })
}

fn underlying(btf: &Btf, of: &impl BtfType) -> Option<Type> {
    btf.chained_type_iter(of).find(|found| {
        !matches!(found, Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) | Type::TypeTag(_))
    })
}
