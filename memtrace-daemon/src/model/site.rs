//! How a frame is written, and which frame of a stack answers for its memory.

use std::{borrow::Cow, sync::Arc};

use super::{Frame, Language, Role, printable};

impl Frame {
    /// The frame as folded stacks and metrics spell it: a Python frame has its file and line.
    pub fn label(&self) -> Cow<'_, str> {
        match (self.language, &self.file, self.line) {
            (Language::Python, Some(file), Some(line)) => {
                foldable(&format!("{} ({file}:{line})", self.name)).into_owned().into()
            }
            (Language::Python, Some(file), None) => {
                foldable(&format!("{} ({file})", self.name)).into_owned().into()
            }
            _ => foldable(&self.name),
        }
    }

    pub fn is_users_python(&self) -> bool {
        self.language == Language::Python && self.role == Role::Application
    }
}

/// Makes a name fit for one field of a folded stack, and for a terminal.
pub fn foldable(name: &str) -> Cow<'_, str> {
    let name = printable(name);
    if name.contains(';') { name.replace(';', ",").into() } else { name }
}

/// The frame that answers for a stack's memory; `None` only if the stack is empty.
pub fn site(stack: &[Arc<Frame>]) -> Option<&Arc<Frame>> {
    site_index(stack.iter().map(|frame| &**frame)).map(|index| &stack[index])
}

/// The position of the site among frames that run from the root to the leaf.
pub fn site_index<'a, I>(frames: I) -> Option<usize>
where
    I: DoubleEndedIterator<Item = &'a Frame> + ExactSizeIterator + Clone,
{
    let innermost = |is_wanted: fn(&Frame) -> bool| frames.clone().rposition(is_wanted);
    innermost(Frame::is_users_python)
        .or_else(|| innermost(|frame| matches!(frame.role, Role::Application | Role::Package)))
        // Nothing of the program's own: a marker says why, better than a library's insides.
        .or_else(|| frames.clone().position(|frame| frame.language == Language::Marker))
        .or_else(|| innermost(|frame| frame.language == Language::Python))
        .or_else(|| innermost(|frame| frame.role != Role::Allocator))
        .or_else(|| innermost(|_| true))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(name: &str, language: Language, role: Role) -> Arc<Frame> {
        Arc::new(Frame { language, role, ..Frame::marker(name) })
    }

    #[test]
    fn the_users_python_wins_then_code_outside_the_libraries() {
        let stack = [
            Arc::new(Frame::marker("[incomplete stack]")),
            frame("load", Language::Python, Role::Application),
            frame("DataFrame.join", Language::Python, Role::Package),
            frame("polars::join", Language::Native, Role::Application),
            frame("RawVec::grow", Language::Native, Role::Standard),
            frame("malloc", Language::Native, Role::Allocator),
        ];
        let name = |stack: &[Arc<Frame>]| site(stack).map(|frame| frame.name.clone());
        assert_eq!(name(&stack).unwrap(), "load");
        assert_eq!(name(&stack[2..]).unwrap(), "polars::join");
        assert_eq!(name(&[&stack[..1], &stack[4..]].concat()).unwrap(), "[incomplete stack]");
        assert_eq!(name(&[]), None);
    }

    #[test]
    fn a_label_stays_one_field_of_one_line() {
        let frame = Frame {
            language: Language::Python,
            file: Some("a;b\n.py".into()),
            line: Some(7),
            ..Frame::marker("f\x1b[2J")
        };
        assert_eq!(frame.label(), "f [2J (a,b .py:7)");
    }
}
