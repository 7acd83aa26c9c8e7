//! The kinds that back ends read and write.

use laneway_api::kind::Kind;

/// With the version and plural by which each is addressed.
pub const RESOURCES: [(Kind, &str, &str); 17] = [
    (Kind::GRANT, "v1beta1", "referencegrants"),
    (Kind::HIGRESS_PLUGIN, "v1alpha1", "wasmplugins"),
    (Kind::GATEWAY_CLASS, "v1", "gatewayclasses"),
    (Kind::GATEWAY, "v1", "gateways"),
    (Kind::HTTP_ROUTE, "v1", "httproutes"),
    (Kind::GRPC_ROUTE, "v1", "grpcroutes"),
    (Kind::SERVICE_PROFILE, "v1alpha2", "serviceprofiles"),
    (Kind::VIRTUAL_SERVICE, "v1", "virtualservices"),
    (Kind::DESTINATION_RULE, "v1", "destinationrules"),
    (Kind::INGRESS_ROUTE, "v1alpha1", "ingressroutes"),
    (Kind::TRAEFIK_SERVICE, "v1alpha1", "traefikservices"),
    (Kind::MIDDLEWARE, "v1alpha1", "middlewares"),
    (Kind::MAPPING, "v3alpha1", "mappings"),
    (Kind::INGRESS_CLASS, "v1", "ingressclasses"),
    (Kind::INGRESS, "v1", "ingresses"),
    (Kind::SMI_SPLIT, "v1alpha4", "trafficsplits"),
    (Kind::SMI_ROUTE_GROUP, "v1alpha4", "httproutegroups"),
];

/// Those that are ever generated. Delete them in this order, and those of one kind by name.
pub const GENERATED_KINDS: [Kind; 12] = [
    Kind::HTTP_ROUTE,
    Kind::GRPC_ROUTE,
    Kind::VIRTUAL_SERVICE,
    Kind::INGRESS_ROUTE,
    Kind::MAPPING,
    Kind::INGRESS,
    Kind::SMI_SPLIT,
    Kind::SMI_ROUTE_GROUP,
    Kind::TRAEFIK_SERVICE,
    Kind::MIDDLEWARE,
    Kind::DESTINATION_RULE,
    Kind::GRANT,
];

pub fn api_version(kind: &Kind) -> String {
    let version = RESOURCES.into_iter().find(|(known, ..)| known == kind).map_or("v1", |(_, version, _)| version);
    format!("{}/{version}", kind.group).trim_start_matches('/').to_owned()
}
