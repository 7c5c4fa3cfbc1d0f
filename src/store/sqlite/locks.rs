//! Ownership of runs and sessions: each locks one byte of a file beside the store.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::os;
use crate::sync::lock;

pub(super) struct Locks {
    file: File,
    /// The system tells processes apart, and this tells the runs of one process apart.
    ours: Mutex<HashSet<i64>>,
}

pub(super) struct Held {
    locks: Arc<Locks>,
    byte: i64,
}

impl Locks {
    pub fn beside(store: &Path) -> io::Result<Arc<Self>> {
        let file = os::private_file()
            .create(true)
            .open(super::file::beside(store, "-lock"))?;
        Ok(Arc::new(Self {
            file,
            ours: Mutex::default(),
        }))
    }

    pub fn is_taken(&self, lock_key: &str) -> io::Result<bool> {
        let byte = byte_of(lock_key);
        Ok(lock(&self.ours).contains(&byte) || os::is_byte_locked(&self.file, byte)?)
    }

    pub fn take(self: &Arc<Self>, lock_key: &str) -> io::Result<Option<Held>> {
        let byte = byte_of(lock_key);
        let mut ours = lock(&self.ours);
        if ours.contains(&byte) || !os::lock_byte(&self.file, byte, true)? {
            return Ok(None);
        }
        ours.insert(byte);
        Ok(Some(Held {
            locks: self.clone(),
            byte,
        }))
    }
}

fn byte_of(lock_key: &str) -> i64 {
    Sha256::digest(lock_key)
        .iter()
        .take(7)
        .fold(0, |byte, &part| byte << 8 | i64::from(part))
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut ours = lock(&self.locks.ours);
        let _ = os::lock_byte(&self.locks.file, self.byte, false);
        ours.remove(&self.byte);
    }
}
