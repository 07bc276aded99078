//! A time within a trace, as people type it.

use std::{str::FromStr, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, civil, tz::TimeZone};

use crate::model::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    AfterStart(Duration),
    BeforeEnd(Duration),
    Exactly(Timestamp),
    /// In the local time zone.
    Local(civil::DateTime),
    /// The last such time up to the end of the trace.
    TimeOfDay(civil::Time),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let offset = match text.strip_prefix('-') {
            Some(duration) => parse_duration(duration).map(Self::BeforeEnd),
            None => parse_duration(text).map(Self::AfterStart),
        };
        offset
            .or_else(|_| text.replace(" UTC", "Z").parse().map(Self::Exactly))
            .or_else(|_| text.parse().map(Self::Local))
            .or_else(|_| text.parse().map(Self::TimeOfDay))
            .map_err(|_| {
                format!(
                    "'{text}' is not a time: write it like 90s, -5m, 14:05 or 2026-03-01T14:05:00Z"
                )
            })
    }
}

impl When {
    pub const START: Self = Self::AfterStart(Duration::ZERO);
    pub const END: Self = Self::BeforeEnd(Duration::ZERO);

    pub fn resolve(self, start: Timestamp, end: Timestamp) -> Result<Timestamp> {
        Ok(match self {
            Self::AfterStart(offset) => start.checked_add(offset)?,
            Self::BeforeEnd(offset) => end.checked_sub(offset)?,
            Self::Exactly(time) => time,
            Self::Local(time) => TimeZone::system().to_timestamp(time)?,
            Self::TimeOfDay(time) => {
                let last_day =
                    end.to_zoned_datetime(TimeZone::system()).with().time(time).build()?;
                let day_before = last_day.yesterday()?.timestamp();
                let last_day = last_day.timestamp();
                if last_day > end && day_before >= start { day_before } else { last_day }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_and_dates_name_the_same_moment() {
        let [start, moment, end] =
            ["2026-03-01T14:00:00Z", "2026-03-01T14:05:00Z", "2026-03-01T15:00:00Z"]
                .map(|text| text.parse::<Timestamp>().unwrap());
        let local = moment.to_zoned_datetime(TimeZone::system());
        let [date, clock] = ["%F %H:%M", "%H:%M"].map(|format| local.strftime(format).to_string());
        for text in [
            "300",
            "5m",
            "-55m",
            "2026-03-01T15:05+01:00",
            "2026-03-01 14:05:00 UTC",
            &date,
            &clock,
        ] {
            assert_eq!(
                text.parse::<When>().unwrap().resolve(start, end).unwrap(),
                moment,
                "{text}"
            );
        }
        assert!("noon".parse::<When>().is_err_and(|error| error.contains("90s")));
    }
}
