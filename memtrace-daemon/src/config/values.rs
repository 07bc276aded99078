//! Reads the config's values. Each is checked here, where an error still has its line.

use std::{fmt, net::SocketAddr, path::PathBuf, time::Duration};

use clap::ValueEnum;
use nix::unistd::User;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use super::{HeapPolicy, text};
use crate::{
    model::{format_duration, format_size, parse_duration, parse_size},
    targets::Selector,
};

const MIN_DURATION: Duration = Duration::from_millis(10);

/// A string or a number, or a list of them.
struct Words(Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Words(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Words {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text in quotes, or a number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.trim().to_owned()]))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Words(more)) = list.next_element()? {
            self.0.extend(more);
        }
        Ok(self)
    }
}

fn one<'de, D: Deserializer<'de>, T>(
    input: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    match &Words::deserialize(input)?.0[..] {
        [word] => parse(word).map_err(D::Error::custom),
        _ => Err(D::Error::custom("expected one value, not a list")),
    }
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    one(input, |text| match parse_duration(text)? {
        duration if duration >= MIN_DURATION => Ok(duration),
        _ => Err(format!("'{text}' is too short: the least is {}", format_duration(MIN_DURATION))),
    })
}

pub fn size<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    input: D,
) -> Result<u64, D::Error> {
    one(input, |text| match parse_size(text)? {
        bytes if bytes > MAX => {
            Err(format!("'{text}' is too large: the most is {}", format_size(MAX)))
        }
        bytes if bytes >= MIN => Ok(bytes),
        _ => Err(format!("'{text}' is too small: the least is {}", format_size(MIN))),
    })
}

pub fn count<'de, D: Deserializer<'de>, const MAX: usize>(input: D) -> Result<usize, D::Error> {
    one(input, |text| {
        let count = text.parse().ok().filter(|&count| count <= MAX);
        count.ok_or_else(|| format!("'{text}' is not a whole number from 0 to {MAX}"))
    })
}

/// The sign is required: a bare 0.5 could mean half a core or half a percent.
pub fn percentage<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    one(input, |text| {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.filter(|&percent| percent > 0.0 && percent.is_finite());
        share.map(|percent| percent / 100.0).ok_or_else(|| {
            format!("'{text}' is not a share of a core above 0: write it like \"2%\" or \"0.5%\"")
        })
    })
}

pub fn heap_policy<'de, D: Deserializer<'de>>(input: D) -> Result<HeapPolicy, D::Error> {
    one(input, |text| {
        HeapPolicy::from_str(text, true).map_err(|_| format!("'{text}' is not auto, all or off"))
    })
}

pub fn address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    one(input, parse_address)
}

/// `127.0.0.1:9847`, `[::1]:9847`, `localhost:9847`, or a bare port on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.strip_prefix("localhost:").unwrap_or(text).parse().ok();
    let address = on_loopback.map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    address.or_else(|| text.parse().ok()).ok_or_else(|| {
        format!("'{text}' is not an address: write it like 127.0.0.1:9847 or 0.0.0.0:9847")
    })
}

pub fn token_file<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let path = PathBuf::deserialize(input)?;
    let problem = |text: &str| D::Error::custom(format!("{}: {text}", path.display()));
    let content = text::read(&path).map_err(|error| problem(&error.to_string()))?;
    let token = content.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(problem("a token is one word of ASCII, such as `openssl rand -hex 16` prints"));
    }
    Ok(Some(token.to_owned()))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SelectorTable {
    #[serde(deserialize_with = "patterns")]
    names: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    cgroups: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    units: Vec<String>,
    #[serde(deserialize_with = "users")]
    users: Vec<u32>,
}

pub fn selector<'de, D: Deserializer<'de>>(input: D) -> Result<Selector, D::Error> {
    let SelectorTable { names, cgroups, units, users } = SelectorTable::deserialize(input)?;
    Ok(Selector { names, cgroups, units, users })
}

fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let Words(patterns) = Words::deserialize(input)?;
    if patterns.iter().any(String::is_empty) {
        return Err(D::Error::custom("an entry is empty: write [] for none, or \"*\" for all"));
    }
    Ok(patterns)
}

fn users<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u32>, D::Error> {
    let uid = |name: &String| {
        let by_name = || Some(User::from_name(name).ok()??.uid.as_raw());
        let uid = name.parse().ok().or_else(by_name);
        uid.ok_or_else(|| D::Error::custom(format!("there is no user '{name}'")))
    };
    patterns(input)?.iter().map(uid).collect()
}
