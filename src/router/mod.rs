//! Routing by example: finds the agent whose examples a message is like, and knows when not to.
//!
//! `training_set` collects a router's texts, `fit` makes a `classifier` of them, and `calibration`
//! says how far to trust it. The planner decides what becomes of the resulting [`Match`].

mod calibration;
mod classifier;
mod clauses;
mod fit;
mod training_set;
mod words;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use self::classifier::{Classifier, Prediction};
use self::training_set::TrainingSet;
use crate::cache::Cache;
use crate::encoder::{LazyEncoder, ProgressBar};
use crate::error::Error;
use crate::journal::{Doubt, Match};
use crate::model::{Progress, Sink};
use crate::sync::off_thread;
use crate::team::{AgentId, Embeddings, Team};

/// The fitted classifiers.
const CLASSIFIERS: Cache = Cache {
    file: "routers.db",
    capacity: 32,
};

/// The most characters of a message that a router reads. A longer one is left to the model.
const MAX_MESSAGE_LENGTH: usize = 1000;
/// The similarity from which a message counts as one of the examples.
const SAME_TEXT_SIMILARITY: f32 = 0.97;
/// The confidence from which a clause counts as a request of its own.
const SECOND_REQUEST_CONFIDENCE: f64 = 0.6;

/// How long a message waits for a provider's vector, if a model can route it instead.
const MAX_PROVIDER_WAIT: Duration = Duration::from_secs(5);

/// The routers of one team. Each is loaded when it is first needed, and then shared by all runs.
pub struct Routers {
    team: Arc<Team>,
    encoder: Arc<LazyEncoder>,
    /// A slot for each agent, by its id.
    routers: Vec<OnceCell<Router>>,
}

struct Router {
    set: Arc<TrainingSet>,
    classifier: Arc<Classifier>,
}

impl Routers {
    /// Creates the team's routers. Nothing is loaded yet.
    pub fn new(team: Arc<Team>, encoder: Arc<LazyEncoder>) -> Self {
        Self {
            routers: team.agents.iter().map(|_| OnceCell::new()).collect(),
            team,
            encoder,
        }
    }

    /// Loads every router now, so that no message waits for one.
    pub async fn load_all(&self, sink: &Sink) -> Result<(), Error> {
        for agent in self.team.routers() {
            match self.router(agent.id, sink).await {
                Ok(_) => {}
                Err(error) if self.falls_back_to_model(agent.id) => {
                    sink(Progress::Warning(&error.message))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Compares a message with the examples of the router of `agent`.
    pub async fn classify(
        &self,
        agent: AgentId,
        message: &str,
        sink: &Sink,
    ) -> Result<Match, Error> {
        if !self.falls_back_to_model(agent) {
            return self
                .find_match(self.router(agent, sink).await?, message, sink)
                .await;
        }

        let in_time = async {
            let found = self.find_match(self.router(agent, sink).await?, message, sink);
            let too_slow = |_| Error::provider("the embeddings model is too slow to route by");
            tokio::time::timeout(MAX_PROVIDER_WAIT, found)
                .await
                .map_err(too_slow)?
        };
        Ok(in_time.await.unwrap_or_else(|error| {
            sink(Progress::Warning(&error.message));
            Match {
                doubt: Some(Doubt::EncoderFailed),
                ..Match::default()
            }
        }))
    }

    /// Returns whether the embeddings come from a provider, and the agent's model can do the
    /// routing while that is down.
    fn falls_back_to_model(&self, agent: AgentId) -> bool {
        matches!(self.team.embeddings, Embeddings::Provider(_)) && self.team[agent].asks_model()
    }

    /// Returns what the router of `agent` would make of each of its examples, had that one been
    /// left out. They are in the order of [`Team::router_examples`].
    pub async fn held_out_matches(&self, agent: AgentId, sink: &Sink) -> Result<Vec<Match>, Error> {
        let Router { set, classifier } = self.router(agent, sink).await?;

        let matches = classifier.held_out.iter().map(|best| {
            let confidence = classifier.calibration.confidence(best.evidence);
            let doubt = match set.classes[best.class] {
                None => Some(Doubt::NoAgent),
                Some(_) if confidence < classifier.calibration.threshold => Some(Doubt::Unsure),
                Some(_) => None,
            };
            Match {
                agent: self.name_of(set.classes[best.class]),
                confidence,
                example: None,
                doubt,
            }
        });
        Ok(matches.collect())
    }

    async fn find_match(
        &self,
        router: &Router,
        message: &str,
        sink: &Sink,
    ) -> Result<Match, Error> {
        let start: String = message.chars().take(MAX_MESSAGE_LENGTH).collect();
        let is_cut = start.len() < message.len();
        let prediction = self.predict(router, vec![start], sink).await?.remove(0);

        let agent = router.set.classes[prediction.class];
        let takes_any_match = router.set.precision == 0.0;
        let doubt = if is_cut && !takes_any_match {
            Some(Doubt::TooLong)
        } else if agent.is_none() {
            Some(Doubt::NoAgent)
        } else if takes_any_match {
            None
        } else {
            self.doubt(router, message, &prediction, sink).await?
        };

        Ok(Match {
            agent: self.name_of(agent),
            confidence: (prediction.confidence * 1000.0).floor() / 1000.0,
            example: prediction
                .nearest
                .map(|(position, _)| router.set.texts[position].clone()),
            doubt,
        })
    }

    /// Returns why a message must not go to the agent that matches it best, if there is a reason.
    async fn doubt(
        &self,
        router: &Router,
        message: &str,
        prediction: &Prediction,
        sink: &Sink,
    ) -> Result<Option<Doubt>, Error> {
        let Router { set, classifier } = router;
        let Some((nearest, similarity)) = prediction.nearest else {
            return Ok(Some(Doubt::Unsure));
        };
        if prediction.confidence < classifier.calibration.threshold {
            return Ok(Some(Doubt::Unsure));
        }
        if similarity >= SAME_TEXT_SIMILARITY {
            return Ok(None);
        }
        if clauses::is_refusal(message) && !clauses::is_refusal(&set.texts[nearest]) {
            return Ok(Some(Doubt::Unsure));
        }
        if classifier.texts.words.known_share(message, 1) <= classifier.foreign_share {
            return Ok(Some(Doubt::UnknownWords));
        }

        let is_second_request = |clause: &Prediction| {
            clause.class != prediction.class
                && set.is_agent(clause.class)
                && clause.confidence >= SECOND_REQUEST_CONFIDENCE
        };
        let clauses = self
            .predict(router, clauses::clauses(message), sink)
            .await?;
        if clauses.iter().any(is_second_request) && clauses.len() > 1 {
            return Ok(Some(Doubt::TwoRequests));
        }

        // A greeting or a signature can tip the whole message towards an agent that no part is for.
        let is_supported = clauses.is_empty()
            || clauses
                .iter()
                .any(|clause| clause.class == prediction.class);
        Ok((!is_supported).then_some(Doubt::Unsure))
    }

    async fn predict(
        &self,
        router: &Router,
        texts: Vec<String>,
        sink: &Sink,
    ) -> Result<Vec<Prediction>, Error> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }

        let vectors = self
            .encoder
            .get(sink)
            .await?
            .encode(texts.clone(), sink)
            .await?;
        let classifier = router.classifier.clone();
        if vectors
            .iter()
            .any(|vector| vector.len() != classifier.texts.centre.len())
        {
            return Err(Error::provider(
                "the embeddings model has changed since this program started; start it again",
            ));
        }

        let predict_all = move || {
            let pairs = texts.iter().zip(&vectors);
            pairs
                .map(|(text, vector)| classifier.predict(text, vector))
                .collect()
        };
        Ok(off_thread(predict_all).await)
    }

    fn name_of(&self, agent: Option<AgentId>) -> Option<String> {
        agent.map(|agent| self.team[agent].name.clone())
    }

    async fn router(&self, agent: AgentId, sink: &Sink) -> Result<&Router, Error> {
        let load = || Box::pin(self.load(agent, sink));
        self.routers[agent.0].get_or_try_init(load).await
    }

    /// Reads a router's classifier from the cache, or else fits it.
    async fn load(&self, agent: AgentId, sink: &Sink) -> Result<Router, Error> {
        let agent = &self.team[agent];
        let Some(settings) = &agent.router else {
            return Err(Error::definition(format!("{} has no router", agent.name)));
        };
        let set = Arc::new(TrainingSet::new(&self.team, agent, settings));

        // The cache is read while the model loads, so an entry says which model it is for.
        let key = set.fingerprint();
        let (encoder, mut cached) = tokio::join!(
            self.encoder.get(sink),
            CLASSIFIERS.get::<(String, Arc<Classifier>)>(vec![key.clone()])
        );
        let encoder = encoder?;
        if let Some((identity, classifier)) = cached.remove(0)
            && identity == encoder.identity
        {
            return Ok(Router { set, classifier });
        }

        let mut bar = ProgressBar::new("Encoding the examples", set.texts.len() as u64, sink);
        let advance = |count| bar.advance(count as u64);
        let vectors = encoder.encode_cached(&set.texts, sink, advance).await?;
        sink(Progress::Note("Fitting the router"));
        let training_set = set.clone();
        let fitted = off_thread(move || fit::fit(&training_set, &vectors)).await;
        let classifier = Arc::new(fitted.map_err(Error::provider)?);

        let entry = (encoder.identity.clone(), classifier.clone());
        CLASSIFIERS.put(vec![(key, entry)]).await;
        Ok(Router { set, classifier })
    }
}
