//! Edits to the headers of a request or a response.

use laneway_api::route::HeaderEdits;

use crate::pb::core::{HeaderValue, HeaderValueOption, header_value_option::HeaderAppendAction};
use crate::pb::mutation::{HeaderMutation, header_mutation::Action};

/// The caller's identity. A sidecar sets it from the client certificate, and removes it before the application.
pub const PEER: &str = "x-laneway-peer";

/// Envoy reads `%…%` in a header's value as a command.
pub fn literal(text: &str) -> String {
    text.replace('%', "%%")
}

fn option(name: &str, value: &str, action: HeaderAppendAction) -> HeaderValueOption {
    let header = HeaderValue { key: name.to_lowercase(), value: value.to_owned(), ..Default::default() };
    HeaderValueOption { header: Some(header), append_action: action.into(), ..Default::default() }
}

pub fn overwrite(name: &str, value: &str) -> HeaderValueOption {
    option(name, value, HeaderAppendAction::OverwriteIfExistsOrAdd)
}

pub fn append(name: &str, value: &str) -> HeaderValueOption {
    option(name, value, HeaderAppendAction::AppendIfExistsOrAdd)
}

pub fn additions(edits: &HeaderEdits) -> Vec<HeaderValueOption> {
    let set = edits.set.iter().map(|header| overwrite(&header.name, &literal(&header.value)));
    let added = edits.add.iter().map(|header| append(&header.name, &literal(&header.value)));
    set.chain(added).collect()
}

pub fn removals(edits: &HeaderEdits) -> Vec<String> {
    edits.remove.iter().map(|name| name.to_lowercase()).collect()
}

pub fn mutations(actions: Vec<Action>) -> Vec<HeaderMutation> {
    actions.into_iter().map(|action| HeaderMutation { action: Some(action) }).collect()
}
