//! Processes that have ended leave nothing behind in memtrace.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use memtrace_tests::*;
use serde_json::Value;

/// The value of `field` in the fdinfo of each of a process's descriptors that has it.
pub fn descriptors_of(pid: u32, field: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let value_in = |info: String| {
        info.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
    };
    entries.filter_map(|entry| value_in(fs::read_to_string(entry.path()).ok()?)).collect()
}

fn bpftool(action: &str, map: &str) -> Value {
    let mut command = Command::new("/usr/sbin/bpftool");
    serde_json::from_str(&finish(command.args(["-j", "map", action, "id", map])).success().stdout)
        .unwrap()
}

/// The entries in each of memtrace's hash maps, and its open files.
fn levels(memtrace: u32) -> BTreeMap<String, usize> {
    let mut levels = BTreeMap::new();
    let mut maps = descriptors_of(memtrace, "map_id");
    maps.sort();
    maps.dedup();
    for id in maps {
        let map = bpftool("show", &id);
        if map["type"] == "hash" {
            let entries = bpftool("dump", &id).as_array().unwrap().len();
            levels.insert(map["name"].as_str().unwrap().to_owned(), entries);
        }
    }
    levels.insert("open files".into(), descriptors_of(memtrace, "pos").len());
    levels
}

fn check_short_lives(memtrace: u32, parent: &mut Child, count: u32) {
    debian(&["bpftool"]);
    // The parent's own first fork adds stacks and pages, and naming them opens its files.
    const ROOM_FOR_THE_PARENT: usize = 100;
    let before = levels(memtrace);
    assert!(before["PROCESSES"] >= 1, "{before:?}");
    parent.send(&count.to_string());
    parent.expect("done");
    let mut shown = None;
    eventually("the starting levels", || {
        let after = levels(memtrace);
        let is_back = after.iter().all(|(name, level)| {
            let is_the_parents =
                ["RULES", "TALLIES", "REGIONS", "THREADS", "open files"].contains(&name.as_str());
            *level <= before[name] + if is_the_parents { ROOM_FOR_THE_PARENT } else { 0 }
        });
        if shown.replace(after.clone()).as_ref() != Some(&after) {
            println!("{before:?} became {after:?}");
        }
        is_back.then_some(())
    });
}

#[test]
fn attach_is_back_at_its_starting_level_after_10000_processes() {
    let mut parent = Child::spawn_ready(&mut Command::new(workload("short_lives.c", &[])));
    let tracing = attach(parent.pid(), &["--interval", "500ms"]);
    check_short_lives(tracing.pid(), &mut parent, 10_000);
    let json = tracing.stop().json();
    // One in ten has two images.
    assert_eq!(json["processes"].as_array().unwrap().len(), 1 + 10_000 + 1000);
}

#[test]
fn run_misses_no_short_lived_process_and_keeps_nothing_of_it() {
    let parent = Command::new(workload("short_lives.c", &[]));
    let mut tracing = start_run(&["--interval", "500ms"], &parent);
    tracing.expect("ready");
    check_short_lives(tracing.pid(), &mut tracing, 200);
    let stacks = tracing.wait().success().folded("heap", "allocated");
    stacks.assert_under(&["live_briefly"], 200 * 200_000);
}
