//! A cluster's settings follow from its name alone, so none is ever modified and made to warm again.

use std::fmt;

use itertools::Itertools;
use laneway_api::meta::Key;
use laneway_routing::proxy::{Protocol, Purpose, Upstream};

/// Gives the name of the cluster behind an upstream.
pub type ClusterNames<'a> = &'a dyn Fn(&Upstream) -> String;

/// One revision of a Service's port, for one purpose and protocol.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterName {
    pub purpose: Purpose,
    /// `Declared` stands for HTTP/1.
    pub protocol: Protocol,
    /// Whether any endpoint is a sidecar.
    pub meshed: bool,
    /// Whether its connections pass through a [relay](crate::relay).
    pub relayed: bool,
    pub service: Key,
    pub port: u16,
    pub revision: String,
}

const PURPOSES: [(Purpose, &str); 3] =
    [(Purpose::Direct, "direct"), (Purpose::Judged, "judged"), (Purpose::Mirrored, "mirrored")];
const ENTERING: &str = "entering";
const PROTOCOLS: [(Protocol, &str); 3] =
    [(Protocol::Declared, "h1"), (Protocol::Http2, "h2"), (Protocol::AsCaller, "auto")];

/// `text` in a form that is safe in the name of a statistic.
pub fn escaped(text: impl AsRef<[u8]>) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    let escape = |&byte: &u8| if plain(byte) { char::from(byte).to_string() } else { format!("~{byte:02x}") };
    text.as_ref().iter().map(escape).collect()
}

pub fn unescaped(text: &str) -> Option<String> {
    let mut parts = text.split('~');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(part.get(..2)?, 16).ok()?);
        bytes.extend(part.bytes().skip(2));
    }
    String::from_utf8(bytes).ok()
}

impl ClusterName {
    /// Gives `None` for a cluster that leads to no Service.
    pub fn parse(name: &str) -> Option<Self> {
        let [kind, namespace, service, port, revision] = name.split('_').collect_array()?;
        let mut words = kind.split('-');
        let purpose = words.next()?;
        let protocol = words.next()?;
        let flags = Vec::from_iter(words);
        Some(Self {
            purpose: match purpose.strip_prefix(ENTERING) {
                Some(mark) => Purpose::Entering(mark.parse().ok()?),
                None => PURPOSES.into_iter().find(|(_, word)| *word == purpose)?.0,
            },
            protocol: PROTOCOLS.into_iter().find(|(_, word)| *word == protocol)?.0,
            meshed: flags.contains(&"mtls"),
            relayed: flags.contains(&"relayed"),
            service: Key::new(unescaped(namespace)?, unescaped(service)?),
            port: port.parse().ok()?,
            revision: unescaped(revision)?,
        })
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.purpose {
            Purpose::Entering(mark) => format!("{ENTERING}{mark}"),
            plain => PURPOSES.into_iter().find(|(known, _)| *known == plain).map_or("", |(_, word)| word).to_owned(),
        };
        let protocol = PROTOCOLS.into_iter().find(|(known, _)| *known == self.protocol).map_or("", |(_, word)| word);
        let [namespace, service, revision] = [&self.service.namespace, &self.service.name, &self.revision].map(escaped);
        let security = if self.meshed { "-mtls" } else { "" };
        let relay = if self.relayed { "-relayed" } else { "" };
        write!(f, "{purpose}-{protocol}{security}{relay}_{namespace}_{service}_{}_{revision}", self.port)
    }
}

#[test]
fn a_name_is_read_back_whole() {
    for (purpose, revision) in
        [(Purpose::Direct, ""), (Purpose::Entering(7), "v1"), (Purpose::Judged, "1.2_3+a:b@c/d~2e")]
    {
        let protocol = Protocol::AsCaller;
        let service = Key::new("a-b", "c.d");
        let relayed = purpose == Purpose::Judged;
        let name =
            ClusterName { purpose, protocol, meshed: true, relayed, service, port: 80, revision: revision.into() };
        assert!(!name.to_string().contains(['.', ':']));
        assert_eq!(ClusterName::parse(&name.to_string()), Some(name));
    }
}
