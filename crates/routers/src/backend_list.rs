//! A rule's list of weighted backends: dividing the Service's part between the versions, and putting it back.

use laneway_api::{json::Json, meta::Key, problem::Invalid, share::Share};
use serde_json::Value;

use crate::{
    line::Flow,
    split::Split,
    weights::{self, Found, Memo, Replaced, Weighed},
};

/// How one router writes such a list.
pub struct BackendList {
    pub list: &'static str,
    /// Where a backend has its name, or a host that begins with it.
    pub name: &'static [&'static str],
    /// The namespace of a backend that is a Service, given that of the route.
    pub namespace: fn(&Value, &str) -> Option<String>,
    /// A backend's weight, among so many.
    pub weight: fn(&Value, usize) -> u64,
    pub largest_weight: u64,
    pub most: usize,
}

pub fn one_by_default(backend: &Value, _among: usize) -> u64 {
    backend["weight"].as_u64().unwrap_or(1)
}

/// `host` with another Service's name at its start.
pub fn renamed(host: &str, service: &str) -> String {
    format!("{service}{}", &host[service_in(host).len()..])
}

pub fn service_in(host: &str) -> &str {
    host.split(['.', ':']).next().unwrap_or(host)
}

/// Only Istio's backends have one.
fn subset(backend: &Value) -> &str {
    backend["destination"]["subset"].text()
}

impl BackendList {
    pub fn of<'a>(&self, rule: &'a Value) -> &'a [Value] {
        rule[self.list].items()
    }

    pub fn name_of<'a>(&self, backend: &'a Value) -> &'a str {
        self.name.iter().fold(backend, |node, field| &node[field]).text()
    }

    fn weighed<'a>(&self, rule: &'a Value) -> impl Iterator<Item = (&'a Value, u64)> {
        let backends = self.of(rule);
        let weight = self.weight;
        backends.iter().map(move |backend| (backend, weight(backend, backends.len())))
    }

    fn is_split(&self, split: &Split, namespace: &str, (backend, weight): (&Value, u64)) -> bool {
        let is_own_subset = split.subsets.as_ref().is_none_or(|own| own.iter().any(|name| subset(backend) == name));
        weight > 0 && is_own_subset && self.service(backend, namespace) == Some(split.service_key(namespace))
    }

    pub fn service(&self, backend: &Value, namespace: &str) -> Option<Key> {
        Some(Key::new((self.namespace)(backend, namespace)?, service_in(self.name_of(backend))))
    }

    /// Those that get any request from these rules of a route in `namespace`.
    pub fn services(&self, namespace: &str, rules: &[Value]) -> Vec<Key> {
        let serving = rules.iter().flat_map(|rule| self.weighed(rule)).filter(|(_, weight)| *weight > 0);
        serving.filter_map(|(backend, _)| self.service(backend, namespace)).collect()
    }

    /// The backends that are the Service, and get any request.
    pub fn serving<'a>(&self, split: &Split, namespace: &str, rule: &'a Value) -> Vec<&'a Value> {
        self.weighed(rule).filter(|one| self.is_split(split, namespace, *one)).map(|(backend, _)| backend).collect()
    }

    pub fn as_canary(&self, split: &Split, backend: &Value) -> Value {
        let mut canary = backend.clone();
        canary.put(self.name, renamed(self.name_of(backend), &split.canary));
        canary
    }

    /// A version without a share is left out, since some routers fail a rule that names a Service with no endpoint.
    pub fn divide(
        &self,
        split: &Split,
        namespace: &str,
        canary: Share,
        rule: &mut Value,
    ) -> Result<Vec<Replaced>, Invalid> {
        let weigh = |one: (&Value, u64)| Weighed { weight: one.1, split: self.is_split(split, namespace, one) };
        let parts = weights::divide(&Vec::from_iter(self.weighed(rule).map(weigh)), canary, self.largest_weight)?;
        let mut divided = Vec::new();
        let mut replaced = Vec::new();
        for (backend, (kept, given)) in self.of(rule).iter().zip(parts) {
            let name = self.name_of(backend).to_owned();
            replaced.push(Replaced { backend: name, written: backend["weight"].as_u64(), set: kept + given });
            let versions =
                [(backend.clone(), kept, kept > 0 || given == 0), (self.as_canary(split, backend), given, given > 0)];
            for (mut part, weight, wanted) in versions {
                part.put(&["weight"], weight);
                if wanted {
                    divided.push(part);
                }
            }
        }
        if divided.len() > self.most {
            return Err(Invalid::new(format!("the rule would have more than {} backends", self.most), "give it fewer"));
        }
        rule.put(&[self.list], divided);
        Ok(replaced)
    }

    /// The reverse of [`Self::divide`].
    pub fn reunite(&self, split: &Split, memo: &Memo, index: usize, rule: &mut Value) {
        let is_canary = |backend: &Value| !split.canary.is_empty() && service_in(self.name_of(backend)) == split.canary;
        if !self.of(rule).iter().any(is_canary) {
            return;
        }
        let unite = |joins_zero: bool| {
            let mut backends = Vec::new();
            let mut found = Vec::<Found>::new();
            for backend in self.of(rule) {
                let split_off = is_canary(backend);
                let weight = one_by_default(backend, 0);
                let name = self.name_of(backend);
                let name = if split_off { renamed(name, &split.service) } else { name.to_owned() };
                let has_same_subset = backends.last().is_some_and(|last| subset(last) == subset(backend));
                let is_its_other_half = |last: &&mut Found| {
                    split_off
                        && has_same_subset
                        && !last.split
                        && last.backend == name
                        && (joins_zero || last.weight > 0)
                };
                if let Some(last) = found.last_mut().filter(is_its_other_half) {
                    (last.weight, last.split) = (last.weight.saturating_add(weight), true);
                    continue;
                }
                backends.push(backend.clone());
                found.push(Found { backend: name, weight, split: split_off });
            }
            (backends, found)
        };
        // A stable half with no weight is the user's own backend, or has been edited by hand.
        let (mut backends, found) =
            Some(unite(false)).filter(|(_, found)| memo.knows(found)).unwrap_or_else(|| unite(true));
        for ((backend, written), found) in backends.iter_mut().zip(memo.recall(index, &found)).zip(&found) {
            backend.put(self.name, found.backend.as_str());
            backend.remove(&["weight"]);
            written.into_iter().for_each(|written| backend.put(&["weight"], written));
        }
        rule.put(&[self.list], backends);
    }

    /// Takes the split's own rules out of a list, and its weights out of the user's.
    pub fn strip(&self, split: &Split, memo: &Memo, rules: Option<&mut Value>) {
        let (Some(rules), mark) = (rules.and_then(Value::as_array_mut), split.mark()) else { return };
        rules.retain(|rule| !rule["name"].text().starts_with(&mark));
        rules.iter_mut().enumerate().for_each(|(index, rule)| self.reunite(split, memo, index, rule));
    }

    /// The one backend whose requests a mirror would copy. `port` is where a backend has its port.
    pub fn mirrored<'a>(
        &self,
        split: &Split,
        namespace: &str,
        rule: &'a Value,
        port: &str,
    ) -> Result<&'a Value, Invalid> {
        let serving = self.serving(split, namespace, rule);
        let own = "give the Service a rule of its own, with one port";
        let first =
            serving.first().filter(|_| serving.len() == self.weighed(rule).filter(|(_, weight)| *weight > 0).count());
        let first = first.ok_or_else(|| Invalid::new("a mirror would copy another backend's requests too", own))?;
        if serving.iter().any(|backend| backend.pointer(port) != first.pointer(port)) {
            return Err(Invalid::new("the rule leads to several ports, and a mirror has one", own));
        }
        Ok(first)
    }

    /// `follow` looks into a backend that is no Service.
    pub fn flow(&self, rule: &Value, follow: impl Fn(&Value) -> Option<Flow>) -> Flow {
        let flow = |backend: &Value| follow(backend).unwrap_or_else(|| Flow::to(service_in(self.name_of(backend))));
        Flow::divided(self.weighed(rule).map(|(backend, weight)| (flow(backend), weight as f64)))
    }
}
