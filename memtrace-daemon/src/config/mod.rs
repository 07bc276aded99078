//! The daemon's config file. deploy/memtrace.toml shows every key with its default.

#[cfg(test)]
mod tests;
mod text;
mod values;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use memtrace_common::sampling::MAX_INTERVAL;
use serde::Deserialize;

use crate::{http, targets::Selector};
pub use values::parse_address;

pub const DEFAULT_PATH: &str = "/etc/memtrace/memtrace.toml";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "values::duration")]
    pub interval: Duration,
    pub nvml: bool,
    #[serde(deserialize_with = "values::selector")]
    pub include: Selector,
    #[serde(deserialize_with = "values::selector")]
    pub exclude: Selector,
    pub heap: HeapConfig,
    pub suspects: SuspectsConfig,
    pub history: HistoryConfig,
    pub http: HttpConfig,
    pub metrics: MetricsConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum HeapPolicy {
    /// A few processes, each within a budget
    Auto,
    /// Every process, whatever it costs
    All,
    /// None
    Off,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeapConfig {
    #[serde(deserialize_with = "values::heap_policy")]
    pub mode: HeapPolicy,
    #[serde(deserialize_with = "values::count::<_, 256>")]
    pub max_processes: usize,
    /// A share of one core.
    #[serde(deserialize_with = "values::percentage")]
    pub budget: f64,
    #[serde(deserialize_with = "values::size::<_, 1, MAX_INTERVAL>")]
    pub sample_interval: u64,
    #[serde(deserialize_with = "values::selector")]
    pub prefer: Selector,
    #[serde(deserialize_with = "values::selector")]
    pub never: Selector,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SuspectsConfig {
    #[serde(deserialize_with = "values::size::<_, 0, { u64::MAX }>")]
    pub min_growth_per_hour: u64,
    #[serde(deserialize_with = "values::duration")]
    pub window: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "values::duration")]
    pub interval: Duration,
    #[serde(deserialize_with = "values::size::<_, { 256 << 10 }, { u64::MAX }>")]
    pub max_size: u64,
    #[serde(deserialize_with = "values::duration")]
    pub max_age: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    /// The file's content.
    #[serde(rename = "token_file", deserialize_with = "values::token_file")]
    pub token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    #[serde(deserialize_with = "values::count::<_, 10_000>")]
    pub max_processes: usize,
    #[serde(deserialize_with = "values::count::<_, 100>")]
    pub max_sites: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(10),
            nvml: true,
            include: Selector::default(),
            exclude: Selector::default(),
            heap: HeapConfig::default(),
            suspects: SuspectsConfig::default(),
            history: HistoryConfig::default(),
            http: HttpConfig::default(),
            metrics: MetricsConfig::default(),
        }
    }
}

impl Default for HeapConfig {
    fn default() -> Self {
        Self {
            mode: HeapPolicy::Auto,
            max_processes: 16,
            budget: 0.02,
            sample_interval: 512 << 10,
            prefer: Selector::default(),
            never: Selector::default(),
        }
    }
}

impl Default for SuspectsConfig {
    fn default() -> Self {
        Self { min_growth_per_hour: 1 << 20, window: Duration::from_hours(6) }
    }
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/memtrace".into(),
            interval: Duration::from_mins(1),
            max_size: 512 << 20,
            max_age: Duration::from_hours(7 * 24),
        }
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9847).into(), token: None }
    }
}

impl Default for MetricsConfig {
    fn default() -> Self {
        let http::Settings { max_processes, max_sites, .. } = Default::default();
        Self { max_processes, max_sites }
    }
}

impl Config {
    /// Without a path it reads the default file, which need not exist.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let default = Path::new(DEFAULT_PATH);
        if path.is_none() && default.try_exists().is_ok_and(|exists| !exists) {
            return Ok(Self::default());
        }
        let path = path.unwrap_or(default);
        let text = text::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).map_err(|problem| anyhow!("{}, {problem}", path.display()))
    }

    pub fn http_settings(&self) -> http::Settings {
        let MetricsConfig { max_processes, max_sites } = self.metrics;
        http::Settings { token: self.http.token.clone(), max_processes, max_sites }
    }

    /// Puts back the settings that a running daemon cannot change, and returns their keys.
    pub fn keep_fixed_settings(&mut self, old: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(new: &mut T, old: &T) -> bool {
            std::mem::replace(new, old.clone()) != *old
        }
        let (heap, was_all) = (&mut self.heap, old.heap.mode == HeapPolicy::All);
        let concerns_all = was_all || heap.mode == HeapPolicy::All;
        let changes = [
            ("interval", keep(&mut self.interval, &old.interval)),
            ("heap.mode", concerns_all && keep(&mut heap.mode, &old.heap.mode)),
            (
                "heap.sample_interval",
                was_all && keep(&mut heap.sample_interval, &old.heap.sample_interval),
            ),
            ("history.state_dir", keep(&mut self.history.state_dir, &old.history.state_dir)),
            ("http.listen", keep(&mut self.http.listen, &old.http.listen)),
        ];
        changes.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start.min(text.len()));
            let line = text.as_bytes()[..start].iter().filter(|&&byte| byte == b'\n').count() + 1;
            format!("line {line}: {}", error.message())
        })
    }
}
