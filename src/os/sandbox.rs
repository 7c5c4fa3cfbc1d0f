//! A Landlock sandbox. A program that is started in it can access only what it was granted.

use std::path::PathBuf;

/// The access that a sandbox allows to a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Grant {
    /// Allows listing a folder's names, but not reading its files.
    List,
    /// Allows listing folders, and reading and executing files.
    Read,
    /// Allows everything but creating device files.
    Write,
}

/// The access that a sandboxed program has.
pub struct Sandbox {
    /// The paths that it may access. Each grant covers all that is below its path.
    pub grants: Vec<(PathBuf, Grant)>,
    /// Whether it may use the network.
    pub network: bool,
}

#[cfg(target_os = "linux")]
impl Sandbox {
    /// Returns whether the kernel can restrict both files and TCP, which takes Linux 6.7.
    pub fn is_available() -> bool {
        use landlock::{ABI, Access, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr};

        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset
            .handle_access(AccessNet::from_all(ABI::V4))
            .and_then(Ruleset::create)
            .is_ok()
    }

    /// Calls `start` on a new, sandboxed thread, so that any process which it starts is sandboxed
    /// too. The thread has ended when this returns.
    pub fn confine<T: Send>(
        &self,
        start: impl FnOnce() -> Result<T, String> + Send,
    ) -> Result<T, String> {
        let restrict_and_start = || {
            self.restrict_this_thread()
                .map_err(|error| format!("the sandbox failed: {error}"))?;
            start()
        };

        let joined = std::thread::scope(|scope| scope.spawn(restrict_and_start).join());
        joined.unwrap_or_else(|_panic| Err("the sandbox failed".into()))
    }

    /// Applies the sandbox to the calling thread. A newer kernel also restricts UDP, other
    /// processes' sockets and signals.
    fn restrict_this_thread(&self) -> Result<(), landlock::RulesetError> {
        use landlock::{
            ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
            path_beneath_rules,
        };
        const LATEST_ABI: ABI = ABI::V10;

        let mut ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(LATEST_ABI))?
            .scope(Scope::from_all(LATEST_ABI))?;
        if !self.network {
            ruleset = ruleset.handle_access(AccessNet::from_all(LATEST_ABI))?;
        }

        let mut ruleset = ruleset.create()?;
        for (path, grant) in &self.grants {
            let access = match grant {
                Grant::List => AccessFs::ReadDir.into(),
                Grant::Read => AccessFs::from_read(LATEST_ABI),
                Grant::Write => {
                    AccessFs::from_all(LATEST_ABI) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
                }
            };
            ruleset = ruleset.add_rules(path_beneath_rules([path], access))?;
        }

        ruleset.restrict_self()?;
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
impl Sandbox {
    /// Returns false, as only Linux has Landlock.
    pub fn is_available() -> bool {
        false
    }

    /// Calls `start` with no restrictions.
    pub fn confine<T>(&self, start: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        start()
    }
}
