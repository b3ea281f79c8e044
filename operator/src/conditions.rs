//! Health as kstatus reads it, and the events that go with a change.

use bulkload_crds::Condition;

use crate::Time;

const MAX_MESSAGE_BYTES: usize = 3_000;

/// A run's reason while something keeps its pods from starting.
pub const POD_PENDING: &str = "PodPending";
/// A run's reason while a queue such as Kueue holds its Job.
pub const QUEUED: &str = "Queued";
pub const WAITING_FOR_WINDOW: &str = "WaitingForWindow";
pub const CANCELLED: &str = "Cancelled";
pub const INVALID_SPEC: &str = "InvalidSpec";
pub const DIFFERENT: &str = "Different";
pub const ROLLED_BACK: &str = "RolledBack";
/// The reason of a run that succeeded, but of which nothing shows in the tables.
pub const OVERTAKEN: &str = "Overtaken";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum State {
    Ready,
    Reconciling,
    Stalled,
    /// Not ready, and nothing will happen until someone resumes it.
    Suspended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub state: State,
    pub reason: String,
    pub message: String,
}

impl Health {
    pub(crate) fn new(state: State, reason: impl Into<String>, message: impl AsRef<str>) -> Self {
        Self {
            state,
            reason: reason.into(),
            message: clipped(message.as_ref(), MAX_MESSAGE_BYTES),
        }
    }

    /// What the conditions say, unless there are none yet.
    pub fn of(conditions: &[Condition]) -> Option<Self> {
        let ready = conditions
            .iter()
            .find(|condition| condition.r#type == "Ready")?;
        let holds = |kind| {
            conditions
                .iter()
                .any(|condition| condition.r#type == kind && condition.status == "True")
        };
        let states = [
            ("Reconciling", State::Reconciling),
            ("Stalled", State::Stalled),
            ("Ready", State::Ready),
        ];
        let state = states
            .into_iter()
            .find(|(kind, _)| holds(*kind))
            .map_or(State::Suspended, |(_, state)| state);
        Some(Self {
            state,
            reason: ready.reason.clone(),
            message: ready.message.clone(),
        })
    }

    /// Ready comes first, where the printer columns look for it. Reconciling and Stalled never hold together.
    pub(crate) fn write(&self, conditions: &mut Vec<Condition>, generation: i64, now: Time) {
        let condition =
            |kind, holds| self.condition(kind, Some(holds), conditions, generation, now);
        let abnormal = match self.state {
            State::Reconciling => Some(condition("Reconciling", true)),
            State::Stalled => Some(condition("Stalled", true)),
            State::Ready | State::Suspended => None,
        };
        *conditions = [condition("Ready", self.state == State::Ready)]
            .into_iter()
            .chain(abnormal)
            .collect();
    }

    /// A condition with this reason and message. It keeps its time while it has the status that it had in `old`.
    pub(crate) fn condition(
        &self,
        kind: &str,
        holds: Option<bool>,
        old: &[Condition],
        generation: i64,
        now: Time,
    ) -> Condition {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = old
            .iter()
            .find(|old| old.r#type == kind && old.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: self.reason.clone(),
            message: self.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        }
    }
}

pub(crate) fn has_reason(conditions: &[Condition], reason: &str) -> bool {
    Health::of(conditions).is_some_and(|health| health.reason == reason)
}

/// An event and a log line.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Notice {
    pub fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self {
            warning: false,
            reason: reason.into(),
            note: note.into(),
        }
    }

    pub fn warning(reason: &str, note: impl Into<String>) -> Self {
        Self {
            warning: true,
            ..Self::normal(reason, note)
        }
    }
}

pub(crate) fn clipped(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}...", &text[..text.floor_char_boundary(bytes - 3)])
    }
}
