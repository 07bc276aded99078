//! Whose code a Python frame is.

use std::sync::Arc;

use crate::model::{Frame, Role};

/// The pseudo-files of code that packages generate.
const GENERATED_BY_PACKAGES: [&str; 6] = [
    "<__array_function__",
    "<attrs generated",
    "<cattrs generated",
    "<decorator-gen-",
    "<makefun-gen-",
    "<eval_with_key>",
];

/// The file of code that `exec`, `eval` or `python -c` got as a string.
const UNNAMED: &str = "<string>";

const IMPORT_MACHINERY: [&str; 3] = ["<frozen importlib.", "<frozen zipimport>", "<frozen runpy>"];

pub fn role_of(name: &str, file: &str) -> Role {
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| file.starts_with(prefix));
    if starts_with(&IMPORT_MACHINERY) {
        Role::Interpreter
    } else if file.starts_with("<frozen ") || is_dataclass_method(name, file) {
        Role::Standard
    } else if starts_with(&GENERATED_BY_PACKAGES) || file.split('/').any(is_package_folder) {
        Role::Package
    } else {
        match within_standard_library(file) {
            Some("runpy.py" | "importlib/__init__.py") => Role::Interpreter,
            Some(_) => Role::Standard,
            None => Role::Application,
        }
    }
}

fn is_dataclass_method(name: &str, file: &str) -> bool {
    file == UNNAMED && name.starts_with("__create_fn__")
}

/// Libraries make functions from strings too: named tuples, dataclasses, SQLAlchemy's wrappers.
/// So below a line in one of the user's files, a string is the user's only if that line runs it.
/// The frames come outermost first.
pub fn disown_generated<'a>(frames: impl Iterator<Item = &'a mut Arc<Frame>>) {
    let (mut is_below_file, mut caller_is_users) = (false, false);
    for frame in frames {
        if frame.role == Role::Application {
            if frame.file.as_deref() != Some(UNNAMED) {
                is_below_file = true;
            } else if is_below_file && !(caller_is_users && frame.name == "<module>") {
                Arc::make_mut(frame).role = Role::Package;
            }
        }
        caller_is_users = frame.role == Role::Application;
    }
}

fn is_package_folder(name: &str) -> bool {
    matches!(name, "site-packages" | "dist-packages" | "__pypackages__")
        || name.ends_with(".egg")
        || name.ends_with(".whl")
}

/// The rest of a path below `lib/python3.12/`, `lib64/python3.14t/` or `lib/python312.zip/`.
fn within_standard_library(file: &str) -> Option<&str> {
    ["/lib/python3", "/lib64/python3"].iter().find_map(|folder| {
        let (version, rest) = file.rsplit_once(folder)?.1.split_once('/')?;
        let minor = version.trim_start_matches('.').trim_end_matches(".zip").trim_end_matches('t');
        minor.parse::<u8>().is_ok().then_some(rest)
    })
}

/// Whether a file is a command that an installer generated, such as `bin/gunicorn`. Charging a
/// whole server to its one line would hide the installed code that took the memory.
pub fn is_launcher(file: &str, text: &str) -> bool {
    let in_bin = file.rsplit('/').nth(1) == Some("bin");
    in_bin && text.len() < 2048 && text.contains("sys.argv[0] = ") && text.contains("sys.exit(")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_whose_code_it_is() {
        for (file, role) in [
            ("/home/ann/job.py", Role::Application),
            ("/srv/lib/python3-tools/job.py", Role::Application),
            ("/home/ann/my-site-packages/job.py", Role::Application),
            ("/tmp/ipykernel_71/2853.py", Role::Application),
            ("<ipython-input-3-1f2e>", Role::Application),
            ("<string>", Role::Application),
            ("<stdin>", Role::Application),
            ("/v/lib/python3.12/site-packages/polars/frame.py", Role::Package),
            ("/usr/lib/python3/dist-packages/yaml/__init__.py", Role::Package),
            ("<__array_function__ internals>", Role::Package),
            ("/usr/lib/python3.11/json/decoder.py", Role::Standard),
            ("/usr/lib64/python3.14t/threading.py", Role::Standard),
            ("/opt/lib/python39.zip/copy.py", Role::Standard),
            ("<frozen os>", Role::Standard),
            ("<frozen importlib._bootstrap_external>", Role::Interpreter),
            ("/usr/lib/python3.9/runpy.py", Role::Interpreter),
        ] {
            assert_eq!(role_of("f", file), role, "{file}");
        }
        assert_eq!(role_of("__create_fn__.<locals>.__init__", "<string>"), Role::Standard);
    }
}
