//! How a frame is written, and which frame of a stack answers for its memory.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use super::{Frame, Language, ProcessInfo, Role, printable};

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

impl ProcessInfo {
    /// The process as the first frame of a folded stack.
    pub fn label(&self) -> String {
        let comm = foldable(&self.comm);
        if self.is_remainder() {
            format!("{comm} (ended)")
        } else {
            format!("{comm} ({})", self.pid)
        }
    }
}

/// Makes a name fit for one field of a folded stack, and for a terminal.
pub fn foldable(name: &str) -> Cow<'_, str> {
    let name = printable(name);
    if name.contains(';') { name.replace(';', ",").into() } else { name }
}

/// Stands for the interpreter's frames in a stack that runs no Python code.
pub static INTERPRETER: LazyLock<Arc<Frame>> =
    LazyLock::new(|| Arc::new(Frame::marker("[python interpreter]")));

/// The frame that answers for a stack's memory; `None` only if the stack is empty.
pub fn site(stack: &[Arc<Frame>]) -> Option<&Arc<Frame>> {
    let innermost = |is_wanted: fn(&Frame) -> bool| stack.iter().rfind(|frame| is_wanted(frame));
    if let Some(frame) = innermost(Frame::is_users_python) {
        return Some(frame);
    }
    // What lies outside the interpreter is only the start of its process or thread.
    let interpreter = stack.iter().position(|frame| frame.role == Role::Interpreter);
    stack[interpreter.unwrap_or(0)..]
        .iter()
        .rfind(|frame| matches!(frame.role, Role::Application | Role::Package))
        .or_else(|| innermost(|f| f.language == Language::Python && f.role != Role::Interpreter))
        .or_else(|| interpreter.map(|_| &*INTERPRETER))
        // Nothing of the program's own: a marker says why, better than a library's insides.
        .or_else(|| stack.iter().find(|frame| frame.language == Language::Marker))
        .or_else(|| innermost(|frame| frame.role != Role::Allocator))
        .or(stack.last())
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

        let start_up = [
            frame("_start", Language::Native, Role::Application),
            frame("Py_Initialize", Language::Native, Role::Interpreter),
            frame("malloc", Language::Native, Role::Allocator),
        ];
        assert_eq!(name(&start_up).unwrap(), "[python interpreter]");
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
