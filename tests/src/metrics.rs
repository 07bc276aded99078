//! Prometheus's text format, read independently of the library that writes it.

use std::collections::BTreeMap;

pub struct Metrics {
    pub series: Vec<Series>,
    pub text: String,
}

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        match lines.map(parse_series).collect() {
            Some(series) => Self { series, text: text.to_owned() },
            None => panic!("these are not metrics:\n{text}"),
        }
    }

    /// The series of a metric that have all of these labels.
    pub fn select(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Series> {
        let has_labels =
            |series: &Series| labels.iter().all(|(label, value)| series.label(label) == *value);
        self.series.iter().filter(|series| series.name == name && has_labels(series)).collect()
    }

    /// The sum of the selected series, or `None` if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.select(name, labels).iter().map(|series| series.value).reduce(|sum, value| sum + value)
    }
}

impl Series {
    /// A missing label is empty, as in Prometheus.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

fn parse_series(line: &str) -> Option<Series> {
    let (head, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = head.split_once('{').unwrap_or((head, "}"));
    let mut labels = BTreeMap::new();
    while rest != "}" {
        let (label, quoted) = rest.split_once("=\"")?;
        let mut characters = quoted.chars();
        let mut text = String::new();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => text.push(characters.next().map(|c| if c == 'n' { '\n' } else { c })?),
                other => text.push(other),
            }
        }
        labels.insert(label.to_owned(), text);
        rest = characters.as_str().trim_start_matches(',');
    }
    Some(Series { name: name.to_owned(), labels, value: value.parse().ok()? })
}
