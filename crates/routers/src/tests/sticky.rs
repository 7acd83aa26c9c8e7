//! Sticky users on the routers where Laneway writes the rules for that.

use super::*;

fn sticky(router: Router, entries: &[&str], route: &Value) -> Split {
    let affinity = Some(yaml("{by: {cookie: release}, salt: abc}"));
    let split = Split { affinity, ..split(router, entries.iter().map(|entry| yaml(entry)).collect()) };
    split.with_sticky_entries(backend_of(&Kind::of(route)).unwrap())
}

fn shop_and_web() -> Value {
    let own = json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"remove": ["server"]}});
    let backends = json!([{"name": "shop", "port": 80, "filters": [own]}, {"name": "web", "port": 80}]);
    route("shop", json!([{"backendRefs": backends}]))
}

#[test]
fn only_the_services_own_backends_set_the_cookie_and_the_users_rule_is_restored() {
    let route = shop_and_web();
    for in_place in [false, true] {
        let plain = Split { in_place, ..split(Router::GatewayApi, vec![yaml(TESTERS), yaml("{canary: 30}")]) };
        let backend = backend_of(&Kind::HTTP_ROUTE).unwrap();
        let affinity = Some(yaml("{by: {cookie: release}, salt: abc}"));
        let split = Split { affinity, ..plain }.with_sticky_entries(backend);
        let (mut edited, memo) = try_render(&split, &route, &[]).unwrap().edited.unwrap();
        let rules = edited["spec"]["rules"].items();
        let set_by = |backend: &Value| {
            let added = backend["filters"][0]["responseHeaderModifier"]["add"][0]["value"].text();
            format!("{} {}", backend["name"].text(), added.split(';').next().unwrap())
        };
        let backends = |rule: &Value| Vec::from_iter(rule["backendRefs"].items().iter().map(set_by));
        assert_eq!(backends(&rules[1]), ["shop-2 ", "web "]);
        assert_eq!(backends(&rules[2]), ["shop ", "web "]);
        assert_eq!(backends(&rules[3]), ["shop release=stable-abc", "shop-2 release=canary-abc", "web "]);
        assert_eq!(backends(&rules[4]).len(), if in_place { 3 } else { 2 });
        backend.strip(&split, &memo, &mut edited);
        assert_eq!(edited, route);
    }
}

#[test]
fn no_cookie_keeps_a_user_on_a_canary_that_has_no_weight() {
    let route = shop_and_web();
    for weights in ["{canary: 0}", "{canary: 100}"] {
        let rendered = try_render(&sticky(Router::GatewayApi, &[TESTERS, weights], &route), &route, &[]).unwrap();
        assert!(!rendered.edited.unwrap().0.to_string().contains("release="));
    }
}

#[test]
fn a_router_that_would_leak_the_cookie_to_other_routes_refuses() {
    let route = shop_and_web();
    assert_refused(&sticky(Router::Traefik, &["{canary: 30}"], &route), &route, &[], "keep a user on one version");
}
