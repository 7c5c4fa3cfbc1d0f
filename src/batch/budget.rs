//! The limit on the cost of a whole batch.

use crate::team::Team;

/// What a batch may spend, and what it has spent.
pub struct Budget {
    /// In US dollars. None means no limit.
    limit: Option<f64>,
    spent: f64,
    /// The cost of the dearest row so far, or None until a row has ended.
    dearest_row: Option<f64>,
}

impl Budget {
    pub fn new(limit: Option<f64>) -> Self {
        Self {
            limit,
            spent: 0.0,
            dearest_row: None,
        }
    }

    /// Counts a row that has ended.
    pub fn add(&mut self, cost: f64) {
        self.spent += cost;
        self.dearest_row = Some(self.dearest_row.unwrap_or(0.0).max(cost));
    }

    /// Returns the dollars that are left, or None if there is no limit.
    fn left(&self) -> Option<f64> {
        self.limit.map(|limit| limit - self.spent)
    }

    /// Returns the `max_cost` of a row that begins now. The team's own still holds for it.
    pub fn row_limit(&self, team: &Team) -> Option<f64> {
        let of_team = team.limits.max_cost.unwrap_or(f64::INFINITY);

        // The limit appears in an error, where a whole number of millionths reads better.
        self.left()
            .map(|left| ((left * 1e6).ceil() / 1e6).min(of_team))
    }

    /// Returns whether another row may begin beside those that are `running`. Rows run together only
    /// while there is enough left for each to be as dear as the dearest so far.
    pub fn has_room(&self, running: usize) -> bool {
        match (self.left(), self.dearest_row) {
            (None, _) => true,
            (Some(left), _) if running == 0 => left > 0.0,
            (Some(left), Some(dearest)) if dearest > 0.0 => dearest * (running + 1) as f64 <= left,
            (Some(_), _) => false,
        }
    }
}
