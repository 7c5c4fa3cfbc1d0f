//! Captures output of any length in bounded memory: its start, its end, and a count of the rest.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::text;

/// The first and last bytes of a stream.
pub(super) struct Capture {
    head: Vec<u8>,
    head_limit: usize,
    tail: VecDeque<u8>,
    tail_limit: usize,
    /// How many bytes were dropped between `head` and `tail`.
    omitted: usize,
}

impl Capture {
    /// Creates a capture that keeps `limit` bytes, half from the start and half from the end.
    pub fn head_and_tail(limit: usize) -> Self {
        Self {
            head_limit: limit / 2,
            ..Self::tail_only(limit - limit / 2)
        }
    }

    /// Creates a capture that keeps the last `limit` bytes.
    pub fn tail_only(limit: usize) -> Self {
        Self {
            head: Vec::new(),
            head_limit: 0,
            tail: VecDeque::new(),
            tail_limit: limit,
            omitted: 0,
        }
    }

    /// Adds bytes to the head while it has room, and then to the tail.
    pub fn push(&mut self, bytes: &[u8]) {
        let head_room = self.head_limit - self.head.len();
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(head_room));
        self.head.extend_from_slice(for_head);
        self.tail.extend(for_tail);

        let excess = self.tail.len().saturating_sub(self.tail_limit);
        self.tail.drain(..excess);
        self.omitted += excess;
    }

    /// Captures `source`, if there is one, until it ends or fails.
    pub async fn read(&mut self, source: Option<impl AsyncRead + Unpin>) {
        let Some(mut source) = source else { return };

        let mut buffer = Vec::with_capacity(16 << 10);
        while let Ok(1..) = source.read_buf(&mut buffer).await {
            self.push(&buffer);
            buffer.clear();
        }
    }

    /// Returns the captured text with any gap marked, and without trailing line ends.
    pub fn text(&self) -> String {
        let bytes: Vec<u8> = self.head.iter().chain(&self.tail).copied().collect();
        let (head, tail) = bytes.split_at(self.head.len());

        let mut text = if self.omitted == 0 {
            String::from_utf8_lossy(&bytes).into_owned()
        } else if head.is_empty() {
            format!("…{}", String::from_utf8_lossy(tail))
        } else {
            text::around_cut(
                &String::from_utf8_lossy(head),
                self.omitted,
                &String::from_utf8_lossy(tail),
            )
        };
        text.truncate(text.trim_end_matches(['\r', '\n']).len());
        text
    }
}
