//! Ownership of runs and sessions: each locks one byte of a file beside the store.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::os;
use crate::sync::lock;

/// The lock file of one store.
pub(super) struct Locks {
    file: File,
    /// The bytes that this process has locked. The operating system's locks only exclude other
    /// processes, and this set excludes other runs of this one.
    locked_bytes: Mutex<HashSet<i64>>,
}

/// A locked byte, which is unlocked on drop.
pub(super) struct LockGuard {
    locks: Arc<Locks>,
    byte: i64,
}

impl Locks {
    /// Opens or creates the lock file beside `store`.
    pub fn open(store: &Path) -> io::Result<Arc<Self>> {
        let file = os::private_file()
            .create(true)
            .open(super::paths::with_suffix(store, "-lock"))?;
        Ok(Arc::new(Self {
            file,
            locked_bytes: Mutex::default(),
        }))
    }

    /// Returns whether this process or another holds the lock for `lock_key`.
    pub fn is_locked(&self, lock_key: &str) -> io::Result<bool> {
        let byte = byte_of(lock_key);
        Ok(lock(&self.locked_bytes).contains(&byte) || os::is_byte_locked(&self.file, byte)?)
    }

    /// Takes the lock for `lock_key` without waiting. Returns None if it is already held.
    pub fn try_lock(self: &Arc<Self>, lock_key: &str) -> io::Result<Option<LockGuard>> {
        let byte = byte_of(lock_key);
        let mut locked_bytes = lock(&self.locked_bytes);
        if locked_bytes.contains(&byte) || !os::lock_byte(&self.file, byte, true)? {
            return Ok(None);
        }

        locked_bytes.insert(byte);
        Ok(Some(LockGuard {
            locks: self.clone(),
            byte,
        }))
    }
}

/// Returns the offset of a key's byte in the lock file: the first 56 bits of the key's hash.
fn byte_of(lock_key: &str) -> i64 {
    Sha256::digest(lock_key)
        .iter()
        .take(7)
        .fold(0, |byte, &part| byte << 8 | i64::from(part))
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        let mut locked_bytes = lock(&self.locks.locked_bytes);
        let _ = os::lock_byte(&self.locks.file, self.byte, false);
        locked_bytes.remove(&self.byte);
    }
}
