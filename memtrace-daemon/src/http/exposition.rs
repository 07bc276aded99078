//! Collects series into Prometheus's text format.

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::model::{Placement, printable};

/// A metric's name without the `memtrace_` prefix, and its help text. A name that ends in
/// `_total` is a counter's.
pub type Family = (&'static str, &'static str);

#[derive(Clone, Default)]
pub struct Labels(Vec<LabelPair>);

impl Labels {
    pub fn process(pid: impl ToString, comm: &str, placement: &Placement) -> Self {
        Self::default().with("pid", &pid.to_string()).with("comm", comm).placed(placement)
    }

    pub fn placed(self, placement: &Placement) -> Self {
        let Placement { unit, container_id, pod_uid } = placement;
        [("unit", unit), ("container_id", container_id), ("pod_uid", pod_uid)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
            .fold(self, |labels, (name, value)| labels.with(name, value))
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(printable(value).into_owned());
        Self(self.0.iter().cloned().chain([pair]).collect())
    }
}

#[derive(Default)]
pub struct Exposition(BTreeMap<&'static str, MetricFamily>);

impl Exposition {
    /// Leaves out what was not measured.
    pub fn add(&mut self, (name, help): Family, labels: Labels, value: impl Value) {
        let Some(value) = value.get() else { return };
        let is_counter = name.ends_with("_total");
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("memtrace_{name}"));
            family.set_help(help.into());
            family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
            family
        });
        let mut metric = Metric::from_label(labels.0);
        if is_counter {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        family.mut_metric().push(metric);
    }

    pub fn into_text(self) -> String {
        let families: Vec<_> = self.0.into_values().collect();
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
    }
}

pub trait Value {
    fn get(self) -> Option<f64>;
}

impl Value for f64 {
    fn get(self) -> Option<f64> {
        Some(self)
    }
}

impl Value for u64 {
    fn get(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl Value for std::time::Duration {
    fn get(self) -> Option<f64> {
        Some(self.as_secs_f64())
    }
}

impl Value for jiff::Timestamp {
    fn get(self) -> Option<f64> {
        Some(self.as_millisecond() as f64 / 1e3)
    }
}

impl<T: Value> Value for Option<T> {
    fn get(self) -> Option<f64> {
        self?.get()
    }
}
