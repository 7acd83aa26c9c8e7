//! Writing canary Ingresses. A router drops an annotation that it dislikes in silence, so each value is checked here.

use itertools::Itertools;
use laneway_api::{
    digest::digest,
    json::{Json, Labels},
    matching::{NamedMatch, ValueMatch},
    pattern::escape,
    problem::{Invalid, quoted, refuse},
    rollout::Router,
    share::Share,
    table::Entry,
    text::is_alphanumeric_or,
};
use serde_json::{Value, json};

use super::{
    annotations::{self, HIGRESS, MSE, NGINX, PREFIX, is_higress},
    lines::{SLOTS, WEIGHT},
    view::{INGRESS, paths},
};
use crate::{
    dialect::PERCENT,
    edit::push,
    rendered::{Origin, Rendered},
    split::{Change, Split},
};

/// What ingress-nginx takes in a name or a value besides letters and digits, and what more in a pattern.
const PLAIN: &str = "._~/:-";
const IN_PATTERNS: &str = r"^$[](){}*+?|&=\";

/// What one canary Ingress sends to the canary.
#[derive(Default)]
struct Canary<'a> {
    headers: Vec<&'a NamedMatch>,
    cookies: Vec<&'a NamedMatch>,
    weight: Option<(usize, Share)>,
    /// The first entry with a match.
    matched: Option<usize>,
    template: Labels,
}

pub fn render(split: &Split, route: &Value, covered: &[usize]) -> Result<Rendered, Invalid> {
    let router = split.routers.first().copied().unwrap_or(Router::Nginx);
    let several = is_higress(router);
    let mut canaries = vec![Canary::default()];
    let entries = split.effective();
    let first = entries.iter().find(|(_, entry)| !entry.matches.is_empty());
    for &(at, entry) in &entries {
        if entry.canary == Share::NONE || !entry.matches.is_empty() && entry.canary != Share::ALL {
            let message =
                format!("{router} can only send requests to the canary, and {} keeps some from it", split.describe(at));
            return refuse(message, "remove `removeOnRolloutComplete`, or set that route before any weight");
        }
        let template = header_edits(router, split, route, entry)?;
        if entry.matches.is_empty() {
            canaries[0].weight = Some((at, entry.canary));
            canaries[0].template = template.clone();
        } else if first.is_some_and(|(_, first)| first.template != entry.template) {
            let message =
                format!("{router} orders canaries by age, so it may not rank {} as declared", split.describe(at));
            return refuse(message, "give the routes one `routeTemplate`, or set them in turn");
        }
        for written in &entry.matches {
            if several {
                canaries.push(Canary { template: template.clone(), ..Canary::default() });
            }
            if let Some(canary) = canaries.last_mut() {
                canary.headers.extend(&written.headers);
                canary.cookies.extend(&written.cookies);
                canary.matched = first.map(|(at, _)| *at);
            }
        }
    }
    let mut rendered = Rendered::default();
    for canary in canaries.iter().filter(|canary| canary.weight.is_some() || canary.matched.is_some()) {
        let own = canary.annotations(router, route.annotation(PREFIX).unwrap_or(NGINX))?;
        let suffix = if several && canary.weight.is_none() { format!("-{}", digest(&own)) } else { String::new() };
        let ingress = canary_of(split, route, covered, &suffix, own);
        for (index, &rule) in covered.iter().enumerate() {
            for slot in 0..SLOTS {
                let entry = if slot == WEIGHT { canary.weight.map(|(at, _)| at) } else { canary.matched };
                if entry.is_some() {
                    rendered.origins.insert((ingress.id(), index * SLOTS + slot), Origin { rule, entry });
                }
            }
        }
        rendered.generate(ingress);
    }
    Ok(rendered)
}

fn canary_of(split: &Split, route: &Value, covered: &[usize], suffix: &str, own: Labels) -> Value {
    let mut rules: Vec<Value> = Vec::new();
    for (_, path) in paths(route).iter().enumerate().filter(|(index, _)| covered.contains(index)) {
        // A canary's `defaultBackend` would take a share of every path that has no host, whatever its Service.
        let written = path.leading_to(&split.canary);
        let same_host = rules.pop_if(|last| last["host"].as_str() == path.host);
        let mut rule = same_host.unwrap_or_else(|| path.host.map_or(json!({}), |host| json!({"host": host})));
        push(&mut rule, &["http", "paths"], written);
        rules.push(rule);
    }
    let mut spec = json!({"rules": rules});
    if let Some(class) = route["spec"].get("ingressClassName") {
        spec.put(&["ingressClassName"], class.clone());
    }
    let mut ingress = INGRESS.object(&route.key().sibling(&(split.name_beside(route.name()) + suffix)), spec);
    // The routers need some of the user's annotations to pair the two. A snippet would be written into their server twice.
    // With `affinity-canary-behavior: legacy`, the canary would not keep its users.
    let shared = annotations::all(route).filter(|(short, ..)| {
        !short.starts_with("canary") && !short.ends_with("-snippet") && *short != "affinity-canary-behavior"
    });
    let annotations = Labels::from_iter(shared.map(|(_, name, value)| (name.to_owned(), value.to_owned())).chain(own));
    ingress.put(&["metadata", "annotations"], json!(annotations));
    if let Some(prefix) = route.annotation(PREFIX) {
        ingress.set_annotation(PREFIX, prefix);
    }
    ingress
}

/// The annotations by which an entry's canary changes headers: those of its template, and a lane's tag.
fn header_edits(router: Router, split: &Split, route: &Value, entry: &Entry) -> Result<Labels, Invalid> {
    let prefix = if router == Router::Mse { MSE } else { HIGRESS };
    let mut edits = template(router, prefix, entry)?;
    if let Some((change, tag)) = split.change(entry) {
        let name = format!("request-header-control-{}", if change == Change::Add { "add" } else { "update" });
        let lines =
            edits.entry(format!("{prefix}/{name}")).or_insert_with(|| annotations::get(route, &name).to_owned());
        *lines = format!("{}\n{} {}", lines.trim_end(), tag.name, tag.text()).trim_start().to_owned();
    }
    Ok(edits)
}

/// A template is a merge patch on the canary Ingress, and may set the annotations that change headers.
fn template(router: Router, prefix: &str, entry: &Entry) -> Result<Labels, Invalid> {
    let Some(template) = entry.template.as_ref().map(|template| json!(template)) else { return Ok(Labels::new()) };
    let annotations = template.all_annotations();
    let changes = ["request", "response"]
        .map(|side| ["add", "update", "remove"].map(|verb| format!("{prefix}/{side}-header-control-{verb}")));
    if template == json!({"metadata": {"annotations": annotations}})
        && annotations.keys().all(|name| changes.as_flattened().contains(name))
    {
        return Ok(annotations);
    }
    let remedy = format!("set only `metadata.annotations` such as `{prefix}/request-header-control-update`");
    refuse(format!("on {router}, a canary can differ in its headers alone"), remedy)
}

fn is_plain(text: &str, also: &str) -> bool {
    is_alphanumeric_or(&[PLAIN, also].concat(), text)
}

impl Canary<'_> {
    fn annotations(&self, router: Router, prefix: &str) -> Result<Labels, Invalid> {
        let mut own = vec![("canary", "true".to_owned())];
        for (field, what, list) in
            [("canary-by-header", "header", &self.headers), ("canary-by-cookie", "cookie", &self.cookies)]
        {
            let Some(first) = list.first() else { continue };
            let name = &first.name;
            let is_same =
                |other: &&NamedMatch| other.name == *name || what == "header" && other.name.eq_ignore_ascii_case(name);
            if !list.iter().all(is_same) {
                let message = format!("{router} knows a canary by one {what}");
                return refuse(message, format!("match `{name}` in every route"));
            }
            if !is_plain(name, "") {
                let message = format!("{router} ignores the name {}", quoted(name));
                return refuse(message, "use letters, digits, `-` and `_`");
            }
            own.push((field, name.to_string()));
        }
        let is_always = |value: &ValueMatch| matches!(value, ValueMatch::Exact(value) if value.as_str() == "always");
        if !self.cookies.iter().all(|cookie| is_always(&cookie.value)) {
            return refuse(format!("{router} knows one value of a canary's cookie"), "match the value `always`");
        }
        match self.headers[..] {
            [] => {}
            // Higress takes a value for an expression, and lets `always` pass too.
            [NamedMatch { value: ValueMatch::Exact(value), .. }] if is_plain(value, "") && !is_higress(router) => {
                own.push(("canary-by-header-value", value.to_string()));
            }
            _ => own.push(("canary-by-header-pattern", self.pattern(router)?)),
        }
        if let Some((_, share)) = self.weight {
            let (weight, total) = fraction(router, share);
            own.push(("canary-weight", weight.to_string()));
            if total != 100 {
                own.push(("canary-weight-total", total.to_string()));
            }
        }
        let prefixed = own.into_iter().map(|(name, value)| (format!("{prefix}/{name}"), value));
        Ok(prefixed.chain(self.template.clone()).collect())
    }

    /// An expression for the headers' values. It is anchored, as every router looks for a pattern anywhere in it.
    fn pattern(&self, router: Router) -> Result<String, Invalid> {
        let mut each = self.headers.iter().map(|header| match &header.value {
            ValueMatch::Exact(value) => escape(value),
            ValueMatch::Regex(pattern) => format!("(?:{})", pattern.as_str()),
        });
        let source = format!("^(?:{})$", each.join("|"));
        if router != Router::Nginx && router != Router::Traefik {
            return Ok(source);
        }
        // What the validator would refuse is spelt as its code, which means the same in RE2 and PCRE.
        let mut pattern = String::new();
        let mut escaped = false;
        let mut counting = false;
        for c in source.chars() {
            if is_plain(c.encode_utf8(&mut [0; 4]), IN_PATTERNS) {
                pattern.push(c);
            } else if counting || !c.is_ascii() || c == '<' && pattern.trim_end_matches('P').ends_with("(?") {
                let message =
                    format!("{router} takes no {} in the pattern {}", quoted(&c.to_string()), quoted(&source));
                return refuse(message, "write it without, such as `aa?` for `a{1,2}`");
            } else {
                pattern += &format!("{}x{:02x}", if escaped { "" } else { "\\" }, u32::from(c));
            }
            counting = !escaped && c == '{' || counting && c != '}';
            escaped = !escaped && c == '\\';
        }
        Ok(pattern)
    }
}

/// A share as a weight and a total, which is the smallest power of ten that holds it.
fn fraction(router: Router, share: Share) -> (u32, u32) {
    let mut weight = share.millionths();
    let mut total = Share::ALL.millionths();
    while total > 100 && weight.is_multiple_of(10) {
        weight /= 10;
        total /= 10;
    }
    // In Higress's floats 53 of 100 is just under 53%, which it cuts to 52.
    let cut = is_higress(router) && annotations::whole_percent(weight, total) != share.millionths() / PERCENT;
    if cut { (10 * weight + 1, 1000) } else { (weight, total) }
}
