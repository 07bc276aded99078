//! `memtrace doctor`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;

use crate::{
    checks::{self, Finding, Verdict},
    gpu,
    model::printable,
};

pub fn run() -> Result<ExitCode> {
    let mut findings = checks::examine();
    findings.extend(gpu_findings());
    let mut out = io::stdout().lock();
    for Finding { verdict, topic, text, fix } in &findings {
        let label = match verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Problem => "PROBLEM",
        };
        writeln!(out, "{label:<8} {topic:<10} {}", printable(text))?;
        if let Some(fix) = fix {
            writeln!(out, "{:<19} fix: {}", "", printable(fix))?;
        }
    }
    let problems = findings.iter().filter(|finding| finding.is_problem()).count();
    match problems {
        0 => writeln!(out, "\nReady to trace. Try: memtrace run -- COMMAND")?,
        1 => writeln!(out, "\n1 problem to fix.")?,
        _ => writeln!(out, "\n{problems} problems to fix.")?,
    }
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Trouble with a GPU does not keep host memory from being traced, so it is only noted.
fn gpu_findings() -> impl Iterator<Item = Finding> {
    gpu::check_gpus().into_iter().map(|found| Finding {
        verdict: if found.is_problem { Verdict::Note } else { Verdict::Ok },
        topic: "GPU",
        text: found.text,
        fix: found.fix.map(Into::into),
    })
}
