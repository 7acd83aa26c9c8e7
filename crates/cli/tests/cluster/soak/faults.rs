//! What goes wrong. Each lasts until the cluster has got over it.

use std::{thread::sleep, time::Duration};

use rand::{rngs::SmallRng, seq::IndexedRandom};

use super::requests::Customer;
use crate::support::*;

const OUTAGE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KilledLeader,
    KilledStandby,
    RestartedApiServer,
    LostWatches,
    LostWebhook,
    KilledEnvoy,
    KilledPod,
    Freeze,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::KilledLeader,
        Self::KilledStandby,
        Self::RestartedApiServer,
        Self::LostWatches,
        Self::LostWebhook,
        Self::KilledEnvoy,
        Self::KilledPod,
        Self::Freeze,
    ];

    pub fn kills_a_replica(self) -> bool {
        matches!(self, Self::KilledLeader | Self::KilledStandby)
    }

    /// `home` is the namespace of Laneway's gateway.
    pub fn strike(self, customers: &[Customer], home: &str, random: &mut SmallRng) {
        match self {
            Self::KilledLeader | Self::KilledStandby => {
                let leader = leader();
                let names = controller_pods().into_iter().filter(is_ready).map(|pod| pod.key().name);
                let victim = names.into_iter().find(|name| (*name == leader) == (self == Self::KilledLeader)).unwrap();
                if victim == leader {
                    kill_leader()
                } else {
                    _ = kill(SYSTEM, &victim)
                }
                // The kubelet would wait longer before each restart.
                kubectl(&format!("-n {SYSTEM} delete pod {victim} --wait=false")).ok();
            }
            Self::RestartedApiServer => {
                let pid = std::fs::read_to_string(lab_file("kube-apiserver.pid").unwrap()).unwrap();
                on_the_node(&format!("kill -9 {pid}")).unwrap().ok();
                eventually("the API server to be back", || kubectl("get --raw /readyz").code == 0);
            }
            Self::LostWatches => {
                let addresses = Vec::from_iter(
                    controller_pods().iter().filter_map(|pod| pod["status"]["podIP"].as_str().map(str::to_owned)),
                );
                reset("input", &format!("ip saddr {{ {} }} tcp dport 6443", addresses.join(", ")));
            }
            Self::LostWebhook => reset("output", "tcp dport 9443"),
            Self::Freeze => {
                run("laneway freeze --reason soak", "").ok();
                sleep(OUTAGE);
                run("laneway unfreeze", "").ok();
            }
            Self::KilledEnvoy => {
                let behind = Vec::from_iter(customers.iter().filter(|customer| customer.by_envoy));
                kill_one(home, "laneway.dev%2Fproxy", &behind, random);
            }
            Self::KilledPod => {
                let customer = customers.choose(random).unwrap();
                kill_one(&customer.namespace, "app%3Dshop", &[customer], random);
            }
        }
        eventually("two replicas", || controller_pods().into_iter().filter(is_ready).count() == 2);
        leader();
        await_renewals(4);
    }
}

/// For a while, each such packet is answered by a reset.
fn reset(hook: &str, packets: &str) {
    let chain = format!("type filter hook {hook} priority 10; {packets} reject with tcp reset;");
    run("nft -f -", &format!("table ip soak {{ chain faults {{ {chain} }}; }}")).ok();
    sleep(OUTAGE);
    run("nft delete table ip soak", "").ok();
}

/// The requests of `customers` may fail until the kubelet has seen it, and they are answered again.
fn kill_one(namespace: &str, selector: &str, customers: &[&Customer], random: &mut SmallRng) {
    let listed = get(namespace, &format!("pods?labelSelector={selector}"));
    let ready = Vec::from_iter(listed["items"].items().iter().filter(|pod| is_ready(pod)));
    let Some(victim) = ready.choose(random) else { return };
    let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    customers.iter().for_each(|customer| customer.count.lock().unwrap().is_excused = true);
    if kill(namespace, &victim.key().name) {
        let look = || get(namespace, &format!("pods/{}", victim.key().name));
        until("the kubelet to see it", look, |pod| !is_ready(pod) || container(pod) != container(victim));
        // A gateway's few pods are killed again and again, and the kubelet would wait longer before each restart.
        if victim.label("laneway.dev/proxy").is_some() {
            kubectl(&format!("-n {namespace} delete pod {} --wait=false", victim.name())).ok();
        }
    }
    customers.iter().for_each(|customer| customer.count.lock().unwrap().answered = 0);
    for customer in customers {
        eventually("answers", || customer.count.lock().unwrap().answered >= 20);
        customer.count.lock().unwrap().is_excused = false;
    }
}

/// The resident memory of the larger replica, in KiB.
pub fn largest_replica() -> u64 {
    let tasks = on_the_node("ctr -n k8s.io tasks list").unwrap().ok().out;
    let resident = |pod: &Value| {
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str()?.rsplit('/').next()?;
        let pid = tasks.lines().find(|line| line.starts_with(id))?.split_whitespace().nth(1)?;
        on_the_node(&format!("grep VmRSS /proc/{pid}/status"))?.out.split_whitespace().nth(1)?.parse().ok()
    };
    controller_pods().iter().filter_map(resident).max().unwrap()
}
