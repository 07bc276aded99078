//! The result of one check.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// Tracing works, with a limit.
    Note,
    Problem,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub topic: &'static str,
    pub text: String,
    /// A command, or where there can be none, a step to take.
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(topic: &'static str, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, topic, text: text.into(), fix: None }
    }

    pub fn note(topic: &'static str, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Note, ..Self::ok(topic, text) }
    }

    pub fn problem(topic: &'static str, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Problem, ..Self::ok(topic, text) }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn is_problem(&self) -> bool {
        self.verdict == Verdict::Problem
    }
}
