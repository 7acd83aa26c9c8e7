//! The descriptors agree with the other places that must name a router.

use laneway_api::rollout::ROUTE_KINDS;

use super::*;

#[test]
fn the_back_ends_are_for_the_kinds_that_route_refs_can_name() {
    let kinds = Vec::from_iter(backends().map(Backend::kind));
    assert_eq!(kinds, ROUTE_KINDS, "`BACKENDS` and `ROUTE_KINDS` in crates/api/src/rollout/router.rs differ");
}

#[test]
fn every_router_has_a_dialect() {
    // Serde's message names every variant, each between backticks.
    let message = serde_json::from_value::<Router>(json!("")).unwrap_err().to_string();
    let (_, variants) = message.split_once("expected one of").unwrap();
    for router in variants.split('`').skip(1).step_by(2).map(yaml::<Router>) {
        let mut dialects = backends().flat_map(Backend::dialects);
        assert!(dialects.any(|dialect| dialect.router == router), "no back end has a dialect for {router}");
    }
}

#[test]
fn each_kind_is_described_once_and_each_route_as_generated() {
    for (kind, ..) in resources() {
        assert_eq!(resources().filter(|(other, ..)| *other == kind).count(), 1, "{kind} is described twice");
    }
    for backend::Descriptor { kind, resources, .. } in backends().map(Backend::descriptor) {
        let is_listed = resources.iter().any(|resource| resource.kind == *kind && resource.is_generated);
        assert!(is_listed, "{kind} is not among its descriptor's generated resources");
    }
}

#[test]
fn routes_are_deleted_before_what_they_refer_to() {
    let kinds = Vec::from_iter(generated_kinds());
    let (routes, others) = kinds.split_at(ROUTE_KINDS.len());
    assert_eq!(routes, ROUTE_KINDS);
    for kind in [Kind::SMI_ROUTE_GROUP, Kind::TRAEFIK_SERVICE, Kind::MIDDLEWARE, Kind::DESTINATION_RULE, Kind::GRANT] {
        assert!(others.contains(&kind), "a generated {kind} would never be deleted");
    }
    let position = |kind: Kind| others.iter().position(|other| *other == kind);
    assert!(position(Kind::TRAEFIK_SERVICE) < position(Kind::MIDDLEWARE));
}

#[test]
fn the_chart_lets_the_controller_watch_every_kind_and_write_the_generated_ones() {
    const CHART: &str = "charts/laneway/templates/controller-access.yaml";
    let template = std::fs::read_to_string(format!("{}/../../{CHART}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let roles = template.split("\n---\n").filter(|document| document.contains("\nkind: ClusterRole\n"));
    let roles = Vec::from_iter(roles.map(|role| yaml::<Value>(role.split("\n{{").next().unwrap())));
    for (kind, _, plural) in resources() {
        let mut verbs = vec!["list", "watch"];
        if generated_kinds().any(|generated| generated == kind) {
            verbs.extend(["get", "create", "patch", "delete"]);
        }
        for verb in verbs {
            let wanted = [("apiGroups", &*kind.group), ("resources", plural), ("verbs", verb)];
            let allows = |rule: &Value| wanted.iter().all(|(field, item)| rule[field].items().contains(&json!(item)));
            let mut rules = roles.iter().flat_map(|role| role["rules"].items());
            assert!(rules.any(allows), "{CHART} lacks `{verb}` on `{plural}` of `{}`", kind.group);
        }
    }
}
