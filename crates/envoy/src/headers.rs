//! Edits to the headers of a request or a response: the user's own, and those that remove and set lanes' tags.

use laneway_api::{rollout::Tag, route::HeaderEdits};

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

/// What is left of the baggage is noted, so that the tag can join it on one line. Not every library reads a second.
const STRIP_BAGGAGE: &str = r#"
  local baggage, kept = headers:get("baggage"), {}
  if not baggage then return end
  for member in baggage:gmatch("[^,]+") do
    if member:find("%S") and not member:find("^%s*lane%s*=") then kept[#kept + 1] = member end
  end
  headers:remove("baggage")
  if #kept == 0 then return end
  headers:add("baggage", table.concat(kept, ","))
  request:streamInfo():dynamicMetadata():set("laneway", "baggage", "," .. table.concat(kept, ","))"#;

/// The Lua that removes `tags`. A tag is made of plain words, so it needs no escaping.
pub fn strip_tags_script(tags: &[Tag]) -> String {
    let whole = tags.iter().filter(|tag| !tag.is_baggage());
    let whole: String = whole.map(|tag| format!("\n  headers:remove(\"{}\")", tag.name)).collect();
    let baggage = if tags.iter().any(Tag::is_baggage) { STRIP_BAGGAGE } else { "" };
    format!("function envoy_on_request(request)\n  local headers = request:headers(){whole}{baggage}\nend")
}

/// The header that sets `tag`. `edits` are those of the user's rule and backend, which come first.
pub fn tag(tag: &Tag, edits: [&HeaderEdits; 2]) -> HeaderValueOption {
    let edits_tag = |edits: &HeaderEdits| {
        let written = edits.set.iter().chain(&edits.add).map(|header| &header.name);
        written.chain(&edits.remove).any(|name| name.eq_ignore_ascii_case(&tag.name))
    };
    if !tag.is_baggage() {
        overwrite(&tag.name, &tag.text())
    } else if edits.into_iter().any(edits_tag) {
        append(&tag.name, &tag.text())
    } else {
        overwrite(&tag.name, &(tag.text() + "%DYNAMIC_METADATA(laneway:baggage)%"))
    }
}
