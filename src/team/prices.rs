//! A model's prices and context window, from the team's `prices` or from the `genai-prices` table.

use std::sync::OnceLock;

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

/// Providers charge this many times the input price for tokens that they write to their cache.
const CACHE_WRITE_FACTOR: f64 = 1.25;
/// The same factor for tokens that are cached for an hour.
const HOUR_CACHE_WRITE_FACTOR: f64 = 2.0;
/// A conversation of fewer tokens fits every listed model, so the table need not be loaded for it.
const NEAR_SMALLEST_WINDOW: u64 = 3000;

/// A price from the team file, in US dollars a million tokens.
#[derive(Clone, Copy)]
pub struct Price {
    /// The price of uncached input tokens.
    pub input: f64,
    /// The price of input tokens that are read from the cache.
    pub cached: f64,
    /// The price of output tokens.
    pub output: f64,
}

/// What one request is billed for.
#[derive(Clone, Copy, Default)]
pub struct Billed {
    /// All input tokens, including those read from or written to the cache.
    pub input: u64,
    /// The input tokens read from the cache.
    pub cache_read: u64,
    /// All tokens written to the cache, including those kept for an hour.
    pub cache_write: u64,
    /// The tokens written to the cache for an hour.
    pub hour_cache_write: u64,
    /// All output tokens.
    pub output: u64,
    /// The number of searches that the provider ran.
    pub web_searches: u64,
}

/// Where to look for a model in the table.
pub struct TableKey {
    /// The provider's address. It is tried first, as it says who sends the bill.
    pub base_url: String,
    /// The provider's id in the table, which is used if the address is not listed.
    pub provider_id: Option<&'static str>,
    /// The model's name at the provider.
    pub model: String,
}

/// A model that was found in the table, under the names that found it.
struct TableEntry {
    provider_id: String,
    model: String,
    context_window: Option<u64>,
}

/// One model's prices and context window.
pub struct Pricing {
    /// The price from the team file, which takes precedence over the table.
    written: Option<Price>,
    /// Where to look in the table, or None for a model that cannot be in it.
    key: Option<TableKey>,
    /// The result of the lookup. It is lazy, because decoding the table takes longer than a whole
    /// run's own work.
    entry: OnceLock<Option<TableEntry>>,
}

impl Pricing {
    /// Creates a model's pricing without loading the table.
    pub fn new(written: Option<Price>, key: Option<TableKey>) -> Self {
        Self {
            written,
            key,
            entry: OnceLock::new(),
        }
    }

    /// Returns whether working out a cost would have to wait for the table.
    pub fn needs_loading(&self) -> bool {
        self.written.is_none() && self.key.is_some() && self.entry.get().is_none()
    }

    /// Looks the model up now, so that later calls need not wait for the table.
    pub fn load(&self) {
        self.entry();
    }

    /// Returns whether the model has a price. This may load the table.
    pub fn is_known(&self) -> bool {
        self.written.is_some() || self.entry().is_some()
    }

    /// Returns the model's context window, or None if it is not listed or a conversation of
    /// `tokens` cannot be near it.
    pub fn context_window(&self, tokens: u64) -> Option<u64> {
        if tokens < NEAR_SMALLEST_WINDOW {
            return None;
        }
        self.entry()?.context_window
    }

    /// Returns the cost in US dollars, or None if the model has no price.
    pub fn cost(&self, billed: Billed) -> Option<f64> {
        match self.written {
            Some(price) => Some(price.cost(billed)),
            None => self.entry()?.cost(billed),
        }
    }

    fn entry(&self) -> Option<&TableEntry> {
        let key = self.key.as_ref()?;
        self.entry.get_or_init(|| key.look_up()).as_ref()
    }
}

impl Price {
    fn cost(self, billed: Billed) -> f64 {
        let uncached = billed.input.saturating_sub(billed.cache_read) as f64;
        let write_surcharge = billed.cache_write as f64 * (CACHE_WRITE_FACTOR - 1.0)
            + billed.hour_cache_write as f64 * (HOUR_CACHE_WRITE_FACTOR - CACHE_WRITE_FACTOR);

        let input =
            (uncached + write_surcharge) * self.input + billed.cache_read as f64 * self.cached;
        (input + billed.output as f64 * self.output) / 1e6
    }
}

impl TableKey {
    fn look_up(&self) -> Option<TableEntry> {
        let table = Calculator::bundled();
        let by_url = table
            .find_provider(None, Some(&self.base_url))
            .ok()
            .flatten();
        let provider_id = by_url.map(|provider| provider.id()).or(self.provider_id)?;

        // Vertex puts the publisher before a model's name, and the table does not.
        let bare_name = self.model.rsplit('/').next().unwrap_or(&self.model);
        let no_usage = Usage::new();
        let (model, found) = [self.model.as_str(), bare_name]
            .into_iter()
            .find_map(|model| {
                let found = table
                    .calculate(&PriceRequest::new(model, &no_usage).with_provider_id(provider_id));
                Some((model, found.ok()?))
            })?;

        // A reseller such as Azure lists few models itself, and refers to their makers' entries.
        let own_models = table
            .providers()
            .filter(|provider| provider.id() == provider_id);
        let mut models = own_models
            .chain(table.providers())
            .flat_map(|provider| provider.models());
        let context_window = models
            .find(|listed| listed.id() == found.model_id)?
            .context_window();

        Some(TableEntry {
            provider_id: provider_id.into(),
            model: model.into(),
            context_window,
        })
    }
}

impl TableEntry {
    fn cost(&self, billed: Billed) -> Option<f64> {
        let mut usage = Usage::new();
        for (key, count) in [
            (UsageKey::INPUT_TOKENS, billed.input),
            (UsageKey::CACHE_READ_TOKENS, billed.cache_read),
            (UsageKey::CACHE_WRITE_TOKENS, billed.cache_write),
            (UsageKey::CACHE_WRITE_1H_TOKENS, billed.hour_cache_write),
            (UsageKey::OUTPUT_TOKENS, billed.output),
            (UsageKey::WEB_SEARCHES, billed.web_searches),
        ] {
            usage.insert(key, count as f64);
        }

        let request = PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider_id);
        Calculator::bundled()
            .calculate(&request)
            .ok()
            .map(|price| price.total_price)
    }
}
