//! Folds the events of a takeover: the escalation, and what staff then do.

use std::mem::take;
use std::sync::Arc;

use crate::journal::{
    AgentMessage, Id, Message, StaffAction, StaffActionKind, State, Takeover, UserMessage,
};

/// The text that replaces a message which a guardrail has blocked after a takeover.
const BLOCKED: &str = "[Left out, because a guardrail blocked it.]";

impl State {
    /// Ends the run, and begins a takeover unless there is one.
    pub(super) fn on_escalated(&mut self) {
        self.has_escalated = true;

        if self.takeover.is_none() {
            let path = self.root().map_or([].as_slice(), |root| &root.path);
            self.takeover = Some(Takeover {
                by: None,
                waiting_since: None,
                returns_to: path.iter().nth_back(1).cloned(),
            });
        }
        self.note_customer_waiting();
        self.leave_held_messages_to_staff();
    }

    pub(super) fn on_message_held(&mut self, text: String, time: u64, key: Option<String>) {
        self.set_time(time);
        self.used_keys.extend(key);
        self.held_messages.push(text);
        self.leave_held_messages_to_staff();
    }

    /// Puts the held messages into the conversation, if there is a takeover. Delivered after the
    /// replies of staff, they would read as new requests.
    fn leave_held_messages_to_staff(&mut self) {
        if self.takeover.is_none() {
            return;
        }

        for text in take(&mut self.held_messages) {
            let message = Arc::new(UserMessage::from(text));
            self.takeover_messages.push(message.clone());
            self.tell_agent(Message::User(message));
            self.note_customer_waiting();
        }
    }

    fn note_customer_waiting(&mut self) {
        let time = self.time();
        if let Some(takeover) = &mut self.takeover {
            takeover.waiting_since.get_or_insert(time);
        }
    }

    /// Keeps track of the messages that an agent's guardrails have yet to judge.
    pub(super) fn on_user_message_accepted(&mut self, message: Arc<UserMessage>) {
        if self.began_in_takeover {
            self.takeover_messages.push(message);
        } else {
            self.takeover_messages.clear();
        }
    }

    pub(super) fn on_takeover_messages_blocked(&mut self) {
        let blocked = take(&mut self.takeover_messages);
        let Some(root) = self.frames.get_mut(&Id::root()) else {
            return;
        };

        let mut view = root.view.clone();
        for message in &mut view {
            if let Message::User(written) = message
                && blocked.iter().any(|it| Arc::ptr_eq(it, written))
            {
                *message = Message::user(BLOCKED);
            }
        }
        root.replace_view(view);
    }

    pub(super) fn on_staff_acted(&mut self, action: StaffAction) {
        let StaffAction {
            kind,
            by,
            time,
            key,
        } = action;
        self.set_time(time);
        self.used_keys.extend(key);

        match kind {
            StaffActionKind::Take => {
                let earlier = self.takeover.take();
                self.takeover = Some(Takeover {
                    by: Some(by),
                    waiting_since: earlier.as_ref().and_then(|it| it.waiting_since),
                    returns_to: earlier
                        .and_then(|it| it.returns_to)
                        .or(self.released_to.take()),
                });
                self.leave_held_messages_to_staff();
            }
            StaffActionKind::Reply(text) => {
                self.staff_replies.push(text.clone());

                // In the assistant's role, a customer cannot forge it.
                let text = format!("[{by}, a member of staff, wrote this]\n{text}");
                self.tell_agent(Message::Agent(AgentMessage::from_text(text).into()));

                if let Some(takeover) = &mut self.takeover {
                    takeover.by.get_or_insert(by);
                    takeover.waiting_since = None;
                }
            }
            StaffActionKind::Release(to) => {
                let text =
                    format!("[{by}, a member of staff, has handed the conversation back to you.]");
                self.tell_agent(Message::from_engine(text));

                let returns_to = self.takeover.take().and_then(|it| it.returns_to);
                self.released_to = to.or(returns_to);
            }
        }
    }

    /// Adds a message to the conversation with the user, after the results of any open calls.
    fn tell_agent(&mut self, message: Message) {
        let Some(root) = self.frames.get_mut(&Id::root()) else {
            return;
        };

        let mut calls = root.turn.iter().flat_map(|turn| &turn.message.calls);
        if calls.any(|call| call.result.is_none()) {
            root.after_turn.push(message);
        } else {
            root.view.push(message);
        }
    }
}
