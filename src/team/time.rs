//! The time that templates see as `now` and `today`, and the filters that work on it.
//!
//! Both are ISO 8601 text, so they print plainly and compare with the dates that tools return.

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use minijinja::{Error, ErrorKind};

/// The format of `now`: RFC 3339, to the second.
const FORMAT: &str = "%Y-%m-%dT%H:%M:%S%:z";

/// A team's `timezone`. The default is the system's.
#[derive(Default)]
pub struct Zone(Option<TimeZone>);

impl Zone {
    /// Returns the zone with this IANA name, or None if there is none.
    pub(super) fn named(name: &str) -> Option<Self> {
        TimeZone::get(name).ok().map(|zone| Self(Some(zone)))
    }

    /// Returns the present time in this zone.
    pub fn now(&self) -> String {
        let zone = self.0.clone().unwrap_or_else(TimeZone::system);
        let now = Timestamp::now().to_zoned_datetime(zone);
        now.strftime(FORMAT).to_string()
    }

    /// Returns what `now` is at a time that a file gives. A time with no offset is in the team's
    /// zone or else in UTC, so that it is the same on every machine.
    pub fn now_at(&self, time: &str) -> Result<String, jiff::Error> {
        let mut zoned = parse(time, self.0.clone().unwrap_or(TimeZone::UTC))?;
        if let Some(zone) = &self.0 {
            zoned = zoned.with_time_zone(zone.clone());
        }
        Ok(zoned.strftime(FORMAT).to_string())
    }
}

/// Returns an ISO 8601 date or time in Unix milliseconds. With no offset, it is in UTC.
pub fn to_unix_ms(time: &str) -> Option<u64> {
    let zoned = parse(time, TimeZone::UTC).ok()?;
    Some(zoned.timestamp().as_millisecond().max(0).cast_unsigned())
}

/// Returns the date of a `now`.
pub fn today(now: &str) -> &str {
    now.split('T').next().unwrap_or(now)
}

/// Parses an ISO 8601 date or time, which is in `default_zone` unless it has an offset.
fn parse(text: &str, default_zone: TimeZone) -> Result<ZonedDateTime, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let zone = pieces
        .to_numeric_offset()
        .map_or(default_zone, TimeZone::fixed);
    DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default()).to_zoned_datetime(zone)
}

/// The `strftime` filter, as in `now | strftime('%A %H:%M')`.
pub(super) fn strftime(time: &str, format: &str) -> Result<String, Error> {
    let zoned = parse(time, TimeZone::UTC).map_err(filter_error)?;
    strtime::format(format, &zoned).map_err(filter_error)
}

/// The `add_days` filter, as in `today | add_days(-30)`. It gives a date.
pub(super) fn add_days(time: &str, days: i64) -> Result<String, Error> {
    let add = || -> Result<Date, jiff::Error> {
        let date = Pieces::parse(time)?.date();
        date.checked_add(Span::new().try_days(days)?)
    };
    add().map(|date| date.to_string()).map_err(filter_error)
}

fn filter_error(error: jiff::Error) -> Error {
    Error::new(ErrorKind::InvalidOperation, error.to_string())
}
