//! A view is read from anything.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
struct Sample<'a> {
    name: &'a str,
    kind: Option<&'a str>,
    weight: Option<u64>,
    shadow: bool,
    #[serde(rename = "destination.host")]
    host: &'a str,
    rules: Vec<Sample<'a>>,
    named: BTreeMap<String, Sample<'a>>,
}

#[test]
fn a_field_that_is_absent_null_or_of_the_wrong_type_is_empty() {
    for odd in [json!(null), json!(-1), json!(0.5), json!({}), json!([])] {
        let fields = ["name", "kind", "weight", "shadow", "destination", "rules", "named", "novel"];
        let written = Value::from_iter(fields.map(|field| (field, odd.clone())));
        assert_eq!(view::read::<Sample<'_>>(&written), Sample::default());
        assert_eq!(view::read::<Sample<'_>>(&odd), Sample::default());
    }
}

#[test]
fn an_odd_item_keeps_its_place_and_spares_its_neighbours() {
    let written = yaml("{rules: [7, {name: a, weight: heavy}, {destination: {host: b}}], named: {x: 7, z: {name: c}}}");
    let read: Sample<'_> = view::read(&written);
    assert_eq!(Vec::from_iter(read.rules.iter().map(|rule| (rule.name, rule.host))), [("", ""), ("a", ""), ("", "b")]);
    assert_eq!(Vec::from_iter(read.named.values().map(|item| item.name)), ["", "c"]);
}

#[test]
fn a_route_with_an_odd_rule_still_leads_to_its_services() {
    let route = route("shop", yaml("[odd, {backendRefs: [{name: shop, weight: heavy, port: http}], matches: 3}]"));
    let backend = backend_of(&Kind::HTTP_ROUTE).unwrap();
    assert_eq!(backend.services(&route), [Key::new("default", "shop")]);
    assert_eq!(backend.covered(&split(Router::GatewayApi, Vec::new()), &route), [1]);
}
