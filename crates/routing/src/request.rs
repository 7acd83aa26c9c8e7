//! A request, as a router sees it when it picks a route.

use itertools::Itertools;
use laneway_api::{
    problem::{Invalid, quoted},
    rollout::Tag,
    route::Scheme,
};

const ENCODED_SLASHES: [&str; 4] = ["%2F", "%2f", "%5C", "%5c"];

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub scheme: Scheme,
    /// In lower case, without the port.
    pub host: String,
    pub port: Option<u16>,
    /// As sent.
    pub path: String,
    pub query: String,
    /// Names in lower case, `host` among them.
    headers: Vec<(String, String)>,
}

impl Request {
    pub fn new(method: &str, url: &str, headers: &[(String, String)]) -> Result<Self, Invalid> {
        let remedy = "give one such as `http://shop.example.com/cart?id=1`";
        let invalid = || Invalid::new(format!("{} is not a URL", quoted(url)), remedy);
        let (scheme, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Scheme::Http, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Scheme::Https, rest),
            _ => return Err(invalid()),
        };
        let rest = rest.split('#').next().unwrap_or(rest);
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let port = split_port(authority).1.map(|port| port.parse().map_err(|_| invalid())).transpose()?;
        if authority.is_empty() {
            return Err(invalid());
        }
        let mut headers: Vec<(String, String)> =
            headers.iter().map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
        headers.retain(|(name, _)| name != "x-forwarded-proto");
        headers.push(("x-forwarded-proto".to_owned(), scheme.as_str().to_owned()));
        let given = headers.iter().find(|(name, _)| name == "host").map(|(_, host)| host.clone());
        if given.is_none() {
            headers.push(("host".to_owned(), authority.to_owned()));
        }
        Ok(Self {
            method: method.to_uppercase(),
            scheme,
            host: split_port(given.as_deref().unwrap_or(authority)).0.to_lowercase(),
            port,
            path: if path.is_empty() { "/" } else { path }.to_owned(),
            query: query.to_owned(),
            headers,
        })
    }

    /// The port of the URL, or else that of its scheme.
    pub fn port_or_default(&self) -> u16 {
        self.port.unwrap_or(self.scheme.port())
    }

    pub fn headers<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.headers.iter().filter(move |(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The first parameter of that name, not decoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let mut pairs = self.query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The first cookie of that name, without its quotes.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let mut pairs = self.headers("cookie").flat_map(|line| line.split(';')).filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(known, _)| known.trim_start_matches(' ') == name)?;
        Some(value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value))
    }

    pub fn is_grpc(&self) -> bool {
        self.headers("content-type").any(|value| value == "application/grpc" || value.starts_with("application/grpc+"))
    }

    /// Takes off what could pass for a lane's tag, as its entry does. Returns whether there was any.
    pub fn strip(&mut self, tag: &Tag) -> bool {
        let before = self.headers.clone();
        self.headers.retain_mut(|(name, value)| {
            if *name != tag.name.as_str() {
                return true;
            }
            let is_kept = |member: &&str| tag.is_baggage() && member.split('=').next().map(str::trim) != Some("lane");
            *value = value.split(',').filter(is_kept).join(",");
            !value.is_empty()
        });
        self.headers != before
    }

    /// With its path as the sidecar before a Service matches it.
    pub fn resolved(&self) -> Self {
        let decoded = decode_unreserved(&self.path).replace('\\', "/");
        let mut segments: Vec<&str> = Vec::new();
        for segment in decoded.split('/').skip(1) {
            match segment {
                "." => {}
                ".." => _ = segments.pop(),
                _ => segments.push(segment),
            }
        }
        if decoded.ends_with("/.") || decoded.ends_with("/..") {
            segments.push("");
        }
        Self { path: format!("/{}", segments.join("/")), ..self.clone() }
    }

    /// The path as a backend that decodes and merges slashes sees it.
    pub fn decoded_path(&self) -> String {
        let mut path = ENCODED_SLASHES.iter().fold(self.path.clone(), |path, slash| path.replace(slash, "/"));
        while path.contains("//") {
            path = path.replace("//", "/");
        }
        path
    }

    pub fn has_encoded_slash(&self) -> bool {
        ENCODED_SLASHES.iter().any(|slash| self.path.contains(slash))
    }

    /// Whether a backend could find `.` or `..` in its path. Some end a segment at `;`.
    pub fn has_dot_segment(&self) -> bool {
        let path = decode_unreserved(&self.decoded_path()).replace("%3B", ";").replace("%3b", ";");
        path.split('/').any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
    }

    /// With its path as a gateway matches it; none if that refuses the path.
    pub fn normalised(&self) -> Option<Self> {
        let resolved = self.resolved();
        if self.path.contains("%00") || resolved.has_dot_segment() {
            return None;
        }
        let mut segments = resolved.path.split('/').skip(1).collect_vec();
        // Envoy keeps a last slash even if it is all there is, so `//` stays `//`.
        let folder = segments.len() > 1 && segments.last() == Some(&"");
        segments.retain(|segment| !segment.is_empty());
        Some(Self { path: format!("/{}{}", segments.join("/"), if folder { "/" } else { "" }), ..self.clone() })
    }
}

fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

/// Percent-encoding means nothing for letters, digits and `-._~`.
pub(crate) fn decode_unreserved(path: &str) -> String {
    let mut parts = path.split('%');
    let mut decoded = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let byte = part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok());
        match byte.filter(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(byte)) {
            Some(byte) => decoded += &format!("{}{}", char::from(byte), &part[2..]),
            None => decoded += &format!("%{part}"),
        }
    }
    decoded
}
