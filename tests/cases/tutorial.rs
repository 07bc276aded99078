//! The commands in the README and the tutorial, run as they are printed.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use memtrace_tests::*;
use tempfile::TempDir;

/// Runs each block of a page that calls memtrace, in one new folder. Returns what each printed.
fn follow(page: &str) -> (TempDir, Vec<String>) {
    let folder = TempDir::new().unwrap();
    symlink(setup::workspace().join("tests"), folder.path().join("tests")).unwrap();
    let path = format!("{}:{}", binary().parent().unwrap().display(), env::var("PATH").unwrap());
    let text = fs::read_to_string(setup::workspace().join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let outputs = blocks
        .filter(|block| block.lines().any(|line| line.starts_with("memtrace ")))
        .map(|block| {
            let mut bash = Command::new("bash");
            without_sudo(&mut bash).args(["-ec", block]).env("PATH", &path);
            finish(bash.current_dir(folder.path())).success().stdout
        })
        .collect();
    (folder, outputs)
}

fn has_line(text: &str, words: &[&str]) -> bool {
    text.lines().any(|line| words.iter().all(|word| line.contains(word)))
}

#[test]
fn the_readme_leads_to_a_flame_graph() {
    let (folder, outputs) = follow("README.md");
    let graph = fs::read_to_string(folder.path().join("job/flamegraph.svg")).unwrap();
    assert!(graph.contains("&lt;string&gt;:1"), "{graph}");
    assert!(folder.path().join("job/report.html").exists());
    // 500 blocks of 100,000 bytes.
    assert!(has_line(&outputs[0], &["47.7 MiB"]), "{}", outputs[0]);
}

#[test]
fn the_tutorial_finds_its_leak() {
    let (folder, outputs) = follow("docs/finding-a-leak.md");
    let [_, views, attached, compared] = &outputs[..] else { panic!("{outputs:?}") };
    assert!(has_line(views, &["remember_thumbnail", "50.0 MiB"]), "{views}");
    assert!(has_line(views, &["load_index", "16.0 MiB"]), "{views}");
    assert!(attached.contains("remember_thumbnail"), "{attached}");
    assert!(compared.contains("remember_thumbnail"), "{compared}");
    assert!(folder.path().join("change.svg").exists());
}

#[test]
fn every_link_in_the_manual_leads_to_a_file() {
    let readme = setup::workspace().join("README.md");
    let files = fs::read_dir(setup::workspace().join("docs")).unwrap();
    let mut pages: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in pages.iter().chain([&readme]) {
        let text = fs::read_to_string(page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let is_local = !link.is_empty() && !link.contains("://");
            assert!(!is_local || page.with_file_name(link).exists(), "{}: {link}", page.display());
        }
    }
}
