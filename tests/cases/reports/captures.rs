//! What `report` does with released, damaged and foreign files, and with its output.

use std::fs::{self, File};
use std::path::PathBuf;

use memtrace_tests::*;
use tempfile::TempDir;

use super::json_of;

/// Its figures are those in memtrace-daemon/src/capture/tests.rs.
fn fixture() -> PathBuf {
    setup::workspace().join("tests/fixtures/format-1/capture.memtrace")
}

fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut bytes = fs::read(fixture()).unwrap();
    edit(&mut bytes);
    fs::write(folder.path().join("capture.memtrace"), bytes).unwrap();
    folder
}

#[test]
fn a_capture_of_format_1_opens_without_its_binaries() {
    let json = json_of(memtrace(&["report"]).arg(fixture()));
    assert_eq!(json["peak"]["heap_bytes"], 300 * MIB);
    assert_eq!(json["sites"][0]["site"], "load (/srv/job.py:2)");
    assert!(json["peak"]["pinned_bytes"].is_null());
}

#[test]
fn a_truncated_capture_opens_up_to_the_damage_with_a_warning() {
    let folder = edited(|bytes| bytes.truncate(bytes.len() - 1));
    let report =
        |format| finish(memtrace(&["report", "--format", format]).arg(folder.path())).success();
    let text = report("text").stdout;
    assert!(text.starts_with("Heap peaked at 200.0 MiB") && text.contains("is damaged"), "{text}");
    assert!(report("folded").stderr.contains("is damaged"));
}

#[test]
fn foreign_newer_and_oversized_files_are_refused() {
    let refuses = |folder: &TempDir, words: &[&str]| {
        let output = finish(memtrace(&["report"]).arg(folder.path()));
        assert!(!output.status.success() && output.stdout.is_empty());
        assert_one_line(&output, words);
    };
    refuses(&TempDir::new().unwrap(), &["holds no capture"]);
    refuses(&edited(Vec::clear), &["not a memtrace capture"]);
    refuses(&edited(|bytes| *bytes = b"main;leak 100\n".repeat(9)), &["not a memtrace capture"]);
    refuses(&edited(|bytes| bytes[8] = 2), &["format 2", "newer"]);
    refuses(&edited(|bytes| bytes.truncate(30)), &["no complete snapshot"]);
    let sparse = edited(|_| {});
    let file = File::options().write(true).open(sparse.path().join("capture.memtrace"));
    file.unwrap().set_len(5 << 30).unwrap();
    refuses(&sparse, &["too large", "4.00 GiB"]);
}

#[test]
fn a_report_that_fails_leaves_the_output_file_as_it_was() {
    let folder = edited(|_| {});
    let file = folder.path().join("old.txt");
    fs::write(&file, "kept").unwrap();
    let output = finish(memtrace(&["report", "--pid", "9", "-o"]).arg(&file).arg(fixture()));
    assert_one_line(&output, &["no process 9", "job (100)"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "kept");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for format in ["text", "json", "html", "ndjson"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut report = memtrace(&["report", "--format", format]);
        let output = report.arg(fixture()).stdout(writer).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !errors.contains("error"), "{format}: {errors}");
    }
}

#[test]
fn colour_needs_a_terminal_and_obeys_no_color() {
    let script = format!("{} report {}", binary().display(), fixture().display());
    let has_colour = |command: &mut std::process::Command, no_color| {
        finish(command.env("TERM", "xterm").env("NO_COLOR", no_color))
            .success()
            .stdout
            .contains('\x1b')
    };
    assert!(has_colour(&mut on_terminal(&script), ""));
    assert!(!has_colour(&mut on_terminal(&script), "1"));
    assert!(!has_colour(&mut shell(&script), ""));
}
