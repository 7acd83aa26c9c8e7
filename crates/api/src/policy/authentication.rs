//! `AuthenticationPolicy`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    KeySet, MOST_NAMED, Place, Supplier,
    document::{Document, EntryRef, Usual},
    target_of, validate_targets,
};
use crate::{
    decode::repeats,
    endpoint::{NO_PLAIN_URL, is_plain_url},
    gateway, is_default,
    matching::{SERVICE, is_the_proxys},
    meta::{Key, Ref},
    problem::{Invalid, Problem, Reason, refuse, under},
    span::Span,
    standing::Carrier,
    text::{Claim, HeaderValue, OperationName, Token},
    validation::Field,
};

/// Who the caller is. Each of `peers`, `clientCertificates` and `jwt` comes from the most specific policy that has it.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuthenticationSpec {
    /// Services by default, or HTTPRoutes, GRPCRoutes or Gateways. `sectionName` narrows one to a port, rule or listener.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<Ref>,
    /// How other workloads reach a Service.
    pub peers: Option<Peers>,
    /// The certificates that a Gateway's clients must have.
    pub client_certificates: Option<ClientCertificates>,
    /// The issuers, from one of which a request needs a token. An empty list lifts a less specific policy's.
    #[schemars(length(max = 16))]
    pub jwt: Option<Vec<Issuer>>,
    /// The operations of an ApiSpec that need no token.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub except_operations: Vec<OperationName>,
    /// The router that is to carry it; by default each one that the target has.
    pub router: Option<Carrier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Peers {
    /// `Strict` allows mutual TLS only; `Permissive` allows plain text too.
    pub mtls: Mtls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Mtls {
    Strict,
    Permissive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientCertificates {
    /// The authorities that sign them, in PEM; the entry `ca.crt` by default.
    pub ca: Document,
    /// A certificate must have one of these as a URI or DNS name, or as its subject; any by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub names: Vec<HeaderValue>,
    /// A header in which the backend gets the certificate's subject.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject_to_header: Option<Token>,
}

#[serde_with::apply(Vec => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Issuer {
    /// The token's `iss`.
    pub issuer: HeaderValue,
    /// The token's `aud` must have one of these; any by default.
    #[schemars(length(max = 64))]
    pub audiences: Vec<HeaderValue>,
    /// Its keys; by default where its OpenID configuration says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jwks: Jwks,
    /// Where a token may be; `Authorization: Bearer` by default.
    #[schemars(length(max = 16))]
    pub token_locations: Vec<Location>,
    /// What the token must also say.
    #[schemars(length(max = 16))]
    pub required_claims: Vec<RequiredClaim>,
    /// What the backend is told. A client's own copies of these headers are removed.
    #[schemars(length(max = 16))]
    pub claims_to_headers: Vec<ClaimToHeader>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Jwks {
    /// Where Laneway fetches the key set.
    pub uri: Option<String>,
    /// How often it is fetched; every minute by default.
    pub refresh_interval: Option<Span>,
    /// The authorities that sign that server's certificate, in PEM; the system's by default.
    pub server_ca: Option<String>,
    /// The key set itself, as JSON text.
    pub inline: Option<String>,
    /// A ConfigMap that has it.
    config_map_ref: Option<EntryRef>,
    /// A Secret that has it.
    pub secret_ref: Option<EntryRef>,
    /// In local mode, its file, relative to the manifest.
    file: Option<String>,
}

/// Give one of `header`, `queryParam` and `cookie`.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Location {
    /// A header.
    pub header: Option<Token>,
    /// What stands before the token in that header, such as `Bearer` and a space.
    pub prefix: Option<HeaderValue>,
    /// A query parameter.
    pub query_param: Option<Token>,
    /// A cookie.
    pub cookie: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequiredClaim {
    /// The claim. Dots lead into an object, unless the name has a `:` or `/`.
    pub claim: Claim,
    /// It must be, or as a list or a `scope` have, one of these. With none, it need only be there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub values: Vec<HeaderValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimToHeader {
    /// The claim. The items of a list are joined with commas.
    pub claim: Claim,
    /// The header.
    pub header: Token,
}

impl Jwks {
    /// Nothing, if the keys are fetched.
    fn document(&self) -> Option<Document> {
        let Self { inline, config_map_ref, secret_ref, file, .. } = self.clone();
        Some(Document { inline, config_map_ref, secret_ref, file }).filter(|given| !is_default(given))
    }

    pub fn is_fetched(&self) -> bool {
        self.document().is_none()
    }

    fn validate(&self, field: &Field, issuer: &str) {
        if let Some(document) = self.document() {
            field.one_of("", &[&[("uri", self.uri.is_some())], &document.choices()[..]].concat());
            let settings =
                [("refreshInterval", self.refresh_interval.is_some()), ("serverCa", self.server_ca.is_some())];
            field.none_of(settings, "this applies to keys that are fetched", "remove it");
        } else if self.uri.as_deref().is_some_and(|uri| !is_plain_url(uri)) {
            let remedy = "start with `https://` or `http://`, and leave out spaces and credentials";
            field.refuse("uri", NO_PLAIN_URL, remedy);
        } else if self.uri.is_none() && !is_plain_url(issuer) {
            field.refuse("", "the issuer is no URL at which its keys could be found", "give `uri` or `inline`");
        }
        field.at_least(Span::seconds(1), "refreshInterval", self.refresh_interval);
        if let Some(pem) = &self.server_ca {
            field.check("serverCa", certificates(pem));
        }
    }
}

fn validate_header(field: &Field, name: &str, header: &Token) {
    let header = header.to_lowercase();
    if is_the_proxys(&header) || header.starts_with("x-laneway-") {
        field.refuse(name, format!("the proxy needs `{header}` for itself"), "choose another header");
    }
}

fn certificates(pem: &str) -> Result<String, Invalid> {
    const END: &str = "-----END CERTIFICATE-----";
    // A key beside them is nothing that a proxy should be sent.
    let blocks = pem.split_inclusive(END).filter(|block| block.ends_with(END));
    let blocks = Vec::from_iter(blocks.filter_map(|block| Some(&block[block.rfind("-----BEGIN CERTIFICATE-----")?..])));
    if blocks.is_empty() {
        return refuse("it holds no PEM certificate", "give the authority's, from `-----BEGIN CERTIFICATE`");
    }
    Ok(blocks.join("\n") + "\n")
}

impl Issuer {
    fn validate(&self, field: &Field) {
        field.at_most(64, "audiences", &self.audiences);
        field.at_most(16, "tokenLocations", &self.token_locations);
        field.at_most(16, "requiredClaims", &self.required_claims);
        field.at_most(16, "claimsToHeaders", &self.claims_to_headers);
        self.jwks.validate(&field.child("jwks"), &self.issuer);
        for (Location { header, prefix, query_param, cookie }, field) in
            field.items("tokenLocations", &self.token_locations)
        {
            let given = [("header", header), ("queryParam", query_param), ("cookie", cookie)];
            field.one_of("", &given.map(|(name, token)| (name, token.is_some())));
            if prefix.is_some() && header.is_none() {
                field.refuse("prefix", "only a header has one", "remove it");
            }
        }
        for (required, field) in field.items("requiredClaims", &self.required_claims) {
            field.at_most(64, "values", &required.values);
        }
        for (copy, field) in field.items("claimsToHeaders", &self.claims_to_headers) {
            validate_header(&field, "header", &copy.header);
        }
        for index in repeats(self.claims_to_headers.iter().map(|copy| copy.header.to_lowercase())) {
            let message = "an earlier claim goes into this header";
            field.item("claimsToHeaders", index).refuse("header", message, "choose another");
        }
    }
}

impl AuthenticationSpec {
    pub fn issuers(&self) -> &[Issuer] {
        self.jwt.as_deref().unwrap_or_default()
    }

    pub fn problems(&self, namespace: &str) -> Vec<Problem> {
        let spec = Field::spec(namespace);
        validate_targets(&spec, &self.target_refs);
        if self.peers.is_none() && self.client_certificates.is_none() && self.jwt.is_none() {
            let remedy = "give `jwt`, `peers` or `clientCertificates`; `jwt: []` lifts another policy's tokens";
            spec.refuse("", "the policy asks for nothing", remedy);
        }
        let require_targets = |name: &str, kind: &str| {
            if self.target_refs.iter().any(|target| target_of(&Key::new(namespace, ""), target).kind != kind) {
                let remedy = format!("move it to a policy whose `targetRefs` are all of the kind {kind}");
                spec.refuse(name, format!("this can be bound to a {kind} only"), remedy);
            }
        };
        if self.peers.is_some() {
            require_targets("peers", SERVICE);
        }
        if let Some(wanted) = &self.client_certificates {
            require_targets("clientCertificates", gateway::KIND);
            spec.one_of("clientCertificates.ca", &wanted.ca.choices());
            spec.at_most(256, "clientCertificates.names", &wanted.names);
            if let Some(header) = &wanted.subject_to_header {
                validate_header(&spec, "clientCertificates.subjectToHeader", header);
            }
        }
        spec.at_most(16, "jwt", self.issuers());
        for (issuer, field) in spec.items("jwt", self.issuers()) {
            issuer.validate(&field);
        }
        for index in repeats(self.issuers().iter().map(|issuer| &issuer.issuer)) {
            spec.item("jwt", index).refuse("issuer", "it is listed twice", "join the two entries");
        }
        spec.at_most(MOST_NAMED, "exceptOperations", &self.except_operations);
        if !self.except_operations.is_empty() && self.issuers().is_empty() {
            spec.refuse("exceptOperations", "only `jwt` has exceptions", "remove them, or add an issuer");
        }
        spec.into_problems()
    }

    /// What it reads from elsewhere.
    pub fn places(&self) -> Vec<Place> {
        let keys = self.issuers().iter().filter_map(|issuer| issuer.jwks.document()?.place());
        keys.chain(self.client_certificates.as_ref().and_then(|wanted| wanted.ca.place())).collect()
    }

    /// Puts inline what can be read of its keys and authorities.
    pub fn resolve(&mut self, supplier: &dyn Supplier) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, issuer) in self.jwt.iter_mut().flatten().enumerate() {
            let Some(document) = issuer.jwks.document() else { continue };
            let (keys, problem) = document.read(supplier, Usual::Text("jwks.json"), str::parse::<KeySet>);
            if let Some(keys) = keys {
                issuer.jwks = Jwks { inline: Some(keys.into()), ..Jwks::default() };
            }
            problems.extend(under(&format!("spec.jwt[{index}].jwks"), problem));
        }
        if let Some(wanted) = &mut self.client_certificates {
            let (pem, problem) = wanted.ca.read(supplier, Usual::Text("ca.crt"), certificates);
            wanted.ca = pem.map_or(Document { inline: None, ..wanted.ca.clone() }, Document::inline);
            problems.extend(under("spec.clientCertificates.ca", problem));
        }
        for problem in &mut problems {
            let is_absent = problem.reason == Reason::SourceNotFound;
            problem.reason = if is_absent { Reason::KeysNotFound } else { Reason::KeysUnavailable };
        }
        problems
    }
}
