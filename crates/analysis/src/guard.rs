//! Which addresses the URLs that tenants write may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

pub const BARRED: &str = "its address is one that Laneway may not reach";

/// The metadata and credential services that clouds have outside the link-local ranges.
const METADATA: [IpAddr; 10] = [
    // Alibaba Cloud.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200)),
    // AWS: the instance's metadata, and EKS Pod Identity.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    // Azure's WireServer.
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    // Google Cloud.
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    // Linode.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1)),
    // Oracle Cloud.
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    // Scaleway.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42)),
];

#[derive(Clone, Debug, Default)]
pub struct Guard {
    /// On a cluster, loopback is the controller's own pod.
    pub allows_loopback: bool,
    /// If there are any, nothing else may be reached.
    pub networks: Vec<IpNet>,
}

impl Guard {
    pub fn allows(&self, address: IpAddr) -> bool {
        let address = destination(address);
        let is_special = match address {
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.octets()[0] == 0,
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
        };
        let is_barred = is_special
            || address.is_multicast()
            || METADATA.contains(&address)
            || address.is_loopback() && !self.allows_loopback;
        !is_barred && (self.networks.is_empty() || self.networks.iter().any(|network| network.contains(&address)))
    }

    /// Those of a host's addresses that may be reached. There is at least one.
    pub(crate) fn allowed(&self, resolved: &[SocketAddr]) -> Result<Vec<SocketAddr>, &'static str> {
        if resolved.is_empty() {
            return Err("its host is not known");
        }
        let allowed: Vec<_> = resolved.iter().copied().filter(|address| self.allows(address.ip())).collect();
        if allowed.is_empty() { Err(BARRED) } else { Ok(allowed) }
    }
}

/// The IPv4 address that an IPv6 address is translated or tunnelled to, or else the address itself.
fn destination(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let ipv4 = |high: u16, low: u16| IpAddr::V4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match v6.segments() {
        // NAT64, with the well-known prefix or one for local use.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x64, 0xff9b, 1, _, _, _, high, low] => ipv4(high, low),
        // 6to4.
        [0x2002, high, low, ..] => ipv4(high, low),
        // IPv4-mapped and IPv4-translated.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => ipv4(high, low),
        // IPv4-compatible, which `::` and `::1` are not.
        [0, 0, 0, 0, 0, 0, high, low] if high != 0 => ipv4(high, low),
        _ => address,
    }
}
