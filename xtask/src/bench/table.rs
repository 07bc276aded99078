//! Samples, their medians, and the tables that show them.

use anyhow::Result;

/// One turn of one contender.
#[derive(Default)]
pub struct Sample {
    /// In the table's unit.
    pub value: f64,
    /// The bytes that the tool accounted for, by kind of memory.
    pub found: Vec<(&'static str, u64)>,
    /// The workload's peak anonymous memory, if this turn ran it untraced.
    pub actual_bytes: Option<u64>,
    /// From the workload's release to the tool's exit.
    pub seconds_to_finish: f64,
    /// Events that the tool says it lost.
    pub lost: u64,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

pub struct Contender<'a> {
    pub label: String,
    pub is_peer: bool,
    pub run: Box<dyn FnMut() -> Result<Sample> + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new<T: Into<Sample>>(label: &str, mut run: impl FnMut() -> Result<T> + 'a) -> Self {
        Self { label: label.to_owned(), is_peer: false, run: Box::new(move || Ok(run()?.into())) }
    }

    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }
}

pub struct Row {
    label: String,
    pub samples: Vec<Sample>,
}

impl Row {
    pub fn new(contender: &Contender) -> Self {
        Self { label: contender.label.clone(), samples: Vec::new() }
    }

    pub fn median(&self) -> f64 {
        self.median_of(|sample| sample.value)
    }

    /// Not a number if the contender was skipped.
    pub fn median_of(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        let mut values: Vec<f64> = self.samples.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        match values.len() {
            0 => f64::NAN,
            count => f64::midpoint(values[(count - 1) / 2], values[count / 2]),
        }
    }

    /// This row's median as a multiple of another's.
    pub fn over(&self, other: &Self) -> f64 {
        self.median() / other.median()
    }

    fn spread(&self) -> String {
        let values = || self.samples.iter().map(|sample| sample.value);
        let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        format!("{} to {}", rounded(least), rounded(most))
    }

    fn share_found(&self, actual_bytes: f64) -> String {
        let shares = self.samples[0].found.iter().enumerate().map(|(index, (kind, _))| {
            let found = self.median_of(|sample| sample.found[index].1 as f64);
            format!("{kind} {:.0}%", 100.0 * found / actual_bytes)
        });
        shares.collect::<Vec<_>>().join(", ")
    }
}

/// Shares of memory refer to the nearest untraced row above, and are left out without one.
pub fn print_rows(title: &str, unit: &str, rows: &[Row]) {
    println!("### {title}\n");
    println!("| | Median, {unit} | Spread | Ratio | Memory found |\n|---|--:|--:|--:|---|");
    let mut actual_bytes = None;
    for row in rows.iter().filter(|row| !row.samples.is_empty()) {
        let memory = match row.samples[0].actual_bytes {
            Some(bytes) => {
                actual_bytes = Some(bytes as f64);
                format!("(holds {} MiB)", bytes >> 20)
            }
            None => actual_bytes.map(|bytes| row.share_found(bytes)).unwrap_or_default(),
        };
        let (median, ratio) = (rounded(row.median()), rounded(row.over(&rows[0])));
        println!("| {} | {median} | {} | {ratio}× | {memory} |", row.label, row.spread());
    }
    println!();
}

#[derive(Clone, Copy)]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Target {
    pub measure: String,
    pub value: f64,
    pub limit: Limit,
}

pub fn print_targets(targets: &[Target]) {
    println!("### Targets\n\n| Measure | Measured | Target | |\n|---|--:|--:|---|");
    for Target { measure, value, limit } in targets {
        let (limit, met) = match limit {
            Limit::AtMost(most) => (format!("at most {most}"), value <= most),
            Limit::AtLeast(least) => (format!("at least {least}"), value >= least),
        };
        let verdict = if met { "met" } else { "**missed**" };
        println!("| {measure} | {} | {limit} | {verdict} |", rounded(*value));
    }
}

/// Keeps three significant digits, and all digits before the point.
fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}
