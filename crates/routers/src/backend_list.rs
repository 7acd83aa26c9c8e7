//! A rule's list of weighted backends: dividing the Service's part between the versions, and putting it back.

use laneway_api::{json::Json, meta::Key, problem::Invalid, share::Share};
use serde_json::Value;

use crate::{
    edit::with,
    line::Flow,
    split::Split,
    weights::{self, Found, Memo, Replaced, Weighed},
};

/// Where one router keeps such a list, and how it reads a backend. The list is edited as raw JSON.
pub struct BackendList {
    /// The field of a route's spec that has the rules. Without one, the spec is the only rule.
    pub rules: Option<&'static str>,
    /// The field of a rule that has the backends.
    pub list: &'static str,
    /// Where a backend has its name, or a host that begins with it.
    pub name: &'static [&'static str],
    /// The namespace of a backend that is a Service, given that of the route.
    pub namespace: fn(&Value, &str) -> Option<String>,
    /// A backend's weight, given the length of its list.
    pub weight: fn(&Value, usize) -> u64,
    pub largest_weight: u64,
    pub most_backends: usize,
}

pub fn written_weight(backend: &Value) -> Option<u64> {
    backend["weight"].as_u64()
}

/// `host` with another Service's name at its start.
pub fn renamed(host: &str, service: &str) -> String {
    format!("{service}{}", &host[service_in(host).len()..])
}

pub fn service_in(host: &str) -> &str {
    host.split(['.', ':']).next().unwrap_or(host)
}

pub fn rule_name(rule: &Value) -> &str {
    rule["name"].text()
}

/// Only Istio's backends have one.
fn subset(backend: &Value) -> &str {
    backend["destination"]["subset"].text()
}

impl BackendList {
    pub fn rules<'a>(&self, route: &'a Value) -> &'a [Value] {
        let spec = &route["spec"];
        self.rules.map_or(std::slice::from_ref(spec), |field| spec[field].items())
    }

    /// Null if the route has no such rule.
    pub fn rule<'a>(&self, route: &'a Value, index: usize) -> &'a Value {
        self.rules(route).get(index).unwrap_or(&Value::Null)
    }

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

    /// The Services that get any request from a route.
    pub fn services(&self, route: &Value) -> Vec<Key> {
        let namespace = &route.key().namespace;
        let serving = self.rules(route).iter().flat_map(|rule| self.weighed(rule)).filter(|(_, weight)| *weight > 0);
        serving.filter_map(|(backend, _)| self.service(backend, namespace)).collect()
    }

    /// The backends that are the Service, and get any request.
    pub fn serving<'a>(&self, split: &Split, namespace: &str, rule: &'a Value) -> Vec<&'a Value> {
        self.weighed(rule).filter(|pair| self.is_split(split, namespace, *pair)).map(|(backend, _)| backend).collect()
    }

    /// The indexes of the rules that lead to the Service, and whose name is accepted.
    pub fn covered(&self, split: &Split, route: &Value, accepts: impl Fn(&str) -> bool) -> Vec<usize> {
        let namespace = route.key().namespace;
        let is_covered = |rule: &Value| accepts(rule_name(rule)) && !self.serving(split, &namespace, rule).is_empty();
        self.rules(route).iter().enumerate().filter(|(_, rule)| is_covered(rule)).map(|(index, _)| index).collect()
    }

    pub fn as_canary(&self, split: &Split, backend: &Value) -> Value {
        with(backend, self.name, renamed(self.name_of(backend), &split.canary))
    }

    /// A version without a share is left out, since some routers fail a rule that names a Service with no endpoint.
    pub fn divide(
        &self,
        split: &Split,
        namespace: &str,
        canary: Share,
        rule: &mut Value,
    ) -> Result<Vec<Replaced>, Invalid> {
        let weigh = |(backend, weight)| Weighed { weight, split: self.is_split(split, namespace, (backend, weight)) };
        let parts = weights::divide(&Vec::from_iter(self.weighed(rule).map(weigh)), canary, self.largest_weight)?;
        let mut divided = Vec::new();
        let mut replaced = Vec::new();
        for (backend, (kept, given)) in self.of(rule).iter().zip(parts) {
            let name = self.name_of(backend).to_owned();
            replaced.push(Replaced { backend: name, written: written_weight(backend), set: kept + given });
            if kept > 0 || given == 0 {
                divided.push(with(backend, &["weight"], kept));
            }
            if given > 0 {
                divided.push(with(&self.as_canary(split, backend), &["weight"], given));
            }
        }
        if divided.len() > self.most_backends {
            let message = format!("the rule would have more than {} backends", self.most_backends);
            return Err(Invalid::new(message, "give it fewer"));
        }
        rule.put(&[self.list], divided);
        Ok(replaced)
    }

    /// The reverse of [`Self::divide`].
    fn reunite(&self, split: &Split, memo: &Memo, index: usize, rule: &mut Value) {
        if !self.of(rule).iter().any(|backend| self.is_canary(split, backend)) {
            return;
        }
        // A stable half with no weight is the user's own backend, or has been edited by hand.
        let (mut backends, mut found) = self.join_halves(split, rule, false);
        if !memo.knows(&found) {
            (backends, found) = self.join_halves(split, rule, true);
        }
        for ((backend, written), found) in backends.iter_mut().zip(memo.recall(index, &found)).zip(&found) {
            backend.put(self.name, found.backend.as_str());
            match written {
                Some(weight) => backend.put(&["weight"], weight),
                None => _ = backend.remove(&["weight"]),
            }
        }
        rule.put(&[self.list], backends);
    }

    fn is_canary(&self, split: &Split, backend: &Value) -> bool {
        !split.canary.is_empty() && service_in(self.name_of(backend)) == split.canary
    }

    /// A rule's backends, with each canary merged into the stable half before it.
    fn join_halves(&self, split: &Split, rule: &Value, joins_zero: bool) -> (Vec<Value>, Vec<Found>) {
        let mut backends = Vec::new();
        let mut found = Vec::<Found>::new();
        for backend in self.of(rule) {
            let is_canary = self.is_canary(split, backend);
            let weight = written_weight(backend).unwrap_or(1);
            let name = self.name_of(backend);
            let name = if is_canary { renamed(name, &split.service) } else { name.to_owned() };
            let may_join = is_canary && backends.last().is_some_and(|last| subset(last) == subset(backend));
            match found.last_mut() {
                Some(last) if may_join && !last.split && last.backend == name && (joins_zero || last.weight > 0) => {
                    last.weight = last.weight.saturating_add(weight);
                    last.split = true;
                }
                _ => {
                    backends.push(backend.clone());
                    found.push(Found { backend: name, weight, split: is_canary });
                }
            }
        }
        (backends, found)
    }

    /// Takes the split's own rules out of a route, and its weights out of the user's rules.
    pub fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        let Some(spec) = route.get_mut("spec") else { return };
        let Some(field) = self.rules else { return self.reunite(split, memo, 0, spec) };
        let Some(Value::Array(rules)) = spec.get_mut(field) else { return };
        let mark = split.mark();
        rules.retain(|rule| !rule_name(rule).starts_with(&mark));
        for (index, rule) in rules.iter_mut().enumerate() {
            self.reunite(split, memo, index, rule);
        }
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
        let remedy = "give the Service a rule of its own, with one port";
        let first = match serving.first() {
            Some(first) if serving.len() == self.weighed(rule).filter(|(_, weight)| *weight > 0).count() => first,
            _ => return Err(Invalid::new("a mirror would copy another backend's requests too", remedy)),
        };
        if serving.iter().any(|backend| backend.pointer(port) != first.pointer(port)) {
            return Err(Invalid::new("the rule leads to several ports, and a mirror has one", remedy));
        }
        Ok(first)
    }

    /// `follow` looks into a backend that is no Service.
    pub fn flow(&self, rule: &Value, follow: impl Fn(&Value) -> Option<Flow>) -> Flow {
        let flow = |backend: &Value| follow(backend).unwrap_or_else(|| Flow::to(service_in(self.name_of(backend))));
        Flow::divided(self.weighed(rule).map(|(backend, weight)| (flow(backend), weight as f64)))
    }
}
