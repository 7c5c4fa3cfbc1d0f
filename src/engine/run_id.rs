//! Generates run ids: a timestamp followed by random digits, all in base 32.

use std::sync::atomic::{AtomicU64, Ordering};

use super::now;
use crate::journal::RunId;
use crate::store;
use crate::text::BASE32;

const TIMESTAMP_DIGITS: usize = 10;
const RANDOM_DIGITS: usize = store::ID_LENGTH - TIMESTAMP_DIGITS;
const BITS_PER_DIGIT: usize = 5;
/// The low bits of a timestamp, which order the ids of one millisecond.
const COUNTER_BITS: usize = 8;

/// The lowest timestamp that this process may still use.
static NEXT_TIMESTAMP: AtomicU64 = AtomicU64::new(0);

/// Returns a new run id. Ids sort by time, and after `previous` even if the clock has gone back.
pub fn new_run_id(previous: Option<&RunId>) -> RunId {
    let earliest = (now() << COUNTER_BITS).max(previous.map_or(0, |id| timestamp_of(id)) + 1);
    NEXT_TIMESTAMP.fetch_max(earliest, Ordering::Relaxed);
    let timestamp = NEXT_TIMESTAMP.fetch_add(1, Ordering::Relaxed);

    let timestamp_digits = (0..TIMESTAMP_DIGITS)
        .rev()
        .map(|position| (timestamp >> (BITS_PER_DIGIT * position)) as usize % 32);
    let random_digits = (0..RANDOM_DIGITS).map(|_| fastrand::usize(..32));

    timestamp_digits
        .chain(random_digits)
        .map(|digit| char::from(BASE32[digit]))
        .collect::<String>()
        .into()
}

/// Decodes the timestamp at the start of an id. A character outside the alphabet counts as zero.
fn timestamp_of(id: &str) -> u64 {
    let mut timestamp = 0;
    for byte in id.bytes().take(TIMESTAMP_DIGITS) {
        let digit = BASE32.iter().position(|&digit| digit == byte).unwrap_or(0);
        timestamp = (timestamp << BITS_PER_DIGIT) | digit as u64;
    }
    timestamp
}
