//! Programs that other tracers have crashed.

use std::process::Command;

use memtrace_tests::*;

#[test]
fn go_survives_probes_while_its_stacks_move() {
    let capture = run(&["--exact"], &Command::new(workload("moving_stacks.go", &[])));
    assert_eq!(capture.output.stdout, format!("{}\n", 8 * (1..=500).sum::<u32>()));
    capture.folded("heap", "live").assert_under(&["leak_from_c"], 400 * 1000);
}

#[test]
fn greenlets_survive() {
    let mut target = Command::new(python(&["greenlet==3.2.3"]));
    let capture = run(&["--exact"], target.arg(source("greenlets.py")));
    assert_eq!(capture.output.stdout, "2000\n");
    assert!(capture.json()["peak"]["heap_bytes"].as_u64() > Some(2000 * 10_000));
}

#[test]
fn a_seccomp_filter_installed_after_the_attach_kills_nothing() {
    let mut program = Command::new(workload("sandboxed.c", &[]));
    let launched = run(&["--exact"], &program);
    assert_eq!(launched.output.stdout, "ready\nsurvived\n");

    let target = Child::spawn_ready(&mut program);
    let tracing = attach(target.pid(), &["--exact"]);
    assert_eq!(target.wait().success().stdout, "ready\nsurvived\n");
    for capture in [launched, tracing.wait().success()] {
        capture.folded("heap", "live").assert_under(&["leak_in_sandbox"], 100 * 1000);
    }
}

#[test]
fn a_sanitized_program_exits_as_it_would() {
    let shared = workload("sanitized.c", &["-fsanitize=address"]);
    let stripped_static = workload("sanitized.c", &["-fsanitize=address", "-static-libasan", "-s"]);
    let plain = workload("sanitized.c", &[]);
    let script = r#"for leak in '' leak; do
                        "$1" $leak; echo $?; "$2" $leak; echo $?
                        LD_PRELOAD=$(gcc -print-file-name=libasan.so) "$3" $leak; echo $?
                    done
                    exec "$1" leak"#;
    let mut target = shell(script);
    target.args([shared, stripped_static, plain]).env("ASAN_OPTIONS", "exitcode=9:symbolize=0");
    for output in [start_run(&["--exact"], &target).wait().output, finish(&mut target)] {
        assert_eq!(output.stdout, "0\n0\n0\n9\n9\n9\n", "{output}");
        assert_eq!(output.status.code(), Some(9), "{output}");
        assert_eq!(output.stderr.matches("detected memory leaks").count(), 4, "{output}");
    }
}

#[test]
fn no_return_probe_is_used_on_a_kernel_that_filters_them() {
    let mut target = Command::new(workload("watchful_allocator.c", &[]));
    let options = ["--exact", "--allocator-prefix", "own_"];
    assert_eq!(run(&options, &target).output.stdout, "return probes\n");

    let stand_in = Build::new("filtered_uretprobe.c").library("libfiltered.so").compile();
    let capture = run(&options, target.env("LD_PRELOAD", &stand_in));
    capture.folded("heap", "live").assert_under(&["main", "own_malloc"], 100 * 1000);
    // Before Linux 6.11 they make no system call, and are safe whatever is filtered.
    let kernel_types = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let is_affected = String::from_utf8_lossy(&kernel_types).contains("sys_uretprobe");
    assert_eq!(capture.output.stdout, if is_affected { "none\n" } else { "return probes\n" });
    let doctor = finish(memtrace(&["doctor"]).env("LD_PRELOAD", stand_in)).success();
    assert_eq!(doctor.stdout.contains("CVE-2025-21834"), is_affected, "{doctor}");
}
