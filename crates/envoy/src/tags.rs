//! Taking lanes' tags off a client's request, and setting one on the way to a backend.

use envoy_types::pb::envoy::{
    config::core::v3::{HeaderValueOption, header_value_option::HeaderAppendAction},
    extensions::filters::http::lua::v3::{LuaPerRoute, lua_per_route},
};
use laneway_api::{rollout::Tag, route::HeaderEdits};

use crate::{routes::header_option, wire::inline};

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

/// A tag is made of plain words, so it stays text in the script.
pub fn stripping(tags: &[Tag]) -> Option<LuaPerRoute> {
    let whole = tags.iter().filter(|tag| !tag.is_baggage());
    let whole: String = whole.map(|tag| format!("\n  headers:remove(\"{}\")", tag.name)).collect();
    let baggage = if tags.iter().any(Tag::is_baggage) { STRIP_BAGGAGE } else { "" };
    let code = format!("function envoy_on_request(request)\n  local headers = request:headers(){whole}{baggage}\nend");
    let code = Some(lua_per_route::Override::SourceCode(inline(&code)));
    (!tags.is_empty()).then(|| LuaPerRoute { r#override: code, ..Default::default() })
}

/// `edits` are those of the user's rule and backend, which come first.
pub fn setting(tag: &Tag, edits: [&HeaderEdits; 2]) -> HeaderValueOption {
    let names =
        edits.into_iter().flat_map(|one| one.set.iter().chain(&one.add).map(|header| &header.name).chain(&one.remove));
    let is_edited = names.into_iter().any(|name| name.eq_ignore_ascii_case(&tag.name));
    let (value, action) = match tag.is_baggage() {
        true if is_edited => (tag.text(), HeaderAppendAction::AppendIfExistsOrAdd),
        true => (tag.text() + "%DYNAMIC_METADATA(laneway:baggage)%", HeaderAppendAction::OverwriteIfExistsOrAdd),
        false => (tag.text(), HeaderAppendAction::OverwriteIfExistsOrAdd),
    };
    header_option(&tag.name, value, action)
}
