//! Stock programs, against valgrind and against their own counts.

use std::{fs, path::Path, process::Command};

use memtrace_tests::*;

use super::{assert_has_allocator, command_entry};

/// The numbers on the line of valgrind's summary that holds `label`.
fn summary_line(summary: &str, label: &str) -> Vec<u64> {
    let (_, rest) = summary.split_once(label).unwrap_or_else(|| panic!("{summary}"));
    let words = rest.lines().next().unwrap().split(' ');
    words.filter_map(|word| word.replace(',', "").parse().ok()).collect()
}

fn assert_agrees_with_valgrind(package: &str, arguments: &[&str]) {
    debian(&["valgrind", package]);
    let folder = tempfile::tempdir().unwrap();
    let lines: String = (0..2000).map(|n| format!("{}\n", n * 7919 % 2003)).collect();
    fs::write(folder.path().join("numbers"), lines).unwrap();
    let command = |words: &[&str]| {
        let mut command = Command::new(Path::new("/usr/bin").join(words[0]));
        command.args(&words[1..]).current_dir(folder.path()).env("LC_ALL", "C");
        command
    };
    // Left to itself, valgrind has the libraries free their own blocks at exit.
    let valgrind = ["valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no"];
    let program = format!("/usr/bin/{}", arguments[0]);
    let checked = [&valgrind[..], &[program.as_str()], &arguments[1..]].concat();
    let checked = finish(&mut command(&checked)).success();

    let capture = run(&["--exact"], &command(arguments));
    assert_eq!(capture.output.stdout, checked.stdout);
    let heap = &command_entry(&capture)["heap"];
    let ours = |names: [&str; 2]| names.map(|name| heap[name].as_u64().unwrap());
    assert_eq!(
        ours(["live_bytes", "live_blocks"]),
        *summary_line(&checked.stderr, "in use at exit:")
    );
    let totals = summary_line(&checked.stderr, "total heap usage:");
    assert_eq!(ours(["allocations", "allocated_bytes"]), [totals[0], totals[2]]);
}

mod agrees_with_valgrind {
    use super::assert_agrees_with_valgrind;

    #[test]
    fn sed() {
        assert_agrees_with_valgrind("sed", &["sed", "-E", "s/([0-9])([0-9]+)/\\2\\1/", "numbers"]);
    }

    #[test]
    fn grep() {
        assert_agrees_with_valgrind("grep", &["grep", "-cE", "^(1|2)+[0-5]*(.)\\2$", "numbers"]);
    }

    #[test]
    fn bc() {
        assert_agrees_with_valgrind("bc", &["bc", "-lq", "numbers"]);
    }

    #[test]
    fn jq() {
        assert_agrees_with_valgrind("jq", &["jq", "-sc", "group_by(. % 7) | map(add)", "numbers"]);
    }

    #[test]
    fn sqlite() {
        let statements =
            ["create table t(n)", ".import numbers t", "select count(distinct n) from t"];
        assert_agrees_with_valgrind(
            "sqlite3",
            &[&["sqlite3", ":memory:"][..], &statements].concat(),
        );
    }
}

#[test]
fn polars_join_shows_its_columns_under_polars_functions() {
    let capture = run(&[], Command::new(python(&["polars==2.2.0"])).arg(source("polars_join.py")));
    assert_eq!(capture.output.stdout.trim(), "10000000");
    let peak = capture.folded("heap", "peak");
    let in_polars = peak.under(&["*polars_*::*"]);
    assert!(in_polars >= 320_000_000, "{in_polars} bytes under polars in\n{peak}");
    let whole = peak.bytes_where(|stack| {
        ["__libc_start_main", "start_thread", "_dl_start_user"]
            .iter()
            .any(|root| stack.passes_through(&[root]))
            && !stack.passes_through(&["[incomplete stack]"])
    });
    assert!(whole * 100 >= peak.total() * 99, "{whole} bytes on whole stacks in\n{peak}");
}

#[test]
fn pyarrow_buffers_are_seen_in_its_own_mimalloc() {
    let script = "import pyarrow, os; kept = pyarrow.allocate_buffer(123_456_000); os._exit(0)";
    let capture = run(&[], Command::new(python(&["pyarrow==27.0.0"])).args(["-c", script]));
    assert_has_allocator(&capture, "mimalloc");
    capture.folded("heap", "live").assert_under(&["*arrow::*", "mi_*"], 123_456_000);
}

#[test]
fn redis_growth_matches_its_own_count() {
    debian(&["redis-server", "redis-tools"]);
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("redis.sock");
    let mut server = Command::new("redis-server");
    server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).current_dir(&folder);
    let server = Child::spawn(&mut server);
    let client = |program: &str, arguments: &[&str]| {
        finish(Command::new(program).arg("-s").arg(&socket).args(arguments))
    };
    let answers = || client("redis-cli", &["ping"]).stdout.trim() == "PONG";
    let used_memory = || {
        let info = client("redis-cli", &["info", "memory"]).success().stdout;
        summary_line(&info, "used_memory:")[0]
    };
    eventually("Redis to answer", || answers().then_some(()));

    let tracing = attach(server.pid(), &["--exact"]);
    let before = used_memory();
    let fill = ["-t", "set", "-d", "1000", "-n", "30000", "-r", "100000000", "-c", "1", "-P", "16"];
    client("redis-benchmark", &fill).success();
    let growth = used_memory() - before;
    let live = tracing.stop().folded("heap", "live");

    assert!(growth > 30_000_000, "Redis grew by only {growth} bytes");
    assert_near(live.total(), growth, 0.06);
    assert!(answers(), "Redis stopped serving after the detach");
}
