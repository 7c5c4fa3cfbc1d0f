//! Output of any length in bounded memory: its start, its end, and a count of the rest.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::text;

pub(super) struct Capture {
    head: Vec<u8>,
    head_limit: usize,
    tail: VecDeque<u8>,
    tail_limit: usize,
    cut: usize,
}

impl Capture {
    pub fn both_ends(limit: usize) -> Self {
        Self {
            head_limit: limit / 2,
            ..Self::end(limit - limit / 2)
        }
    }

    pub fn end(limit: usize) -> Self {
        Self {
            head: Vec::new(),
            head_limit: 0,
            tail: VecDeque::new(),
            tail_limit: limit,
            cut: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.head_limit - self.head.len()));
        self.head.extend_from_slice(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.tail_limit);
        self.tail.drain(..excess);
        self.cut += excess;
    }

    pub async fn read(&mut self, source: Option<impl AsyncRead + Unpin>) {
        let (Some(mut source), mut buffer) = (source, Vec::with_capacity(16 << 10)) else {
            return;
        };
        while source
            .read_buf(&mut buffer)
            .await
            .is_ok_and(|count| count > 0)
        {
            self.push(&buffer);
            buffer.clear();
        }
    }

    /// The text, without the line end that programs print last.
    pub fn text(&self) -> String {
        let bytes: Vec<u8> = self.head.iter().chain(&self.tail).copied().collect();
        let (head, tail) = bytes.split_at(self.head.len());
        let mut text = match (self.cut, head) {
            (0, _) => String::from_utf8_lossy(&bytes).into_owned(),
            (_, []) => format!("…{}", String::from_utf8_lossy(tail)),
            (cut, _) => text::around_cut(
                &String::from_utf8_lossy(head),
                cut,
                &String::from_utf8_lossy(tail),
            ),
        };
        text.truncate(text.trim_end_matches(['\r', '\n']).len());
        text
    }
}
