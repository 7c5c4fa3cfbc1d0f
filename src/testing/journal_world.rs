//! A [`World`] that answers from a journal, so that a stored run can be recorded afterwards.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use crate::engine::World;
use crate::error::Error;
use crate::journal::{Entry, Event, Id, ModelError, Outcome, Reply, State, ToolList};
use crate::model::Sink;
use crate::planner::{Job, ModelRequest};
use crate::team::time::Zone;
use crate::team::{ServerId, Team};
use crate::tool::ToolContext;

/// Answers each request as the journal says that the real world did.
pub(super) struct JournalWorld {
    team: Arc<Team>,
    /// The result of each attempt at a model request, oldest first.
    replies: HashMap<Id, VecDeque<Result<Reply, ModelError>>>,
    outcomes: HashMap<Id, Outcome>,
    /// The tools of each server, by the server's name.
    tool_lists: HashMap<String, Arc<ToolList>>,
    /// The local time at which the run started, if its team reads that.
    now: Option<String>,
}

impl JournalWorld {
    /// Collects the responses in the journal of one run.
    pub fn new(entries: &[Entry], team: Arc<Team>) -> Self {
        let mut world = Self {
            team,
            replies: HashMap::new(),
            outcomes: HashMap::new(),
            tool_lists: HashMap::new(),
            now: None,
        };
        for Entry(_, event) in entries {
            world.add(event.clone());
        }
        world
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Started(start) => self.now.clone_from(&start.now),
            Event::Replied { id, reply, .. } | Event::Summarised { id, reply, .. } => {
                self.replies.entry(id).or_default().push_back(Ok(reply));
            }
            Event::ModelFailed { id, fault, .. } => {
                self.replies.entry(id).or_default().push_back(Err(fault));
            }
            // An error that a resume got past is not part of the conversation.
            Event::Resumed { .. } => self.discard_trailing_errors(),
            Event::AttemptFinished { id, outcome } => {
                self.outcomes.insert(id, outcome);
            }
            Event::Listed { server, tool_list } => {
                self.tool_lists.insert(server, tool_list);
            }
            _ => {}
        }
    }

    fn discard_trailing_errors(&mut self) {
        for attempts in self.replies.values_mut() {
            while attempts.back().is_some_and(Result::is_err) {
                attempts.pop_back();
            }
        }
    }
}

impl World for JournalWorld {
    fn complete(
        &mut self,
        request: &ModelRequest,
        _: &State,
        _: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let attempts = self.replies.get_mut(&request.id);
        let reply = attempts
            .and_then(VecDeque::pop_front)
            .unwrap_or_else(|| Err(not_in_journal().into()));
        ready(reply).boxed()
    }

    fn perform(&mut self, job: Job, _: Arc<dyn ToolContext>) -> BoxFuture<'static, Outcome> {
        let outcome = self.outcomes.remove(&job.id);
        ready(outcome.unwrap_or(Outcome::Interrupted)).boxed()
    }

    fn list_tools(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        let name = &self.team.servers[server.0].name;
        let tool_list = self.tool_lists.get(name).cloned();
        ready(tool_list.ok_or_else(not_in_journal)).boxed()
    }

    fn now(&mut self, zone: &Zone) -> String {
        self.now.clone().unwrap_or_else(|| zone.now())
    }

    fn runs_tools(&self) -> bool {
        false
    }

    fn uses_providers(&self) -> bool {
        false
    }
}

fn not_in_journal() -> Error {
    Error::script("the stored run was interrupted here")
}
