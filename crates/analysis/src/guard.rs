//! Which addresses the URLs that tenants write may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// The metadata services that clouds have outside the link-local ranges.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

#[derive(Clone, Debug, Default)]
pub struct Guard {
    /// On a cluster, loopback is the controller's own pod.
    pub allows_loopback: bool,
    /// If there are any, nothing else may be reached.
    pub networks: Vec<IpNet>,
}

impl Guard {
    pub fn allows(&self, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            // NAT64 leads to the IPv4 address at its end.
            IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from(v6.to_bits() as u32).into()
            }
            address => address,
        };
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
}
