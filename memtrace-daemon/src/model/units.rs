//! Sizes and durations, read as people type them and written for people to read.

use std::time::Duration;

/// Reads `600mb`, `600 MB`, `4000MiB` or `1.5G`. MB is 10^6; MiB and a bare M are 2^20.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let invalid = || format!("'{text}' is not a size: write it like 600MB, 512KiB or 1.5G");
    let (number, unit) = split_number(text.trim());
    let unit = unit.trim_start().to_ascii_lowercase();
    let scale = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 1,
        _ => {
            let mut letters = unit.chars();
            let power = letters.next().and_then(|first| "kmgtp".find(first)).ok_or_else(invalid)?;
            let base: u64 = match letters.as_str() {
                "b" => 1000,
                "" | "i" | "ib" => 1024,
                _ => return Err(invalid()),
            };
            base.pow(power as u32 + 1)
        }
    };
    let bytes = scaled(number, scale).ok_or_else(invalid)?;
    u64::try_from(bytes).map_err(|_| format!("'{text}' is too large a size"))
}

/// Reads `250ms`, `30s`, `1.5 h`, `1h30m` or `7 days`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const SECOND: u64 = 1_000_000_000;
    let invalid = || format!("'{text}' is not a duration: write it like 250ms, 30s, 1h30m or 7d");
    let mut rest = text.trim();
    let mut nanos: u128 = 0;
    for part in 0.. {
        let (number, tail) = split_number(rest);
        let tail = tail.trim_start();
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let scale = match unit.to_ascii_lowercase().as_str() {
            "" if part == 0 && tail.is_empty() => SECOND,
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600 * SECOND,
            "d" | "day" | "days" => 86_400 * SECOND,
            "w" | "week" | "weeks" => 604_800 * SECOND,
            _ => return Err(invalid()),
        };
        nanos = nanos.saturating_add(scaled(number, scale).ok_or_else(invalid)?);
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    // The limit of 292 years lets callers add any duration to any present time.
    match i64::try_from(nanos) {
        Ok(nanos) => Ok(Duration::from_nanos(nanos.unsigned_abs())),
        Err(_) => Err(format!("'{text}' is too long a duration")),
    }
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// A decimal number times `scale`, rounded down. Floating point would make 4.35MB a byte short.
fn scaled(number: &str, scale: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let value = |digits: &str| {
        digits.bytes().fold(0u128, |sum, digit| {
            sum.saturating_mul(10).saturating_add(u128::from(digit - b'0'))
        })
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let part = value(fraction) * u128::from(scale) / 10u128.pow(fraction.len() as u32);
    Some(value(whole).saturating_mul(scale.into()).saturating_add(part))
}

/// `512 B`, `64.0 KiB`, `1.5 MiB`, `2.25 GiB`.
pub fn format_size(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let kib = bytes as f64 / 1024.0;
    // The thresholds keep rounding from writing "1024.0 KiB".
    if kib < 1023.95 {
        format!("{kib:.1} KiB")
    } else if kib / 1024.0 < 1023.95 {
        format!("{:.1} MiB", kib / 1024.0)
    } else if kib / 1024.0 / 1024.0 < 1023.995 {
        format!("{:.2} GiB", kib / 1024.0 / 1024.0)
    } else {
        format!("{:.2} TiB", kib / 1024.0 / 1024.0 / 1024.0)
    }
}

/// `+1.5 MiB`, `-512 B`, `0 B`.
pub fn format_size_change(bytes: i64) -> String {
    let sign = ["-", "", "+"][(bytes.signum() + 1) as usize];
    format!("{sign}{}", format_size(bytes.unsigned_abs()))
}

/// `250ms`, `1.5s`, `2m30s`, `3h5m`, `7d`: at most two units, in a form [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    let pair = |large: u64, large_unit: char, small: u64, small_unit: char| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    let tenths = duration.subsec_millis() / 100;
    match duration.as_secs() {
        0 => format!("{}ms", duration.subsec_millis()),
        seconds @ ..60 if tenths == 0 => format!("{seconds}s"),
        seconds @ ..60 => format!("{seconds}.{tenths}s"),
        seconds @ ..3_600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        seconds @ ..86_400 => pair(seconds / 3_600, 'h', seconds % 3_600 / 60, 'm'),
        seconds => pair(seconds / 86_400, 'd', seconds % 86_400 / 3_600, 'h'),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, bytes) in [
            ("600mb", 600_000_000),
            (" 600 MB ", 600_000_000),
            ("4000MiB", 4000 << 20),
            ("1.5G", 3 << 29),
            ("4.35MB", 4_350_000),
            ("64k", 65_536),
            ("2Gi", 2 << 30),
            (".5KiB", 512),
            ("17", 17),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MB", "-1", "1.2.3M", "5 parsecs", "1e3", "1,5G", "99999999PB", "1é"] {
            assert!(parse_size(text).is_err_and(|error| error.contains(text)), "{text}");
        }
    }

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, millis) in
            [("250ms", 250), ("30", 30_000), ("1.5 H", 5_400_000), ("1m 30s", 90_000), ("0s", 0)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "-1s", "1m30", "1 2", "12:30", "2026-01-01", "99999999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rounding_moves_to_the_next_unit() {
        assert_eq!(format_size((1 << 20) - 1), "1.0 MiB");
        assert_eq!(format_size((1 << 30) - 1), "1.00 GiB");
        assert_eq!(format_size_change(-1536), "-1.5 KiB");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_written_size_reads_back_closely(bytes: u64, shift in 1..64) {
            let bytes = bytes >> shift;
            prop_assert!(parse_size(&format_size(bytes)).unwrap().abs_diff(bytes) <= bytes / 19);
        }

        #[test]
        fn a_written_duration_reads_back_closely(millis: u64, shift in 22..64) {
            let duration = Duration::from_millis(millis >> shift);
            let read = parse_duration(&format_duration(duration)).unwrap();
            prop_assert!(duration - read <= duration / 10);
        }

        #[test]
        fn a_refusal_quotes_the_text(text in "[0-9.]{0,45} ?[a-zµ]{0,3}") {
            for error in [parse_size(&text).err(), parse_duration(&text).err()].iter().flatten() {
                prop_assert!(error.contains(&text));
            }
        }
    }
}
