//! Lengths of time, written as Kubernetes writes them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_with::SerializeDisplay;

use crate::problem::{Invalid, quoted, refuse};

/// A whole number of milliseconds, up to a year.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, JsonSchema)]
#[schemars(with = "String", rename = "Duration", description = "", extend("maxLength" = 32))]
pub struct Span(Duration);

impl Span {
    pub const ZERO: Self = Self::seconds(0);
    const LONGEST: Self = Self::seconds(366 * 24 * 3600);

    pub const fn seconds(seconds: u32) -> Self {
        Self(Duration::from_secs(seconds as u64))
    }

    pub const fn millis(millis: u32) -> Self {
        Self(Duration::from_millis(millis as u64))
    }

    /// The whole seconds from `start` to `end`; zero if the clock went back.
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self::seconds(end.duration_since(start).as_secs().clamp(0, i64::from(u32::MAX)) as u32)
    }

    pub const fn duration(self) -> Duration {
        self.0
    }

    pub fn half(self) -> Self {
        Self(self.0 / 2)
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
        match parsed.filter(|duration| duration.subsec_nanos() % 1_000_000 == 0).map(Self) {
            Some(span) if span <= Self::LONGEST => Ok(span),
            Some(_) => refuse(format!("{} is longer than a year", quoted(text)), "give a shorter time"),
            None => refuse(
                format!("{} is not a duration", quoted(text)),
                "give a number with a unit (h, m, s or ms), such as `30s` or `1h30m`",
            ),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (size, unit) in [(3_600_000, "h"), (60_000, "m"), (1_000, "s"), (1, "ms")] {
            if left >= size {
                write!(f, "{}{unit}", left / size)?;
                left %= size;
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_length_read_alike() {
        for text in ["90s", "1m30s", "1.5m", "0h1m30s0ms", "90000ms"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), "1m30s");
        }
    }

    #[test]
    fn bare_negative_and_endless_lengths_are_refused() {
        for text in ["30", "-1s", "", "9999999h", "1us", "soon"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
