//! What a rule does besides choosing a backend: its filters, time-outs and retries.

use laneway_api::{
    decode::{at_most, repeats},
    gateway::GatewayRef,
    problem::{Invalid, Problem, quoted, refuse},
    route::{self, Cors, Filter, FilterType, HeaderEdits, PathModifier, PathModifierType, Retry, Scheme, Timeouts},
    share::Share,
    span::Span,
    text::{Hostname, UrlPath},
};

use super::{Mirror, Protocol, Purpose, Upstream, services::BackendResolver};
use crate::conditions::PathEdit;

/// A rule's filters, time-outs and retries, checked.
#[derive(Clone, Debug, Default, Hash)]
pub struct Behaviour {
    pub edits: Edits,
    pub redirect: Option<Redirection>,
    pub rewrite_host: Option<Hostname>,
    pub rewrite_path: Option<PathEdit>,
    pub cors: Option<Cors>,
    pub mirrors: Vec<Mirror>,
    pub timeouts: Timeouts,
    pub retry: Option<Retry>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Edits {
    pub request: HeaderEdits,
    pub response: HeaderEdits,
}

#[derive(Clone, Debug, Hash)]
pub struct Redirection {
    pub scheme: Option<Scheme>,
    pub host: Option<Hostname>,
    pub port: Option<u16>,
    pub path: Option<PathEdit>,
    pub status: u16,
}

/// Reads the filters of one rule or backend.
pub(super) struct Reader<'a> {
    pub grpc: bool,
    /// Whether the rule has a single `PathPrefix` match, which a prefix rewrite needs.
    pub one_prefix: bool,
    pub backends: BackendResolver<'a>,
    pub problems: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    pub fn refuse(&mut self, field: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) {
        self.problems.push(Problem::new(field, message, remedy));
    }

    pub fn rule(&mut self, filters: &[Filter], timeouts: Option<Timeouts>, retry: Option<Retry>) -> Behaviour {
        let mut behaviour =
            Behaviour { timeouts: timeouts.unwrap_or_default(), retry, ..self.filters("filters", filters) };
        if behaviour.redirect.is_some()
            && filters.iter().any(|filter| matches!(filter.r#type, FilterType::URLRewrite | FilterType::RequestMirror))
        {
            let message = "a request that is redirected is neither rewritten nor mirrored";
            self.refuse("filters", message, "keep one of the filters");
        }
        let Timeouts { request, backend_request } = behaviour.timeouts;
        if request.zip(backend_request).is_some_and(|(whole, attempt)| whole != Span::ZERO && attempt > whole) {
            self.refuse("timeouts.backendRequest", "it is longer than `request`", "lower it");
        }
        if let Some(retry) = &mut behaviour.retry {
            if retry.backoff.take().is_some_and(|backoff| backoff != Span::ZERO) {
                let message =
                    "the built-in router does not carry this field: Envoy waits a random time, with no minimum";
                self.refuse("retry.backoff", message, "remove it");
            }
            if let Some(code) = retry.codes.iter().find(|code| !(400..600).contains(*code)) {
                self.refuse("retry.codes", format!("{code} cannot be retried"), "use codes from 400 to 599");
            }
        }
        behaviour
    }

    pub fn backend(&mut self, field: &str, filters: &[Filter]) -> Edits {
        let field = format!("{field}.filters");
        for (index, filter) in filters.iter().enumerate() {
            if !matches!(filter.r#type, FilterType::RequestHeaderModifier | FilterType::ResponseHeaderModifier) {
                let message = format!("the built-in router does not carry {:?} on a backend", filter.r#type);
                self.refuse(format!("{field}[{index}].type"), message, "put the filter on the rule");
            }
        }
        self.filters(&field, filters).edits
    }

    pub fn upstream(&mut self, field: &str, reference: &GatewayRef) -> Option<Upstream> {
        let port = self.backends.resolve(reference).map_err(|problem| self.problems.push(problem.under(field))).ok()?;
        Some(Upstream::new(port, if self.grpc { Protocol::Http2 } else { Protocol::Declared }))
    }

    fn filters(&mut self, field: &str, filters: &[Filter]) -> Behaviour {
        self.problems.extend(at_most(16, field, filters));
        for index in repeats(filters.iter().map(|filter| filter.r#type)) {
            if filters[index].r#type != FilterType::RequestMirror {
                self.refuse(format!("{field}[{index}].type"), "this filter cannot be repeated", "merge the two");
            }
        }
        let mut behaviour = Behaviour::default();
        for (index, filter) in filters.iter().enumerate() {
            self.filter(&format!("{field}[{index}]"), filter, &mut behaviour);
        }
        behaviour
    }

    fn filter(&mut self, field: &str, filter: &Filter, into: &mut Behaviour) {
        use FilterType::*;
        let settings = [
            (RequestHeaderModifier, "requestHeaderModifier", filter.request_header_modifier.is_some()),
            (ResponseHeaderModifier, "responseHeaderModifier", filter.response_header_modifier.is_some()),
            (RequestMirror, "requestMirror", filter.request_mirror.is_some()),
            (RequestRedirect, "requestRedirect", filter.request_redirect.is_some()),
            (URLRewrite, "urlRewrite", filter.url_rewrite.is_some()),
            (CORS, "cors", filter.cors.is_some()),
        ];
        let kind = filter.r#type;
        if matches!(kind, ExternalAuth | ExtensionRef)
            || self.grpc && matches!(kind, RequestRedirect | URLRewrite | CORS)
        {
            let message = format!("the built-in router does not carry {kind:?} here");
            return self.refuse(format!("{field}.type"), message, "remove the filter");
        }
        if let Some((_, name, given)) = settings.iter().find(|(other, _, given)| (*other == kind) != *given) {
            let (relation, remedy) =
                if *given { ("does not go with", "remove it") } else { ("is needed for", "add it") };
            let message = format!("`{name}` {relation} a filter of the type {kind:?}");
            return self.refuse(format!("{field}.{name}"), message, remedy);
        }
        if let Some(edits) = &filter.request_header_modifier {
            into.edits.request = self.headers(&format!("{field}.requestHeaderModifier"), edits);
        }
        if let Some(edits) = &filter.response_header_modifier {
            into.edits.response = self.headers(&format!("{field}.responseHeaderModifier"), edits);
        }
        if let Some(written) = &filter.request_mirror
            && let Some(mirror) = self.mirror(&format!("{field}.requestMirror"), written)
        {
            into.mirrors.push(mirror);
        }
        if let Some(redirect) = &filter.request_redirect {
            let field = format!("{field}.requestRedirect");
            let status = redirect.status_code.unwrap_or(302);
            if ![301, 302, 303, 307, 308].contains(&status) {
                let message = format!("{status} is not a redirect");
                self.refuse(format!("{field}.statusCode"), message, "use 301, 302, 303, 307 or 308");
            }
            let host = self.hostname(&field, &redirect.hostname);
            let path = self.path(&field, &redirect.path);
            into.redirect =
                Some(Redirection { scheme: redirect.scheme, host, port: redirect.port.map(u16::from), path, status });
        }
        if let Some(rewrite) = &filter.url_rewrite {
            let field = format!("{field}.urlRewrite");
            into.rewrite_host = self.hostname(&field, &rewrite.hostname);
            into.rewrite_path = self.path(&field, &rewrite.path);
        }
        if let Some(cors) = &filter.cors {
            into.cors = Some(self.cors(&format!("{field}.cors"), cors));
        }
    }

    fn headers(&mut self, field: &str, edits: &HeaderEdits) -> HeaderEdits {
        let written = edits.set.iter().chain(&edits.add).map(|header| &header.name);
        let names: Vec<String> = written.chain(&edits.remove).map(|name| name.to_lowercase()).collect();
        self.problems.extend(at_most(48, field, &names));
        for index in repeats(&names) {
            self.refuse(field, format!("`{}` is changed twice", names[index]), "give each header one action");
        }
        if names.iter().any(|name| name == "host") {
            self.refuse(field, "`Host` cannot be changed as a header", "use a URLRewrite filter with `hostname`");
        }
        edits.clone()
    }

    fn mirror(&mut self, field: &str, mirror: &route::Mirror) -> Option<Mirror> {
        let (part, whole) = match (mirror.percent, mirror.fraction) {
            (None, None) => (1, 1),
            (Some(percent), None) => (percent, 100),
            (None, Some(fraction)) => (fraction.numerator, fraction.denominator.map_or(100, u32::from)),
            (Some(_), Some(_)) => {
                self.refuse(field, "both `percent` and `fraction` are given", "keep one");
                return None;
            }
        };
        let share = Share::ratio(part.into(), whole.into());
        if part > whole {
            self.refuse(field, format!("{part} of {whole} is more than all requests"), "lower it");
        } else if u64::from(share.millionths()) * u64::from(whole) != u64::from(part) * 1_000_000 {
            let message = format!("{part}/{whole} is mirrored as {share}");
            self.problems.push(Problem::new(field, message, "use a whole number of millionths").warning());
        }
        let mut upstream = self.upstream(&format!("{field}.backendRef"), &mirror.backend_ref)?;
        upstream.purpose = Purpose::Mirrored;
        (share != Share::NONE).then_some(Mirror { upstream, share, timeout: None, edits: HeaderEdits::default() })
    }

    fn hostname(&mut self, field: &str, host: &Option<Hostname>) -> Option<Hostname> {
        if host.as_ref().is_some_and(|host| host.starts_with('*')) {
            self.refuse(format!("{field}.hostname"), "a wildcard is not a place to send a request to", "give one host");
        }
        host.clone()
    }

    fn path(&mut self, field: &str, path: &Option<PathModifier>) -> Option<PathEdit> {
        self.path_edit(path.as_ref()?).map_err(|invalid| self.problems.push(invalid.at(format!("{field}.path")))).ok()
    }

    fn path_edit(&self, path: &PathModifier) -> Result<PathEdit, Invalid> {
        use PathModifierType::*;
        match (path.r#type, &path.replace_full_path, &path.replace_prefix_match) {
            (ReplaceFullPath, Some(full), None) => Ok(PathEdit::Full(full.clone())),
            (ReplacePrefixMatch, None, Some(_)) if !self.one_prefix => {
                refuse("a prefix can only be replaced in a rule with one `PathPrefix` match", "split the rule")
            }
            (ReplacePrefixMatch, None, Some(prefix)) if prefix.is_empty() => Ok(PathEdit::Prefix(UrlPath::root())),
            (ReplacePrefixMatch, None, Some(prefix)) => Ok(PathEdit::Prefix(prefix.parse()?)),
            _ => {
                refuse("the fields do not fit `type`", "give `replaceFullPath` or `replacePrefixMatch`, as `type` says")
            }
        }
    }

    fn cors(&mut self, field: &str, cors: &Cors) -> Cors {
        let is_origin = |origin: &str| {
            let Some(("http" | "https", authority)) = origin.split_once("://") else { return false };
            let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
            let is_host = host.to_lowercase().parse::<Hostname>().is_ok() || host.parse::<std::net::Ipv4Addr>().is_ok();
            (is_host || host == "*") && port.parse::<u16>().is_ok()
        };
        for (index, origin) in cors.allow_origins.iter().enumerate() {
            if origin.as_str() != "*" && !is_origin(origin) {
                let remedy = "give `*`, or a scheme and host with no path, such as `https://*.example.com`";
                let message = format!("{} is not an origin", quoted(origin));
                self.refuse(format!("{field}.allowOrigins[{index}]"), message, remedy);
            }
        }
        if cors.allow_credentials && cors.expose_headers.iter().any(|header| header.as_str() == "*") {
            let message = "browsers ignore `*` when credentials are allowed";
            self.refuse(format!("{field}.exposeHeaders"), message, "list the headers");
        }
        self.problems.extend(at_most(64, &format!("{field}.allowOrigins"), &cors.allow_origins));
        cors.clone()
    }
}
