//! Folded stacks: frames from the root joined by `;`, a space, and bytes.

use std::fmt;

pub struct Folded {
    pub stacks: Vec<FoldedStack>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoldedStack {
    /// From the root, so the first is the process: `comm (pid)`.
    pub frames: Vec<String>,
    pub bytes: u64,
}

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let parse_line = |line: &str| {
            let (frames, bytes) = line.rsplit_once(' ')?;
            let frames = frames.split(';').map(str::to_owned).collect();
            Some(FoldedStack { frames, bytes: bytes.parse().ok()? })
        };
        match text.lines().map(parse_line).collect() {
            Some(stacks) => Self { stacks },
            None => panic!("these are not folded stacks:\n{text}"),
        }
    }

    pub fn total(&self) -> u64 {
        self.bytes_where(|_| true)
    }

    /// The bytes of the stacks that pass through `path`: see [`FoldedStack::passes_through`].
    pub fn under(&self, path: &[&str]) -> u64 {
        self.bytes_where(|stack| stack.passes_through(path))
    }

    pub fn bytes_where(&self, wanted: impl Fn(&FoldedStack) -> bool) -> u64 {
        self.stacks.iter().filter(|stack| wanted(stack)).map(|stack| stack.bytes).sum()
    }

    /// The stacks of one process.
    pub fn of_pid(&self, pid: u32) -> Self {
        let suffix = format!(" ({pid})");
        let stacks = self.stacks.iter().filter(|stack| stack.frames[0].ends_with(&suffix));
        Self { stacks: stacks.cloned().collect() }
    }

    /// Checks the bytes under `path`, and shows every stack if they differ.
    #[track_caller]
    pub fn assert_under(&self, path: &[&str], bytes: u64) {
        assert_eq!(self.under(path), bytes, "bytes under {path:?} in\n{self}");
    }
}

impl FoldedStack {
    /// Whether frames match `path` in its order, with any others between them.
    ///
    /// A pattern matches a whole frame, or a frame without its `(arguments)` or ` (file:line)`.
    /// `*` stands for any text: `*::grow`, `*(*job.py:12)`.
    pub fn passes_through(&self, path: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        path.iter().all(|pattern| {
            frames.any(|frame| {
                let name =
                    frame.split_once('(').map_or(frame.as_str(), |(name, _)| name.trim_end());
                matches(pattern, frame) || matches(pattern, name)
            })
        })
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|start| rest.get(start..)).any(|rest| matches(tail, rest))
    })
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.stacks.iter())
            .try_for_each(|stack| writeln!(f, "{} {}", stack.frames.join(";"), stack.bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_matches_whole_names_in_order() {
        let folded = Folded::parse(
            "a (7);main;Cache::grow(int);malloc 100\n\
             a (7);main;leak_more;malloc 20\n\
             b (8);main;load (/x/job.py:12);leak 3\n",
        );
        assert_eq!(folded.under(&["main", "malloc"]), 120);
        assert_eq!(folded.under(&["malloc", "main"]), 0);
        assert_eq!(folded.under(&["leak"]), 3);
        assert_eq!(folded.under(&["leak*"]), 23);
        assert_eq!(folded.under(&["*::grow"]), 100);
        assert_eq!(folded.under(&["*(*job.py:12)"]), 3);
        assert_eq!(folded.of_pid(7).total(), 120);
    }
}
