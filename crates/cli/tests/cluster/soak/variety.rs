//! The ways in which the soak's services differ.

use crate::{
    config::{config_map, configure},
    in_place::stateful_set,
    support::*,
};

/// On two full cores, Traefik can take nine seconds to see a change, such as a pod that `kubectl scale` has deleted.
const PRE_STOP_SECONDS: u32 = 15;

#[derive(Clone, Copy, PartialEq)]
pub enum Variety {
    Plain,
    /// Its steps come from a RolloutStrategy.
    Strategy,
    /// Its ConfigMap changes, and its template never does.
    Configured,
    Baseline,
    /// Stable shrinks as the canary grows.
    Shrinking,
    Stateful,
}

impl Variety {
    /// There is an odd number, so that each comes to stand behind both routers.
    pub fn of(shop: usize) -> Self {
        use Variety::*;
        [Plain, Strategy, Configured, Baseline, Shrinking, Stateful, Plain][shop % 7]
    }

    pub fn open(self, name: &str) -> Shop {
        let mut shop = if self == Self::Stateful {
            stateful_set(Turn::Nested, name)
        } else {
            Shop::in_turn(Turn::Nested, name, 50)
        };
        let steps = json!([testers(), {"setWeight": 20}, {"setWeight": 50}, {"pause": {}}]);
        shop.rollout.put(&["spec", "steps"], steps.clone());
        let container = &mut shop.deployment["spec"]["template"]["spec"]["containers"][0];
        container.put(&["lifecycle", "preStop", "sleep", "seconds"], PRE_STOP_SECONDS);
        if self.is_scaled() {
            shop.deployment.remove(&["spec", "replicas"]);
        }
        match self {
            Self::Plain | Self::Stateful => {}
            Self::Strategy => {
                let routes = shop.rollout.remove(&["spec", "trafficRouting", "managedRoutes"]);
                let spec = json!({"steps": steps, "trafficRouting": {"managedRoutes": routes}});
                let metadata = json!({"name": "usual"});
                let strategy = json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "RolloutStrategy", "metadata": metadata, "spec": spec});
                shop.others.push(strategy);
                shop.rollout.remove(&["spec", "steps"]);
                shop.rollout.put(&["spec", "strategyRef"], json!({"kind": "RolloutStrategy", "name": "usual"}));
            }
            Self::Configured => configure(&mut shop, config_map("settings", "v1")),
            Self::Baseline => {
                shop.rollout.put(&["spec", "steps"], json!([{"setBaseline": true}, {"setWeight": 40}, {"pause": {}}]));
            }
            Self::Shrinking => shop.rollout.put(&["spec", "stableScale"], "Shrink"),
        }
        shop
    }

    /// Where the canary's pods replace stable's, the workload keeps its size.
    pub fn is_scaled(self) -> bool {
        !matches!(self, Self::Shrinking | Self::Stateful)
    }

    pub fn set_version(self, shop: &mut Shop, version: &str) {
        match self {
            Self::Configured => shop.others[0] = config_map("settings", version),
            _ => shop.set_version(version),
        }
    }

    pub fn await_rest(self, shop: &Shop, version: &str) {
        // Those pods' specs do not say which version they are.
        shop.await_rest(if self == Self::Configured { "" } else { version });
        await_versions(&shop.direct("shop", 80), &[version]);
    }
}
