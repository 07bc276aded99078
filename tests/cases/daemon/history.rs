//! The state folder.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn history_is_private_survives_a_crash_and_opens_by_process_and_time() {
    let cgroup = Cgroup::create();
    let (mut leaker, _bystander) = (stepped(&cgroup), stepped(&cgroup));
    let daemon = Daemon::start(&cgroup, "history.interval = '50ms'", &[]);
    let (state, pid) = (daemon.tracing.folder(), leaker.pid().to_string());
    let saved = |more: &[&str]| {
        let mut command = memtrace(&["report", "--format=folded", "--view=live", "--pid", &pid]);
        Folded::parse(&finish(command.arg(&state).args(more)).stdout).under(&["main", "leak_block"])
    };
    daemon.await_level(&leaker, "sampled");
    let mut times = Vec::new();
    for step in 1..=2 {
        leak_a_step(&mut leaker);
        eventually("the step in the history", || (saved(&[]) == step * STEP_BYTES).then_some(()));
        daemon.await_snapshots(1);
        times.push(daemon.overview()["time"].as_str().unwrap().to_owned());
        daemon.await_snapshots(2);
    }
    eventually("a flame graph of the leak", || {
        let graph = files(&state).into_iter().find(|path| path.ends_with("heap.svg"))?;
        fs::read_to_string(graph).ok().filter(|svg| svg.contains("leak_block"))
    });
    daemon.tracing.signal(Signal::SIGKILL);
    daemon.tracing.wait_for_exit();

    assert_eq!(saved(&["--at", &times[0]]), STEP_BYTES);
    assert_eq!(saved(&["--at", &times[1]]), 2 * STEP_BYTES);
    for path in files(&state).into_iter().chain([state.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    leak_a_step(&mut leaker);
}

#[test]
fn the_oldest_history_goes_by_size_and_by_age_and_foreign_files_stay() {
    let cgroup = Cgroup::create();
    let _leaker = stepped(&cgroup);
    let mut daemon = Daemon::start(&cgroup, "history.interval = '50ms'", &[]);
    let history = daemon.tracing.folder().join("history");
    let [oldest, older, foreign] =
        ["20200101T000000.000Z", "20210101T000000.000Z", "notes"].map(|name| {
            fs::create_dir(history.join(name)).unwrap();
            fs::write(history.join(name).join("heap.svg"), vec![0; 3 << 20]).unwrap();
            history.join(name)
        });
    let await_removal = |path: &Path| eventually("a removal", || (!path.exists()).then_some(()));

    daemon.reload("[history]\ninterval = '50ms'\nmax_size = '5MiB'", "reloaded");
    await_removal(&oldest);
    assert!(older.exists());

    let first =
        files(&history).into_iter().find(|path| path.ends_with("capture.memtrace")).unwrap();
    daemon.reload("[history]\ninterval = '50ms'\nmax_age = '500ms'", "reloaded");
    await_removal(&older);
    await_removal(&first);
    assert!(foreign.exists());
    assert_eq!(daemon.tracing.stop().process("stepped_leak")["ended"], Value::Null);
}
