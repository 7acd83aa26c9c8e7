//! `explain` against real Envoy, on generated routes and requests.

use std::collections::BTreeMap;

use laneway_manifest as manifest;
use laneway_routing::{proxy::explain, request::Request};
use laneway_validate::Setup;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::support::{Ran, Site, laneway, until};

const REQUESTS: usize = 2500;
const SEGMENTS: &[&str] = &["a", "b", "ab", "A", "a.b", "a;x"];
const VALUES: &[&str] = &["1", "2", "12", "x y"];

struct Generator(SmallRng);

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.0).unwrap()
    }

    fn some<T>(&mut self, most: usize, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(0..=most)).map(|_| one(self)).collect()
    }

    fn path(&mut self) -> String {
        let segments = self.some(3, |generator| generator.pick(SEGMENTS)).join("/");
        format!("/{segments}{}", if !segments.is_empty() && self.0.random_bool(0.2) { "/" } else { "" })
    }

    fn named(&mut self, names: &[&str]) -> Value {
        match self.0.random_bool(0.3) {
            true => {
                json!({"name": self.pick(names), "type": "RegularExpression", "value": self.pick(&["1|2", "1.*", r"\d", ".*", "(?i)X.Y"])})
            }
            false => json!({"name": self.pick(names), "value": self.pick(VALUES)}),
        }
    }

    fn conditions(&mut self, managed: bool) -> Value {
        let path = match self.0.random_range(0..10) {
            0 if !managed => {
                json!({"type": "RegularExpression", "value": self.pick(&["/a.*b", "/[ab]/[^/]+", "/a|/b/?", ".*/A"])})
            }
            1..3 => json!({"type": "Exact", "value": self.path()}),
            3.. if managed => Value::Null,
            _ => json!({"value": self.path()}),
        };
        let method = self.0.random_bool(0.3).then(|| self.pick(&["GET", "POST"]));
        let headers = self.some(2, |generator| generator.named(&["x-a", "X-A", "x-b", "x-c"]));
        let query = self.some(1, |generator| generator.named(&["q", "Q", "r"]));
        let cookies = managed.then(|| self.some(1, |generator| generator.named(&["c", "cc"])));
        json!({"path": path, "method": method, "headers": headers, "queryParams": query, "cookies": cookies})
    }

    /// Each rule says in a response header which one it is.
    fn route(&mut self, index: usize) -> Value {
        let name = format!("{}-{index}", self.pick(&["m", "n", "o"]));
        let rule = |rule: usize, generator: &mut Self| {
            let header = json!({"set": [{"name": "x-rule", "value": format!("HTTPRoute {name} {rule}")}]});
            let mut matches = generator.some(1, |generator| generator.conditions(false));
            matches.push(generator.conditions(false));
            json!({"matches": matches, "backendRefs": [{"name": generator.pick(&["a", "b"]), "port": 80}],
                   "filters": [{"type": "ResponseHeaderModifier", "responseHeaderModifier": header}]})
        };
        let rules: Vec<Value> = (1..=4).map(|number| rule(number, self)).collect();
        let (section, hosts): (_, &[&str]) = match self.0.random_range(0..4) {
            0 => (Some("any"), &["shop.test", "*.test", "a.shop.test", "other.example"]),
            1 => (Some("shops"), &["*.test", "a.shop.test", "*.b.shop.test"]),
            2 => (Some("pay"), &["*.shop.test", "pay.shop.test"]),
            _ => (None, &["shop.test", "*.shop.test", "*.test", "pay.shop.test", "x.b.shop.test"]),
        };
        let created = self.0.random_bool(0.5).then(|| format!("2020-01-0{}T00:00:00Z", self.0.random_range(1..4)));
        json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": name, "creationTimestamp": created},
               "spec": {"parentRefs": [{"name": "edge", "sectionName": section}], "hostnames": self.some(2, |generator| generator.pick(hosts)), "rules": rules}})
    }

    fn manifests(&mut self, routes: usize) -> String {
        let mut objects: Vec<Value> = (0..routes).map(|index| self.route(index)).collect();
        let leads_to_a = |route: &&Value| {
            route["spec"]["rules"].as_array().unwrap().iter().any(|rule| rule["backendRefs"][0]["name"] == "a")
        };
        let references = Vec::from_iter(
            objects.iter().filter(leads_to_a).take(32).map(|route| json!({"name": route["metadata"]["name"]})),
        );
        let mut matches =
            || Vec::from_iter((0..6).map(|_| self.conditions(true)).filter(|one| one["headers"] != json!([])));
        let steps = json!([
            {"setHeaderRoute": {"name": "late", "match": matches()}},
            {"setMirrorRoute": {"name": "shadow", "match": matches()}},
            {"setHeaderRoute": {"name": "early", "match": matches()}},
            {"pause": {}},
        ]);
        let managed = ["early", "shadow", "late"].map(|name| json!({"name": name}));
        objects.push(json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": "checkout"},
            "spec": {"workloadRef": {"name": "a"}, "trafficRouting": {"routeRefs": references, "managedRoutes": managed}, "steps": steps}}));
        json!(objects).to_string()
    }

    fn request(&mut self) -> (&'static str, String, Vec<(String, String)>) {
        let mut target = self.path();
        if self.0.random_bool(0.15) {
            let odd =
                self.pick(&["//", "/./", "/b/../", "/%61/", "/%2e%2E/", "/a%2Fb/", "/..%2Fb/", "/a%20b/", "/../"]);
            target = format!("{}{odd}{}", self.path().trim_end_matches('/'), &target[1..]);
        }
        let query = self.some(2, |generator| {
            format!("{}{}", generator.pick(&["q", "Q", "r"]), generator.pick(&["=1", "=2", "=12", "=x%20y", "=", ""]))
        });
        let hosts = [
            "shop.test",
            "SHOP.test:8080",
            "a.shop.test",
            "pay.shop.test",
            "x.b.shop.test",
            "b.shop.test",
            "other.example",
            "test",
        ];
        let mut headers = self.some(4, |generator| {
            (generator.pick(&["x-a", "x-b", "X-C"]).to_owned(), generator.pick(VALUES).to_owned())
        });
        let cookies = self.some(3, |generator| {
            format!("{}={}", generator.pick(&["c", "cc"]), generator.pick(&["1", "2", "\"12\"", ""]))
        });
        headers.extend((!cookies.is_empty()).then(|| ("cookie".to_owned(), cookies.join("; "))));
        headers.push(("host".to_owned(), self.pick(&hosts).to_owned()));
        let query = if query.is_empty() { String::new() } else { format!("?{}", query.join("&")) };
        (self.pick(&["GET", "POST", "PUT"]), target + &query, headers)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_names_the_backend_that_envoy_picks() {
    let listeners = "{name: any, port: 8080, protocol: HTTP}, {name: shops, hostname: '*.shop.test', port: 8080, protocol: HTTP}, \
                     {name: pay, hostname: pay.shop.test, port: 8080, protocol: HTTP}";
    let mut outcomes: BTreeMap<String, u32> = BTreeMap::new();
    // Four rules a route. Among few routes, many requests match none.
    for (seed, routes) in [(0, 500), (1, 60), (2, 8)] {
        let mut generator = Generator(SmallRng::seed_from_u64(seed));
        let (site, _a, _b) = Site::serving(listeners, &generator.manifests(routes)).await;
        let _canary = site.backend("a-canary", 9003).await;
        site.reach("Healthy", None).await;
        let base = std::fs::read_to_string(site.manifest("base.yaml")).unwrap();
        site.write("base.yaml", &base.replacen("revision: v1", "revision: v2", 1).replace(":9001", ":9003"));
        until("the routes are set", async || site.status().await["phase"] == "Paused").await;
        let (setup, _) = Setup::read(&manifest::gather(&[site.path("manifests")]).unwrap());
        let proxies = setup.proxies(&setup.overlays_after(4), &mut Vec::new());

        for number in 0..REQUESTS {
            let (method, target, headers) = generator.request();
            let url = format!("http://gateway{target}");
            let explained = explain(&proxies, &Request::new(method, &url, &headers).unwrap()).unwrap();
            let reply = site
                .http
                .send(method, &target, &Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value))))
                .await;
            let backend =
                explained.backends.first().map(|to| format!("{}-{}", to.service, to.version).replace("-stable", ""));
            let rule = explained.object.as_ref().zip(explained.rule).map(|(object, rule)| format!("{object} {rule}"));
            // A path that is refused reaches no rule, but Envoy's answer has the headers of the one that it matches.
            let marked = if reply.status == 400 { "" } else { reply.header("x-rule") };
            assert_eq!(
                (reply.status, reply.backend(), marked),
                (explained.status.unwrap_or(200), backend.as_deref().unwrap_or(""), rule.as_deref().unwrap_or("")),
                "seed {seed}: {method} {target} {headers:?}\n{explained:#?}"
            );
            *outcomes.entry(backend.unwrap_or(reply.status.to_string())).or_default() += 1;
            if number % 1000 == 0 {
                let mut command = laneway();
                command
                    .args(["explain", "-o", "json", "--step", "4", "-f"])
                    .arg(site.path("manifests"))
                    .args([method, &url]);
                command.args(headers.iter().flat_map(|(name, value)| ["-H".to_owned(), format!("{name}: {value}")]));
                assert_eq!(Ran::of(command).await.json(), json!(explained));
            }
        }
    }
    println!("{outcomes:?}");
    assert!(
        ["a", "a-canary", "b", "400", "404"].iter().all(|outcome| outcomes.get(*outcome) >= Some(&20)),
        "{outcomes:?}"
    );
}
