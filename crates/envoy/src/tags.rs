//! Taking lanes' tags off a client's request, and setting one on the way to a backend.

use laneway_api::{rollout::Tag, route::HeaderEdits};

use crate::{headers, pb::core::HeaderValueOption};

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
pub fn strip_script(tags: &[Tag]) -> String {
    let whole = tags.iter().filter(|tag| !tag.is_baggage());
    let whole: String = whole.map(|tag| format!("\n  headers:remove(\"{}\")", tag.name)).collect();
    let baggage = if tags.iter().any(Tag::is_baggage) { STRIP_BAGGAGE } else { "" };
    format!("function envoy_on_request(request)\n  local headers = request:headers(){whole}{baggage}\nend")
}

/// The header that sets `tag`. `edits` are those of the user's rule and backend, which come first.
pub fn header(tag: &Tag, edits: [&HeaderEdits; 2]) -> HeaderValueOption {
    let edits_tag = |edits: &HeaderEdits| {
        let written = edits.set.iter().chain(&edits.add).map(|header| &header.name);
        written.chain(&edits.remove).any(|name| name.eq_ignore_ascii_case(&tag.name))
    };
    if !tag.is_baggage() {
        headers::overwrite(&tag.name, &tag.text())
    } else if edits.into_iter().any(edits_tag) {
        headers::append(&tag.name, &tag.text())
    } else {
        headers::overwrite(&tag.name, &(tag.text() + "%DYNAMIC_METADATA(laneway:baggage)%"))
    }
}
