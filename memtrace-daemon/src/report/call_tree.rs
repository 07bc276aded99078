//! Stacks merged by their common callers, with frames of one name counted as one.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::sites::NO_STACK;
use crate::model::{Frame, INTERPRETER, Language, Role};

pub const ROOT: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node {
    pub parent: u32,
    /// A position in [`CallTree::names`].
    pub name: u32,
}

pub struct Name {
    pub text: String,
    /// The first frame that had this name; `None` for a process.
    pub frame: Option<Arc<Frame>>,
}

/// It borrows the frames that it has seen, because it remembers them by address.
pub struct CallTree<'a> {
    /// Each comes after its parent.
    pub nodes: Vec<Node>,
    pub names: Vec<Name>,
    naming: Box<dyn Fn(&Frame) -> String + 'a>,
    show_interpreter: bool,
    later_children: FxHashMap<(u32, u32), u32>,
    by_text: FxHashMap<String, u32>,
    by_address: FxHashMap<*const Frame, u32>,
    /// The frames and nodes of the latest stack. The next one often starts the same way.
    latest: Vec<(&'a Arc<Frame>, u32)>,
}

/// The frames to show: the interpreter's are folded away, or into one if no Python code ran.
pub fn visible_frames(
    stack: &[Arc<Frame>],
    show_interpreter: bool,
) -> impl Iterator<Item = &Arc<Frame>> {
    let mut needs_marker = None;
    let frames = stack.iter().filter_map(move |frame| {
        if show_interpreter || frame.role != Role::Interpreter {
            return Some(frame);
        }
        let is_shown =
            |f: &Arc<Frame>| f.language == Language::Python && f.role != Role::Interpreter;
        let needs_marker = needs_marker.get_or_insert_with(|| !stack.iter().any(is_shown));
        std::mem::take(needs_marker).then_some(&*INTERPRETER)
    });
    frames.chain(stack.is_empty().then_some(&*NO_STACK))
}

impl<'a> CallTree<'a> {
    pub fn new(naming: impl Fn(&Frame) -> String + 'a, show_interpreter: bool) -> Self {
        Self {
            nodes: vec![Node { parent: ROOT, name: 0 }],
            names: vec![Name { text: "all".into(), frame: None }],
            naming: Box::new(naming),
            show_interpreter,
            later_children: FxHashMap::default(),
            by_text: FxHashMap::default(),
            by_address: FxHashMap::default(),
            latest: Vec::new(),
        }
    }

    /// The node at the end of `stack`, when it hangs from `root`.
    pub fn add(&mut self, root: u32, stack: &'a [Arc<Frame>]) -> u32 {
        let mut node = root;
        for (depth, frame) in visible_frames(stack, self.show_interpreter).enumerate() {
            node = match self.latest.get(depth) {
                Some(&(same, child))
                    if Arc::ptr_eq(same, frame) && self.nodes[child as usize].parent == node =>
                {
                    child
                }
                _ => {
                    let name = self.name_of(frame);
                    let child = self.child(node, name);
                    self.latest.truncate(depth);
                    self.latest.push((frame, child));
                    child
                }
            };
        }
        node
    }

    pub fn add_process(&mut self, label: String) -> u32 {
        let name = self.intern(label, None);
        self.child(ROOT, name)
    }

    pub fn name_of(&mut self, frame: &'a Arc<Frame>) -> u32 {
        if let Some(name) = self.by_address.get(&Arc::as_ptr(frame)) {
            return *name;
        }
        let name = self.intern((self.naming)(frame), Some(frame));
        self.by_address.insert(Arc::as_ptr(frame), name);
        name
    }

    pub fn text(&self, node: u32) -> &str {
        &self.names[self.nodes[node as usize].name as usize].text
    }

    fn intern(&mut self, text: String, frame: Option<&Arc<Frame>>) -> u32 {
        *self.by_text.entry(text).or_insert_with_key(|text| {
            self.names.push(Name { text: text.clone(), frame: frame.cloned() });
            self.names.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: u32, name: u32) -> u32 {
        let (node, next) = (Node { parent, name }, parent as usize + 1);
        // Most nodes have one child, made right after them. Finding it there spares a large
        // table, in which each look is a cache miss.
        match self.nodes.get(next) {
            None => self.nodes.push(node),
            Some(first) if *first == node => {}
            Some(_) => {
                return *self.later_children.entry((parent, name)).or_insert_with(|| {
                    self.nodes.push(node);
                    self.nodes.len() as u32 - 1
                });
            }
        }
        next as u32
    }
}
