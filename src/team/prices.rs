//! What a model costs and how much it holds: from the team's `prices`, or from the `genai-prices` table.

use std::sync::OnceLock;

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

/// Providers charge this many times the input price for tokens that they write to their cache.
const CACHE_WRITE_FACTOR: f64 = 1.25;
const HOUR_CACHE_WRITE_FACTOR: f64 = 2.0;
/// A shorter conversation fits every listed model, so it need not load the table.
const NEAR_SMALLEST_WINDOW: u64 = 3000;

/// A price from the team file, in US dollars a million tokens.
#[derive(Clone, Copy)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
}

/// What one request is billed for.
#[derive(Clone, Copy, Default)]
pub struct Billed {
    /// All input tokens, including those read from or written to the cache.
    pub input: u64,
    pub cache_read: u64,
    /// All tokens written to the cache, including those kept for an hour.
    pub cache_write: u64,
    pub hour_cache_write: u64,
    pub output: u64,
    pub web_searches: u64,
}

/// Where to look for a model in the table.
pub struct TableKey {
    /// The provider's address. It is tried first, as it says who sends the bill.
    pub base_url: String,
    pub provider_id: Option<&'static str>,
    pub model: String,
}

struct TableEntry {
    provider_id: String,
    model: String,
    context_window: Option<u64>,
}

/// One model's prices and context window.
pub struct Pricing {
    written: Option<Price>,
    /// None for a model that cannot be in the table.
    key: Option<TableKey>,
    /// Decoding the table takes longer than a whole run's own work, so it waits until it is needed.
    entry: OnceLock<Option<TableEntry>>,
}

impl Pricing {
    pub fn new(written: Option<Price>, key: Option<TableKey>) -> Self {
        Self {
            written,
            key,
            entry: OnceLock::new(),
        }
    }

    /// Whether working out a cost would have to wait for the table.
    pub fn needs_loading(&self) -> bool {
        self.written.is_none() && self.key.is_some() && self.entry.get().is_none()
    }

    pub fn load(&self) {
        self.entry();
    }

    pub fn is_known(&self) -> bool {
        self.written.is_some() || self.entry().is_some()
    }

    /// The model's context window, if it is listed and a conversation of `tokens` could be near it.
    pub fn context_window(&self, tokens: u64) -> Option<u64> {
        if tokens < NEAR_SMALLEST_WINDOW {
            return None;
        }
        self.entry()?.context_window
    }

    /// The cost in US dollars, or None if the model has no price.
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
        let by_address = table
            .find_provider(None, Some(&self.base_url))
            .ok()
            .flatten();
        let provider_id = by_address
            .map(|provider| provider.id())
            .or(self.provider_id)?;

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
