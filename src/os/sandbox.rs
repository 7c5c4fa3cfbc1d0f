//! Landlock: a program that is started under it can touch only what it was granted.

use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq)]
pub enum Grant {
    /// The names in a folder, and nothing of its files.
    List,
    Read,
    Write,
}

pub struct Sandbox {
    /// Each covers all that is below its path.
    pub grants: Vec<(PathBuf, Grant)>,
    pub network: bool,
}

#[cfg(target_os = "linux")]
impl Sandbox {
    /// Files and TCP, which takes Linux 6.7.
    pub fn is_available() -> bool {
        use landlock::{ABI, Access, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr};
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset
            .handle_access(AccessNet::from_all(ABI::V4))
            .and_then(Ruleset::create)
            .is_ok()
    }

    /// Calls `start` on a thread that is confined, so that what it starts is too. The thread is gone on return.
    pub fn confine<T: Send>(
        &self,
        start: impl FnOnce() -> Result<T, String> + Send,
    ) -> Result<T, String> {
        let confined = || {
            self.restrict_this_thread()
                .map_err(|error| format!("the sandbox failed: {error}"))
                .and_then(|()| start())
        };
        std::thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|_| Err("the sandbox failed".into()))
    }

    /// A newer kernel also keeps UDP, other processes' sockets and signals out of reach.
    fn restrict_this_thread(&self) -> Result<(), landlock::RulesetError> {
        use landlock::{
            ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
            path_beneath_rules,
        };
        const KNOWN: ABI = ABI::V10;
        let mut ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(KNOWN))?
            .scope(Scope::from_all(KNOWN))?;
        if !self.network {
            ruleset = ruleset.handle_access(AccessNet::from_all(KNOWN))?;
        }
        let mut ruleset = ruleset.create()?;
        for (path, grant) in &self.grants {
            let access = match grant {
                Grant::List => AccessFs::ReadDir.into(),
                Grant::Read => AccessFs::from_read(KNOWN),
                Grant::Write => {
                    AccessFs::from_all(KNOWN) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
                }
            };
            ruleset = ruleset.add_rules(path_beneath_rules([path], access))?;
        }
        ruleset.restrict_self().map(drop)
    }
}

#[cfg(not(target_os = "linux"))]
impl Sandbox {
    pub fn is_available() -> bool {
        false
    }

    pub fn confine<T>(&self, start: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        start()
    }
}
