//! Turns texts into vectors, which lie close together where the texts mean the same.
//!
//! The model runs in this process (`local`, with files from `hub`), or behind a provider's
//! `/embeddings`.

#[cfg(feature = "encoder")]
mod hub;
#[cfg(feature = "encoder")]
mod local;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::OnceCell;

use crate::cache::Cache;
use crate::error::Error;
use crate::model::{Models, Progress, Sink};
use crate::team::{Embeddings, Model, Team};
use crate::text;

/// The vectors of a team's own texts. Users' messages are never cached.
const VECTORS: Cache = Cache {
    file: "vectors.db",
    capacity: 200_000,
};
/// How many texts go into one request, or to one thread.
const BATCH_SIZE: usize = 32;

/// What a text means, as a direction. It is empty where there is no model.
pub type Vector = Vec<f32>;

/// A model that is ready to encode.
pub struct Encoder {
    backend: Backend,
    /// Differs between any two models, so that cached vectors are never mixed.
    pub identity: String,
}

enum Backend {
    None,
    #[cfg(feature = "encoder")]
    Local(Arc<local::LocalModel>),
    Remote(Arc<Models>, Arc<Model>),
}

/// A team's encoder, which is loaded when a router or a search first needs it.
pub struct LazyEncoder {
    team: Arc<Team>,
    models: Arc<Models>,
    loaded: OnceCell<Encoder>,
}

impl LazyEncoder {
    /// Creates it. Nothing is loaded yet.
    pub fn new(team: Arc<Team>, models: Arc<Models>) -> Self {
        Self {
            team,
            models,
            loaded: OnceCell::new(),
        }
    }

    /// Returns the encoder, and reports to `sink` if it must be downloaded first.
    pub async fn get(&self, sink: &Sink) -> Result<&Encoder, Error> {
        let load = || Box::pin(Encoder::load(&self.team.embeddings, &self.models, sink));
        self.loaded.get_or_try_init(load).await
    }
}

impl Encoder {
    /// Loads the model that `embeddings` names, after downloading it if need be.
    async fn load(
        embeddings: &Embeddings,
        models: &Arc<Models>,
        sink: &Sink,
    ) -> Result<Self, Error> {
        match embeddings {
            Embeddings::None => Ok(Self {
                backend: Backend::None,
                identity: "none".into(),
            }),
            Embeddings::Provider(model) => Ok(Self {
                backend: Backend::Remote(models.clone(), model.clone()),
                identity: remote_identity(models, model, sink).await?,
            }),
            #[cfg(feature = "encoder")]
            Embeddings::Folder(folder) => Self::from_folder(folder.clone()).await,
            #[cfg(feature = "encoder")]
            Embeddings::Hub(repository) => {
                Self::from_folder(hub::fetch(repository, sink).await?).await
            }
            #[cfg(not(feature = "encoder"))]
            Embeddings::Folder(_) | Embeddings::Hub(_) => Err(Error::definition(
                "a local `embeddings` model needs the Cargo feature `encoder`",
            )),
        }
    }

    #[cfg(feature = "encoder")]
    async fn from_folder(folder: std::path::PathBuf) -> Result<Self, Error> {
        let model = local::LocalModel::load(&folder).await.map_err(|reason| {
            Error::definition(format!(
                "cannot use the embeddings model in {}: {reason}",
                text::display_path(&folder)
            ))
        })?;

        Ok(Self {
            identity: model.identity.clone(),
            backend: Backend::Local(Arc::new(model)),
        })
    }

    /// Returns the unit vector of each text. No work is done on the caller's thread.
    pub async fn encode(&self, texts: Vec<String>, sink: &Sink) -> Result<Vec<Vector>, Error> {
        let vectors = match &self.backend {
            Backend::None => vec![Vector::new(); texts.len()],
            #[cfg(feature = "encoder")]
            Backend::Local(model) => {
                let model = model.clone();
                let encode_all = move || texts.iter().map(|text| model.encode(text)).collect();
                let vectors: Result<_, String> = crate::sync::off_thread(encode_all).await;
                vectors.map_err(|reason| {
                    Error::provider(format!("the embeddings model failed: {reason}"))
                })?
            }
            Backend::Remote(models, model) => models.embed(model, &texts, sink).await?,
        };
        Ok(vectors.into_iter().map(normalized).collect())
    }

    /// Like [`Self::encode`], for many texts that will be needed again. It tells
    /// `on_progress` how many more are done.
    pub async fn encode_cached(
        &self,
        texts: &[String],
        sink: &Sink,
        mut on_progress: impl FnMut(usize),
    ) -> Result<Vec<Vector>, Error> {
        if matches!(self.backend, Backend::None) {
            return self.encode(texts.to_vec(), sink).await;
        }

        let key_of = |text: &String| text::digest([&self.identity, text], 24);
        let mut vectors = VECTORS
            .get::<Vector>(texts.iter().map(key_of).collect())
            .await;
        let missing: Vec<usize> = (0..texts.len())
            .filter(|&index| vectors[index].is_none())
            .collect();

        let batches: Vec<Vec<String>> = missing
            .chunks(BATCH_SIZE)
            .map(|batch| batch.iter().map(|&index| texts[index].clone()).collect())
            .collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut results = stream::iter(batches)
            .map(|batch| self.encode(batch, sink))
            .buffered(threads.min(8));

        on_progress(texts.len() - missing.len());
        let mut new_entries = Vec::new();
        while let Some(batch) = results.next().await {
            for vector in batch? {
                let index = missing[new_entries.len()];
                new_entries.push((key_of(&texts[index]), vector.clone()));
                vectors[index] = Some(vector);
                on_progress(1);
            }
        }

        if !new_entries.is_empty() {
            VECTORS.put(new_entries).await;
        }
        Ok(vectors.into_iter().flatten().collect())
    }
}

/// Returns the identity of the model behind an endpoint.
///
/// A local server may ignore the model's name, and serve another model tomorrow. So the identity
/// comes from the vector of a fixed text. An earlier vector is kept while the new one is nearly
/// the same, as a server's arithmetic varies a little.
async fn remote_identity(models: &Models, model: &Model, sink: &Sink) -> Result<String, Error> {
    const SAME_MODEL_SIMILARITY: f32 = 0.99;

    let probe = ["Which model is this?".to_owned()];
    let current = normalized(models.embed(model, &probe, sink).await?.concat());

    let key = text::digest([&model.provider.base_url, &model.name], 24);
    let earlier = VECTORS.get::<Vector>(vec![key.clone()]).await.remove(0);
    let reference = match earlier {
        Some(earlier)
            if earlier.len() == current.len()
                && dot(&earlier, &current) > SAME_MODEL_SIMILARITY =>
        {
            earlier
        }
        _ => {
            VECTORS.put(vec![(key, current.clone())]).await;
            current
        }
    };
    Ok(text::digest(
        reference.iter().map(|value| value.to_le_bytes()),
        24,
    ))
}

/// Returns the dot product, which for unit vectors is the cosine.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Scales a vector to a length of 1.
pub fn normalized(mut vector: Vector) -> Vector {
    let length = dot(&vector, &vector).sqrt().max(f32::EPSILON);
    for value in &mut vector {
        *value /= length;
    }
    vector
}

/// Reports long work as a bar of text, each time that the bar grows.
pub struct ProgressBar<'a> {
    label: &'a str,
    total: u64,
    done: u64,
    sink: &'a Sink,
}

impl<'a> ProgressBar<'a> {
    const WIDTH: u64 = 20;

    /// Creates a bar for `total` units of work. It shows nothing until it advances.
    pub fn new(label: &'a str, total: u64, sink: &'a Sink) -> Self {
        Self {
            label,
            total,
            done: 0,
            sink,
        }
    }

    /// Counts `amount` more units as done.
    pub fn advance(&mut self, amount: u64) {
        let before = self.filled();
        self.done += amount;

        let filled = self.filled();
        if filled > before || self.done == amount {
            let bar = "█".repeat(filled as usize) + &"░".repeat((Self::WIDTH - filled) as usize);
            let note = format!("{} {bar} {}%", self.label, filled * 100 / Self::WIDTH);
            (self.sink)(Progress::Note(&note));
        }
    }

    fn filled(&self) -> u64 {
        let filled = (self.done * Self::WIDTH).checked_div(self.total);
        filled.unwrap_or(0).min(Self::WIDTH)
    }
}
