//! Python frames, on real interpreters.

use std::fs;
use std::process::Command;

use memtrace_tests::*;

const WORKER: &str = "[worker thread]";
const SEVERAL: &str = "[one of several Python threads]";

/// The number of the line of a workload that ends with the comment `# tag`.
pub fn line_of(script: &str, tag: &str) -> usize {
    let text = fs::read_to_string(source("python").join(script)).unwrap();
    1 + text.lines().position(|line| line.ends_with(&format!("# {tag}"))).expect(tag)
}

/// A pattern for any frame at that line.
pub fn at(script: &str, tag: &str) -> String {
    format!("*/{script}:{})", line_of(script, tag))
}

/// Python's own small blocks, which are sampled, may add a little to a line.
#[track_caller]
fn assert_holds(folded: &Folded, path: &[&str], bytes: u64, python: &CPython) {
    let found = folded.under(path);
    assert!((bytes..bytes + MIB).contains(&found), "{python}: {found} under {path:?} in\n{folded}");
}

fn native_library() -> std::path::PathBuf {
    Build::new("python/native.c").library("libnative.so").compile()
}

#[test]
fn each_build_gets_known_allocations_on_their_lines() {
    let at = |tag| at("known_lines.py", tag);
    for python in CPython::all() {
        let capture = run(&[], python.script("known_lines.py").arg(native_library()));
        // Free-threaded builds take all objects from a mimalloc of their own.
        let is_free_threaded = python.ask("sys.abiflags").contains('t');
        let live = capture.folded("heap", "live");
        let grow = if python.minor >= 11 { "Cache.grow" } else { "grow" };
        let (starts, callback) = (at("starts"), at("callback"));
        let paths: [(&[&str], u64); 10] = [
            (&[&at("module")], 2),
            (&[&starts, &at("grows"), grow], 3),
            (&[&at("continued")], 3),
            (&[&at("consumes"), &at("generator")], 4),
            (&["main", "*/asyncio/*", &at("coroutine")], 5),
            (&["*/threading.py:*", &at("thread")], 6),
            (&[&starts, &at("descends"), "[frames omitted]", &at("recursion")], 7),
            (&["größe_計算"], 8),
            (&[&starts, &at("calls C"), "call_back", "relay", &callback], 9),
            (&[&at("constructs"), &at("constructor")], 11),
        ];
        let resident = capture.folded("resident", "live");
        for (path, size) in paths {
            if is_free_threaded {
                assert!(
                    resident.under(path) > 0,
                    "{python}: nothing under {path:?} in\n{resident}"
                );
            } else {
                assert_holds(&live, path, size * MIB, &python);
            }
        }
        for hidden in ["_PyEval_EvalFrameDefault", "*<frozen importlib*", "*(__init__*", WORKER] {
            assert_eq!(live.under(&[hidden]), 0, "{python}: {hidden} in\n{live}");
        }
        assert_near(resident.under(&[&at("touched")]), 64 * MIB, 0.1);
        assert!(resident.under(&[&at("small objects")]) > 500_000 * 40, "{python}:\n{resident}");
        assert_holds(&capture.folded("mapped", "live"), &[&at("mapping")], 12 * MIB, &python);
    }
}

#[test]
fn cells_that_reuse_addresses_keep_their_own_names_and_lines() {
    for python in [CPython::conda(9), CPython::debian(), CPython::conda(14)] {
        let capture = run(&[], &python.script("cells.py"));
        let addresses: u32 = capture.output.stdout["addresses".len()..].trim().parse().unwrap();
        assert!(addresses < 20, "60 functions had {addresses} addresses, so few were reused");
        let live = capture.folded("heap", "live");
        for number in 10..30 {
            for frame in [
                format!("load (<cell-{number}>:2)"),
                format!("load_{number} (<named>:2)"),
                format!("load (<moved>:{number})"),
            ] {
                assert_holds(&live, &[&frame], number * MIB / 8, &python);
            }
        }
    }
}

#[test]
fn worker_processes_have_lines_however_they_start() {
    let python = CPython::debian();
    let capture = run(&[], &python.script("forks.py"));
    let live = capture.folded("heap", "live");
    let pids = capture.output.stdout.lines().map(|line| line.split_once(' ').unwrap().1);
    let pids: Vec<u32> = pids.map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 3);
    for (pid, size) in pids.into_iter().zip([3, 5, 7]) {
        assert_holds(&live.of_pid(pid), &[&at("forks.py", "works")], size * MIB, &python);
    }
}

#[test]
fn native_threads_are_charged_to_the_line_that_waits_or_to_none() {
    let at = |tag| at("workers.py", tag);
    for python in [CPython::conda(9), CPython::debian(), CPython::conda(14)] {
        let live =
            run(&[], python.script("workers.py").arg(native_library())).folded("heap", "live");
        for (tag, size) in [("alone", 3), ("among idle threads", 5), ("one place", 7)] {
            assert_holds(&live, &[&at(tag), WORKER, "native_work"], size * MIB, &python);
        }
        assert_holds(&live, &[SEVERAL, WORKER, "native_work"], 11 * MIB, &python);
        live.assert_under(&["*workers.py*", SEVERAL], 0);
        live.assert_under(&[WORKER, "native_work"], live.under(&["native_work"]));
    }
}

#[test]
fn attach_names_the_leaking_line_of_a_web_server() {
    let mut server = Child::spawn(&mut CPython::debian().script("server.py"));
    let address = format!("127.0.0.1:{}", server.expect("port").trim()).parse().unwrap();
    http::get(address, "/").success();
    let tracing = attach(server.pid(), &[]);
    for _ in 0..40 {
        http::get(address, "/").success();
    }
    let capture = tracing.stop();
    http::get(address, "/").success();

    let report = capture.report(&["--format", "json", "--view", "live"]);
    let top = &serde_json::from_str::<serde_json::Value>(&report).unwrap()["sites"][0];
    assert_eq!(top["function"], "Handler.do_GET", "{report}");
    assert_eq!(top["line"], line_of("server.py", "leaks"));
    assert_near(top["bytes"].as_u64().unwrap(), 10 * MIB, 0.05);
    let listing = capture.report(&["--by", "line"]);
    assert!(listing.contains("sessions.append(bytearray(256 << 10))"), "{listing}");
}

#[test]
fn a_librarys_memory_is_charged_to_the_calling_line() {
    let folder = tempfile::tempdir().unwrap();
    let packages = folder.path().join("site-packages");
    fs::create_dir(&packages).unwrap();
    let package = "def three_mebibytes(): return bytearray(3 << 20)\n\
                   exec('def generated(size): return bytearray(size)')\n";
    fs::write(packages.join("installed.py"), package).unwrap();
    let capture = run(&[], CPython::conda(9).script("charged.py").env("PYTHONPATH", packages));

    let report = capture.report(&["--format", "json", "--view", "live"]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let sites = report["sites"].as_array().unwrap();
    let line = |tag| format!("charged.py:{})", line_of("charged.py", tag));
    let places =
        [line("package"), line("dataclass"), line("standard library"), "<string>:1)".into()];
    for (place, size) in places.iter().zip(2..) {
        let is_there = |site: &&serde_json::Value| site["site"].as_str().unwrap().ends_with(place);
        let bytes: u64 =
            sites.iter().filter(is_there).map(|site| site["bytes"].as_u64().unwrap()).sum();
        assert_eq!(bytes / MIB, size, "{place} in {report:#}");
    }
}

#[test]
fn small_objects_are_arenas_unless_python_is_told_to_use_malloc() {
    /// The strings' headers alone.
    const STRINGS: u64 = 100_000 * 48;
    for (allocator, [present, absent]) in
        [("pymalloc", ["mapped", "heap"]), ("malloc", ["heap", "mapped"])]
    {
        let mut python = Command::new(CPython::debian().executable);
        python.args(["-c", "names = [None] * 100_000\nfor n in range(100_000): names[n] = str(n)"]);
        let capture = run(&[], python.env("PYTHONMALLOC", allocator));
        let on_line = |memory| capture.folded(memory, "peak").under(&["<module> (<string>:2)"]);
        assert!(on_line(present) > STRINGS / 2, "{allocator}: {} {present}", on_line(present));
        assert!(on_line(absent) < MIB, "{allocator}: {} {absent}", on_line(absent));
    }
}

#[test]
fn a_container_has_its_own_paths_and_pids() {
    let python = CPython::debian();
    // The script exists only in the namespace, which is gone by the time of the report.
    let inside = "mount -t tmpfs none /mnt && printf '\\nheld = bytearray(9 << 20)\\n' > /mnt/app.py \
                  && /usr/bin/python3 /mnt/app.py";
    let mut container = Command::new("unshare");
    container.args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", inside]);
    let capture = run(&[], &container);
    assert_holds(&capture.folded("heap", "peak"), &["<module> (/mnt/app.py:2)"], 9 * MIB, &python);
    let listing = capture.report(&["--by", "line"]);
    assert!(listing.contains("held = bytearray(9 << 20)"), "{listing}");
}

#[test]
fn a_program_that_embeds_libpython_keeps_its_own_frames() {
    debian(&["libpython3-dev"]);
    let python = CPython::debian();
    let version = format!("python3.{}", python.minor);
    let flags =
        ["-no-pie", "-fno-pic", &format!("-I/usr/include/{version}"), &format!("-l{version}")];
    let capture = run(&[], &Command::new(workload("python/embedder.c", &flags)));
    let path = ["main", "run_plugin", "<module> (<string>:2)"];
    assert_holds(&capture.folded("heap", "live"), &path, 6 * MIB, &python);
}

#[test]
fn an_unsupported_version_gets_native_stacks_and_a_warning() {
    let mut old = Command::new(conda(&["python=3.8"]).join("python"));
    let capture = run(&[], old.args(["-c", "held = bytearray(9 << 20)"]));
    let peak = capture.folded("heap", "peak");
    assert!(peak.under(&["Py_RunMain"]) >= 9 * MIB, "{peak}");
    peak.assert_under(&["*<string>*"], 0);
    let warnings = capture.json()["warnings"].to_string();
    assert!(warnings.contains("older than 3.9"), "{warnings}");
}

#[test]
fn code_cannot_get_another_users_file_into_the_capture() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret.py");
    fs::write(&secret, "password = 'swordfish'\n").unwrap();
    finish(Command::new("chmod").arg("600").arg(&secret)).success();
    let program = format!("exec(compile('held = bytearray(9 << 20)', {secret:?}, 'exec'))");
    let mut target = Command::new("setpriv");
    target.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "/usr/bin/python3",
        "-c",
        &program,
    ]);
    let listing = run(&[], &target).report(&["--by", "line"]);
    assert!(listing.contains("secret.py") && !listing.contains("swordfish"), "{listing}");
}
