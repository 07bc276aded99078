//! Picks processes by name, cgroup, unit or user.

use crate::model::ProcessInfo;

/// The kernel cuts a process's name to this length.
const COMM_BYTES: usize = 15;

/// Matches a process that any one of its entries matches. `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub names: Vec<String>,
    /// Each also covers the cgroups below it.
    pub cgroups: Vec<String>,
    /// `.service` may be left out.
    pub units: Vec<String>,
    pub users: Vec<u32>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches(&self, process: &ProcessInfo) -> bool {
        let cgroup = process.cgroup.as_deref();
        self.users.contains(&process.uid)
            || self.names.iter().any(|name| matches_name(name, &process.comm))
            || cgroup.is_some_and(|cgroup| {
                self.cgroups.iter().any(|pattern| matches_cgroup(pattern, cgroup))
                    || self.units.iter().any(|pattern| matches_unit(pattern, cgroup))
            })
    }
}

fn matches_name(pattern: &str, comm: &str) -> bool {
    let was_cut = comm.len() >= COMM_BYTES;
    glob(pattern, comm) || (was_cut && pattern.starts_with(comm))
}

fn matches_cgroup(pattern: &str, cgroup: &str) -> bool {
    let pattern = pattern.strip_prefix("/sys/fs/cgroup").unwrap_or(pattern).trim_matches('/');
    let cgroup = cgroup.trim_start_matches('/');
    let ends = cgroup.match_indices('/').map(|(end, _)| end).chain([cgroup.len()]);
    pattern.is_empty() || ends.into_iter().any(|end| glob(pattern, &cgroup[..end]))
}

/// Any unit on the path counts, so a slice covers its services.
fn matches_unit(pattern: &str, cgroup: &str) -> bool {
    cgroup.split('/').filter(|part| part.contains('.')).any(|unit| {
        glob(pattern, unit) || unit.strip_suffix(".service").is_some_and(|name| glob(pattern, name))
    })
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let skip_past = |text: &'_ str, piece: &str| text.find(piece).map(|at| at + piece.len());
    between.is_some_and(|text| {
        let advance = |at: usize, piece| Some(at + skip_past(&text[at..], piece)?);
        middle.split('*').try_fold(0, advance).is_some()
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_long_name_matches_what_the_kernel_keeps_of_it() {
        assert!(matches_name("systemd-journald", "systemd-journal"));
        assert!(!matches_name("redis-server", "redis"));
    }

    #[test]
    fn a_cgroup_covers_those_below_it_but_not_its_namesakes() {
        for pattern in ["/a/b", "a/b/", "/sys/fs/cgroup/a/b", "/a/*", "/"] {
            assert!(matches_cgroup(pattern, "/a/b/c"), "{pattern}");
        }
        assert!(!matches_cgroup("/a/b", "/a/bc"));
        assert!(!matches_cgroup("/b", "/a/b"));
    }

    #[test]
    fn a_unit_is_named_as_systemctl_names_it() {
        for pattern in ["redis", "redis.service", "red*", "system.slice"] {
            assert!(matches_unit(pattern, "/system.slice/redis.service/workers"), "{pattern}");
        }
        assert!(!matches_unit("workers", "/system.slice/redis.service/workers"));
    }

    fn by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'*', rest @ ..] => (0..=text.len()).any(|at| by_backtracking(rest, &text[at..])),
            [first, rest @ ..] => text.first() == Some(first) && by_backtracking(rest, &text[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_glob_agrees_with_backtracking(pattern in "[aé*]{0,6}", text in "[aé]{0,6}") {
            prop_assert_eq!(glob(&pattern, &text), by_backtracking(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
