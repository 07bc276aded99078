//! Finds a file's allocators by their symbols.

use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{CUSTOM, Entry, FAMILIES, Family, OPERATORS};
use crate::binary::Binary;

/// The C functions and global C++ operators that a file defines.
pub struct Functions<'a>(FxHashMap<&'a str, u64>);

/// One copy of an allocator.
pub struct Found {
    pub family: &'static Family,
    /// Each address occurs once in a file, whatever its aliases.
    pub entries: Vec<(u64, Entry)>,
    /// The file's plain `malloc` is this allocator's.
    pub serves_malloc: bool,
}

impl<'a> Functions<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        let functions = binary.symbols().filter_map(|symbol| {
            let is_mangled = match symbol.name {
                [b'_', b'Z', b'n' | b'd', ..] => false,
                [b'_', b'Z', ..] | [b'_', b'R', b'N' | b'I', ..] => true,
                _ => false,
            };
            if !symbol.is_function || is_mangled {
                return None;
            }
            Some((without_link_suffix(str::from_utf8(symbol.name).ok()?)?, symbol.address))
        });
        // Global symbols follow local ones, so they win over a static function of the same name.
        Self(functions.collect())
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.contains_key(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, prefix: &str, name: &str) -> bool {
        self.0.contains_key(format!("{prefix}{name}").as_str())
    }

    /// The prefixes under which `family` is present, in a fixed order.
    fn prefixes_of(&self, family: &Family) -> Vec<&'a str> {
        let is_present = |prefix: &&str| self.has(prefix, "malloc") || self.has(prefix, "mallocx");
        let mut prefixes: Vec<&str> = family.prefixes.iter().copied().filter(is_present).collect();
        if let Some(last) = family.telltales.last() {
            let candidates = self.0.keys().filter_map(|name| name.strip_suffix(last));
            prefixes.extend(candidates.filter(|prefix| {
                let is_interposer = prefix.starts_with("__wrap_") || prefix.contains("interceptor");
                !prefix.is_empty()
                    && !is_interposer
                    && family.telltales.iter().all(|name| self.has(prefix, name))
            }));
        }
        prefixes.sort_unstable();
        prefixes.dedup();
        prefixes
    }
}

/// Link-time optimisation renames functions and leaves them whole. Any other name with a dot is
/// a clone with other arguments, or a Go function, which a return probe would crash.
fn without_link_suffix(name: &str) -> Option<&str> {
    match name.split_once('.') {
        None => Some(name),
        Some((name, suffix)) => {
            let number =
                suffix.strip_prefix("lto_priv.").or_else(|| suffix.strip_prefix("llvm."))?;
            number.bytes().all(|byte| byte.is_ascii_digit()).then_some(name)
        }
    }
}

/// `custom` lists further prefixes. An empty one claims a plain `malloc` that is no family's.
pub fn discover(functions: &Functions, custom: &[&str]) -> Vec<Found> {
    let mut search = Search { functions, claimed: FxHashSet::default(), found: Vec::new() };
    for family in FAMILIES.iter().filter(|family| !functions.has_any(family.inlined_with)) {
        for prefix in functions.prefixes_of(family) {
            search.add(family, prefix);
        }
    }
    if let Some(malloc) = functions.address("malloc") {
        search.add_plain_names(malloc, custom.contains(&""));
    }
    for prefix in custom.iter().filter(|prefix| !prefix.is_empty()) {
        search.add(&CUSTOM, prefix);
    }
    search.add_operators();
    search.found
}

struct Search<'a> {
    functions: &'a Functions<'a>,
    claimed: FxHashSet<u64>,
    found: Vec<Found>,
}

impl Search<'_> {
    fn claim(&mut self, named: impl Iterator<Item = (String, Entry)>) -> Vec<(u64, Entry)> {
        let defined =
            named.filter_map(|(name, entry)| Some((self.functions.address(&name)?, entry)));
        defined.filter(|(address, _)| self.claimed.insert(*address)).collect()
    }

    fn add(&mut self, family: &'static Family, prefix: &str) {
        let entries = self.claim(family.functions(prefix));
        if !entries.is_empty() {
            self.found.push(Found { family, entries, serves_malloc: prefix.is_empty() });
        }
    }

    /// A `malloc` that is neither an alias nor marked may only wrap the real one.
    fn add_plain_names(&mut self, malloc: u64, claim_unknown: bool) {
        let has_alias = |found: &Found| found.entries.iter().any(|(address, _)| *address == malloc);
        if let Some(owner) = self.found.iter().position(has_alias) {
            let entries = self.claim(CUSTOM.functions(""));
            self.found[owner].entries.extend(entries);
            self.found[owner].serves_malloc = true;
            return;
        }
        let marked = FAMILIES.iter().find(|family| self.functions.has_any(family.marks));
        if let Some(family) = marked.or(claim_unknown.then_some(&CUSTOM)) {
            let entries = self.claim(CUSTOM.functions(""));
            self.found.push(Found { family, entries, serves_malloc: true });
        }
    }

    /// Placement drops the operators that prove to be the C++ library's wrappers.
    fn add_operators(&mut self) {
        let candidates =
            self.found.iter().enumerate().filter(|(_, found)| found.family.has_operators);
        if let Some((owner, _)) = candidates.min_by_key(|(_, found)| !found.serves_malloc) {
            let entries = self.claim(OPERATORS.iter().map(|entry| (entry.name.to_owned(), *entry)));
            self.found[owner].entries.extend(entries);
        }
    }
}
