//! Maps each supported API to the [`Wire`] that implements it.

use super::anthropic::Anthropic;
use super::chat::Chat;
use super::responses::Responses;
use super::wire::Wire;
use crate::team::Api;

/// Returns the wire format of `api`.
pub(super) fn wire_for(api: Api) -> &'static dyn Wire {
    match api {
        Api::Responses => &Responses,
        Api::Chat => &Chat,
        Api::Anthropic => &Anthropic,
    }
}
