//! A case's `mock`: the results that stand in for tools.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::journal::{Output, ToolStatus};
use crate::planner::Interceptor;

/// The results of the tools and steps that must not really run.
pub(super) struct Mocks {
    /// A result or an error, by the tool's name.
    pub results: BTreeMap<String, Result<String, String>>,
    /// Whether a tool that is behind an approval may run with no mock.
    pub real: bool,
}

impl Interceptor for Mocks {
    fn intercept(&self, name: &str, may_need_approval: bool) -> Result<Option<Output>, Error> {
        match self.results.get(name) {
            Some(Ok(result)) => Ok(Some(Output::new(ToolStatus::Succeeded, result.as_str()))),
            Some(Err(error)) => Ok(Some(Output::new(ToolStatus::Failed, error.as_str()))),
            None if may_need_approval && !self.real => Err(Error::usage(format!(
                "`{name}` is behind an approval, so a test does not run it. \
                 Add `mock: {{{name}: ...}}` to the case, or `real: true`"
            ))),
            None => Ok(None),
        }
    }

    fn tool_names(&self) -> Vec<String> {
        self.results.keys().cloned().collect()
    }
}
