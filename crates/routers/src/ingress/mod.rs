//! Ingress, on the routers that take a second, annotated Ingress for the canary. The user's is never written.

mod annotations;
mod bypass;
mod paths;
mod render;

pub use annotations::session_cookie;
mod view;

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Invalid,
    rollout::{Router, Sticky},
};
use laneway_routing::hosts;
use paths::{Path, paths};
use serde_json::Value;

use self::view::INGRESS;
use crate::{
    backend::{Backend, Descriptor, Unknown},
    dialect::{Dialect, Feature, PERCENT, Tagging},
    line::{Flow, Line},
    objects::{Around, Objects},
    rendered::Rendered,
    resource::Resource,
    split::Split,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    backends: &[&Ingress],
    resources: &[
        Resource::read(Kind::HIGRESS_PLUGIN, "v1alpha1", "wasmplugins"),
        Resource::read(Kind::INGRESS_CLASS, "v1", "ingressclasses"),
        INGRESS,
    ],
};

pub struct Ingress;

const NGINX: Dialect = Dialect {
    matches: &[Feature::Header, Feature::Cookie],
    sticky_cookie: true,
    templates: false,
    tags: Tagging::Never,
    strips: false,
    in_place: false,
    ..Dialect::usual(Router::Nginx, "One canary Ingress")
};
const TRAEFIK: Dialect = Dialect { router: Router::Traefik, starves: true, carried_traffic: true, ..NGINX };
const HIGRESS: Dialect = Dialect {
    router: Router::Higress,
    writes: "A canary Ingress for each match",
    finest: PERCENT,
    sticky_cookie: false,
    templates: true,
    tags: Tagging::Always,
    ..NGINX
};
const MSE: Dialect = Dialect { router: Router::Mse, ..HIGRESS };

fn class(ingress: &Value) -> Option<&str> {
    ingress["spec"]["ingressClassName"]
        .as_str()
        .or(ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"].as_str())
}

fn default_class(objects: &dyn Objects) -> Option<Value> {
    let is_default =
        |one: &Value| one["metadata"]["annotations"]["ingressclass.kubernetes.io/is-default-class"] == "true";
    objects.list(&Kind::INGRESS_CLASS, None).into_iter().find(is_default)
}

fn class_or_default(ingress: &Value, objects: &dyn Objects) -> String {
    let named = class(ingress).map(str::to_owned).or_else(|| Some(default_class(objects)?.key().name));
    named.unwrap_or_else(|| "(the default)".to_owned())
}

fn is_service(path: &Path<'_>, split: &Split) -> bool {
    path.service() == split.service
}

impl Backend for Ingress {
    fn kind(&self) -> Kind {
        Kind::INGRESS
    }

    fn dialects(&self) -> &'static [Dialect] {
        &[NGINX, TRAEFIK, HIGRESS, MSE]
    }

    fn routers(&self, route: &Value, objects: &dyn Objects) -> Result<Vec<Router>, Unknown> {
        let name = class_or_default(route, objects);
        let Some(found) = objects.get(&Kind::INGRESS_CLASS, &Key::new("", &name)) else {
            let likely =
                [("higress", Router::Higress), ("mse", Router::Mse)].into_iter().find(|(usual, _)| name == *usual);
            let missing = ObjectId::new(&Kind::INGRESS_CLASS.name, &Key::from(name));
            return Err(Unknown::Missing(missing, likely.map_or(Router::Nginx, |(_, router)| router)));
        };
        match found["spec"]["controller"].text() {
            "k8s.io/ingress-nginx" => Ok(vec![Router::Nginx]),
            "higress.io/higress-controller" => Ok(vec![Router::Higress]),
            "mse.alibabacloud.com/ingress" => Ok(vec![Router::Mse]),
            other => Err(Unknown::Unsupported(Invalid::new(
                format!("the controller `{other}` of {} is not known to read canary annotations", route.id()),
                "if it is ingress-nginx under another name, set `router: NGINX`; otherwise use its own kind of route",
            ))),
        }
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        paths(route).iter().map(|path| path.host.unwrap_or(hosts::ANY).to_owned()).collect()
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        let default = route["spec"]["defaultBackend"]["service"]["name"].as_str();
        let names = paths(route).into_iter().map(|path| path.service()).chain(default);
        names.map(|name| route.key().sibling(name)).collect()
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        let own = paths(route).into_iter().enumerate().filter(|(_, path)| is_service(path, split));
        own.filter(|_| !annotations::is_canary(route) && split.namespace.is_none()).map(|(index, _)| index).collect()
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        let own = Vec::from_iter(paths(route).into_iter().filter(|path| is_service(path, split)));
        let by_service = split.routers.iter().find(|router| [Router::Nginx, Router::Traefik].contains(router));
        for other in around
            .list(&self.kind(), Some(&route.key().namespace))
            .iter()
            .filter(|other| class_or_default(other, around) == class_or_default(route, around))
        {
            if annotations::is_canary(other) {
                if paths(other).iter().any(|theirs| own.iter().any(|ours| ours.is_at(theirs))) {
                    return Err(Invalid::new(format!("{} is a canary for it already", other.id()), "delete that one"));
                }
            } else if let Some(router) = by_service.filter(|_| !around.named.contains(&other.id()))
                && (paths(other).iter().map(Path::backend).chain([&other["spec"]["defaultBackend"]["service"]]))
                    .any(|theirs| own.iter().any(|ours| ours.backend() == theirs))
            {
                let message =
                    format!("{router} splits a Service wherever it is used, so {} would be split too", other.id());
                return Err(Invalid::new(message, "name it in `routeRefs` as well"));
            }
        }
        if let Some(Sticky::Cookie(name)) = split.affinity.as_ref().map(|affinity| &affinity.by)
            && annotations::session_cookie(route) != Some(name)
        {
            let remedy = format!("annotate it with `affinity: cookie` and `session-cookie-name: {name}`");
            return Err(Invalid::new("a canary has the affinity of your own Ingress", remedy));
        }
        bypass::check(split, route, around)?;
        annotations::matching(route).map_or(Ok(()), |annotation| {
            Err(Invalid::new(format!("a canary's match would replace `{annotation}`"), "use an HTTPRoute"))
        })
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(split, route, &self.covered(split, route))
    }

    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        paths::lines(router, object, &class_or_default(object, objects))
    }

    fn flow(&self, router: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow {
        let own = paths(object);
        let slots = if annotations::is_canary(object) { paths::SLOTS } else { 1 };
        let Some(path) = own.get(rule / slots) else { return Flow::default() };
        let weighted = slots > 1 && rule % slots == paths::WEIGHT;
        let Some(share) = annotations::weight(router, object).filter(|_| weighted) else {
            return Flow::to(path.service());
        };
        let others = objects.list(&self.kind(), Some(&object.key().namespace));
        let main =
            others.iter().filter(|other| !annotations::is_canary(other)).flat_map(paths).find(|main| main.is_at(path));
        Flow::divided(
            main.map(|main| (Flow::to(main.service()), 1.0 - share))
                .into_iter()
                .chain([(Flow::to(path.service()), share)]),
        )
    }
}
