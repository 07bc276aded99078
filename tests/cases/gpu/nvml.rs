//! The driver's totals by device and process, and each way in which reading them goes wrong.

use std::{
    fs,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use memtrace_tests::*;
use nix::sys::signal::Signal;

use super::{CONTEXT_BYTES, Machine, await_series, await_warning, scene};

const PROCESS: &str = "memtrace_gpu_process_bytes";
const USED: &str = "memtrace_gpu_device_used_bytes";
const TWO_GPUS: &str = "gpu GPU-a 9000 5000 100 on
    gpu GPU-b 8000 3000 200 on
    process GPU-a compute PID 1000
    process GPU-b compute PID 2000";
/// Above any pid that the kernel gives out.
const STRANGER: u32 = 5_000_000;

/// An idle shell under `memtrace run`, which scripts name as `PID`.
struct Scene {
    tracing: Tracing,
    machine: Machine,
    pid: String,
}

impl Scene {
    fn start(script: &str) -> Self {
        Self::on(Machine::new(script), script)
    }

    fn on(machine: Machine, script: &str) -> Self {
        let mut shell = Command::new("sh");
        machine.host(shell.args(["-c", "echo pid $$; read line; true"]));
        let options = ["--no-heap", "--interval", "100ms", "--listen", "127.0.0.1:0"];
        let mut tracing = start_run(&options, &shell);
        let scene = Self { pid: tracing.expect("pid"), tracing, machine };
        scene.script(script);
        scene
    }

    fn script(&self, script: &str) {
        self.machine.script(&script.replace("PID", &self.pid));
    }

    #[track_caller]
    fn await_process(&self, gpu: &str, bytes: Option<u64>) -> Metrics {
        await_series(|| self.tracing.metrics(), PROCESS, &[("pid", &self.pid), ("gpu", gpu)], bytes)
    }

    /// Checks that a fault of GPU-a is told, leaves GPU-b alone, and ends without a restart.
    #[track_caller]
    fn check_fault_of_one_gpu(fault: &str, words: &[&str]) {
        let scene = Self::start(TWO_GPUS);
        scene.await_process("GPU-a", Some(1000));
        scene.script(&format!("{TWO_GPUS}\n{fault}"));
        await_warning(&scene.tracing, words);
        let metrics = scene.await_process("GPU-a", None);
        assert_eq!(device(&metrics, "GPU-a"), [None; 4]);
        scene.script(&format!("{}\n{fault}", TWO_GPUS.replace("2000", "2500")));
        scene.await_process("GPU-b", Some(2500));
        scene.script(TWO_GPUS);
        assert_eq!(device(&scene.await_process("GPU-a", Some(1000)), "GPU-a")[1], Some(5000));
    }

    fn finish(self) -> Capture {
        self.tracing.wait().success()
    }
}

/// Total, used, reserved and unexplained bytes.
fn device(metrics: &Metrics, gpu: &str) -> [Option<u64>; 4] {
    ["total", "used", "reserved", "unexplained"].map(|figure| {
        let name = format!("memtrace_gpu_device_{figure}_bytes");
        metrics.sum(&name, &[("gpu", gpu)]).map(|bytes| bytes as u64)
    })
}

fn now_in_microseconds() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros()
}

#[test]
fn without_a_gpu_it_says_so_once_and_goes_on() {
    let machine = Machine::new("fail Init * 9");
    let scene = Scene::on(machine, "fail Init * 9");
    eventually("a second attempt", || {
        (scene.machine.count_events("failed init") > 1).then_some(())
    });
    let capture = scene.finish();
    assert_eq!(capture.output.stderr.matches("no NVIDIA GPU").count(), 1, "{}", capture.output);
    assert!(capture.json()["peak"]["gpu_bytes"].is_null());
}

#[test]
fn nvml_can_be_left_alone() {
    let machine = Machine::new(TWO_GPUS);
    let capture = run(&["--no-heap", "--no-nvml"], machine.host(&mut scene("spike")));
    assert_eq!(machine.count_events("init"), 0);
    assert_eq!(capture.folded("gpu", "peak").total(), 700 * MIB);
}

#[test]
fn processes_count_once_on_each_gpu_and_the_rest_is_unexplained() {
    let scene = Scene::start(&format!(
        "{TWO_GPUS}
        process GPU-a graphics PID 1000
        process GPU-a mps PID 1000
        process GPU-a graphics {STRANGER} 300
        process GPU-a mps {} 40",
        STRANGER + 1
    ));
    scene.await_process("GPU-a", Some(1000));
    let metrics = scene.await_process("GPU-b", Some(2000));
    assert_eq!(device(&metrics, "GPU-a"), [9000, 5000, 100, 3660].map(Some));
    assert_eq!(device(&metrics, "GPU-b"), [8000, 3000, 200, 1000].map(Some));
    let gpu = &scene.finish().process("sh")["gpu"];
    assert_eq!([&gpu["live_bytes"], &gpu["peak_bytes"]], [3000, 3000]);
}

#[test]
fn a_process_on_a_mig_instance_is_not_counted_on_its_gpu_too() {
    let script = "gpu GPU-a 9000 5000 100 none
        mig MIG-1 4000 1500 0 GPU-a
        mig MIG-2 2000 800 0 GPU-a
        process MIG-1 compute PID 1000
        process MIG-2 compute PID 700";
    let scene = Scene::start(script);
    let metrics = scene.await_process("MIG-2", Some(700));
    assert_eq!(metrics.sum(PROCESS, &[]), Some(1700.0));
    assert_eq!(device(&metrics, "GPU-a"), [9000, 5000, 100, 3300].map(Some));
    assert_eq!(device(&metrics, "MIG-1"), [4000, 1500, 0, 500].map(Some));

    // Without privilege, the GPU itself gives neither totals nor processes.
    scene.script(&format!("{script}\nfail MemoryInfo GPU-a 4\nfail Processes GPU-a 4"));
    let metrics = await_series(|| scene.tracing.metrics(), USED, &[("gpu", "GPU-a")], None);
    assert_eq!(metrics.sum(PROCESS, &[]), Some(1700.0));
}

#[test]
fn what_is_not_available_has_no_series() {
    let scene = Scene::start(
        "gpu GPU-a 9000 5000 n/a on
        gpu GPU-b 8000 3000 200 on
        process GPU-a compute PID n/a
        process GPU-b compute PID 2000
        fail MemoryInfo GPU-b 3",
    );
    scene.await_process("GPU-b", Some(2000));
    let metrics = await_series(|| scene.tracing.metrics(), USED, &[], Some(5000));
    assert_eq!(metrics.sum(PROCESS, &[("gpu", "GPU-a")]), None);
    assert_eq!(device(&metrics, "GPU-a"), [Some(9000), Some(5000), None, None]);
    assert_eq!(device(&metrics, "GPU-b"), [None; 4]);
}

#[test]
fn a_list_that_grew_is_asked_for_again() {
    let scene = Scene::start(&format!("{TWO_GPUS}\ngrow GPU-a 300"));
    scene.await_process("GPU-a", Some(1000));
    scene.script(&format!("{}\neager", TWO_GPUS.replace("1000", "1100")));
    scene.await_process("GPU-a", Some(1100));
}

#[test]
fn older_drivers_are_read_in_their_own_layouts() {
    let script = format!(
        "gpu GPU-a 9000 5000 100 on
        process GPU-a compute {STRANGER} 300
        process GPU-a compute PID 1000"
    );
    for (driver, expected) in [
        ("-DEARLY_535", [Some(9000), Some(5000), Some(100), Some(3700)]),
        ("-DBEFORE_510", [Some(9000), Some(5100), None, Some(3800)]),
    ] {
        let scene = Scene::on(Machine::with_driver(&[driver], &script), &script);
        assert_eq!(device(&scene.await_process("GPU-a", Some(1000)), "GPU-a"), expected);
    }
}

#[test]
fn a_lost_gpu_affects_no_other_and_comes_back() {
    Scene::check_fault_of_one_gpu("fail * GPU-a 15", &["GPU-a", "fallen off the bus"]);
}

#[test]
fn a_refused_gpu_affects_no_other_and_comes_back() {
    Scene::check_fault_of_one_gpu("fail HandleByIndex GPU-a 4", &["GPU-a", "refused"]);
}

#[test]
fn a_hanging_gpu_affects_no_other_and_comes_back() {
    Scene::check_fault_of_one_gpu("hang Processes GPU-a", &["GPU-a", "does not answer"]);
}

#[test]
fn a_gpu_that_drops_out_of_the_list_does_not_lend_its_name_to_the_next() {
    let scene = Scene::start(TWO_GPUS);
    scene.await_process("GPU-a", Some(1000));
    scene.script("gpu GPU-b 8000 3000 200 on\nprocess GPU-b compute PID 2100");
    await_warning(&scene.tracing, &["GPU-a", "no longer listed"]);
    assert_eq!(scene.await_process("GPU-b", Some(2100)).sum(PROCESS, &[]), Some(2100.0));
}

#[test]
fn a_driver_mismatch_is_named_and_ends_by_itself() {
    let scene = Scene::start(&format!("{TWO_GPUS}\nfail Init * 18"));
    await_warning(&scene.tracing, &["differ in version", "reboot"]);
    await_series(|| scene.tracing.metrics(), USED, &[], None);
    scene.script(TWO_GPUS);
    scene.await_process("GPU-a", Some(1000));
}

#[test]
fn a_run_ends_with_its_reports_while_nvml_hangs() {
    let machine = Machine::new("hang Init *");
    let capture = run(&["--no-heap"], machine.host(&mut Command::new("true")));
    let report = capture.json();
    assert!(report["warnings"].to_string().contains("NVML does not answer"), "{report:#}");
    assert!(capture.process("true")["gpu"]["peak_bytes"].is_null());
}

#[test]
fn accounting_gives_the_peaks_of_processes_that_no_poll_saw() {
    let machine = Machine::new("gpu GPU-a 9000 0 100 on\nfail Processes * 3");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" spike; "$0" spike; true"#]).arg(scene("spike").get_program());
    let report = run(&["--no-heap"], machine.host(&mut shell)).json();
    let processes = report["processes"].as_array().unwrap();
    let peaks: Vec<_> = processes.iter().filter_map(|p| p["gpu"]["peak_bytes"].as_u64()).collect();
    assert_eq!(peaks, [CONTEXT_BYTES + 700 * MIB; 2], "{report:#}");
}

#[test]
fn the_record_of_a_pids_last_owner_is_not_taken_for_the_present_one() {
    let an_hour_ago = now_in_microseconds() - 3_600_000_000;
    let scene = Scene::start(TWO_GPUS);
    let now = now_in_microseconds();
    scene.script(&format!(
        "{TWO_GPUS}
        record GPU-a PID {an_hour_ago} 4900 ended
        record GPU-a PID {now} 1000 running
        record GPU-b PID {now} 2600 running
        process GPU-a graphics PID 1001"
    ));
    scene.await_process("GPU-a", Some(1001));
    scene.await_process("GPU-b", Some(2000));
    assert_eq!(scene.finish().process("sh")["gpu"]["peak_bytes"], 1001 + 2600);
}

#[test]
fn accounting_that_is_off_is_explained_and_left_off() {
    let script = TWO_GPUS.replace(" on", " off");
    let scene = Scene::start(&script);
    await_warning(
        &scene.tracing,
        &["between two polls", "sudo nvidia-smi --accounting-mode=1", "reboot"],
    );
    scene.await_process("GPU-a", Some(1000));
    scene.script(&script.replace("1000", "400"));
    scene.await_process("GPU-a", Some(400));
    let doctor = finish(scene.machine.host(&mut memtrace(&["doctor"])));
    for words in ["GPU-a", "GPU-b", "nvidia-smi --accounting-mode=1"] {
        assert!(doctor.stdout.contains(words), "{doctor}");
    }
    let Scene { tracing, machine, .. } = scene;
    assert_eq!(tracing.wait().process("sh")["gpu"]["peak_bytes"], 3000);
    assert_eq!(machine.count_events("changed accounting"), 0);
}

#[test]
fn the_hosts_pids_are_not_matched_inside_a_pid_namespace() {
    debian(&["util-linux"]);
    // The shell has the driver list its own number, as if a process on the host had it.
    let claim = r#"cd "$STAND_IN_GPU"; cp script draft
        echo "process GPU-a compute $$ 1000" >> draft
        echo "record GPU-a $$ $(date +%s%6N) 7000 ended" >> draft
        mv draft script; echo ready; read line; true"#;
    for (driver, peak, warning) in [
        ("535.104.05", None, "another pid namespace"),
        ("535.113.01", Some(1000u32), "outside the host's pid namespace"),
    ] {
        let machine = Machine::new(&format!("driver {driver}\ngpu GPU-a 9000 5000 100 on"));
        let folder = machine.folder.path().join("capture");
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "--kill-child"]).arg(binary());
        command.args(["run", "--no-heap", "--interval", "100ms", "--listen", "127.0.0.1:0", "-o"]);
        without_sudo(command.arg(&folder).args(["--", "sh", "-c", claim]));
        let child = Child::spawn_ready(machine.host(&mut command));
        let address = child.find_in_stderr("memtrace: listening on").parse().unwrap();
        let scrape = || Metrics::parse(&http::get(address, "/metrics").text());
        let metrics =
            await_series(scrape, "memtrace_gpu_device_unexplained_bytes", &[], Some(4000));
        assert_eq!(metrics.sum(PROCESS, &[]), peak.map(f64::from), "driver {driver}");
        child.wait().success();

        let report = finish(memtrace(&["report", "--format", "json"]).arg(&folder)).success();
        let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
        assert_eq!(report["processes"][0]["gpu"]["peak_bytes"].as_u64(), peak.map(u64::from));
        assert!(report["warnings"].to_string().contains(warning), "{report:#}");
    }
}

#[test]
fn a_reload_releases_the_library_and_can_switch_it_off() {
    let machine = Machine::new("gpu GPU-a 9000 5000 100 on");
    let config = machine.folder.path().join("memtrace.toml");
    fs::write(&config, "nvml = true").unwrap();
    let cgroup = Cgroup::create();
    let daemon = machine.daemon(&cgroup, &["--config", config.to_str().unwrap()]);
    let reload = |text| {
        fs::write(&config, text).unwrap();
        daemon.signal(Signal::SIGHUP);
    };
    await_series(|| daemon.metrics(), USED, &[], Some(5000));

    reload("nvml = true");
    eventually("NVML to be opened anew", || (machine.count_events("init") == 2).then_some(()));
    assert_eq!(machine.count_events("shutdown"), 1);

    reload("nvml = false");
    await_series(|| daemon.metrics(), USED, &[], None);
    eventually("the library to be unloaded", || {
        let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
        (!maps.contains("libnvidia-ml")).then_some(())
    });

    reload("nvml = true");
    await_series(|| daemon.metrics(), USED, &[], Some(5000));
}
