//! Which operation a request is, and the conditions that say so to a router.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use itertools::Itertools;
use laneway_api::{
    matching::{Method, PathMatch, RequestMatch},
    meta::ObjectId,
    operations::{Operation, OperationPath, Template},
    policy::{ApiSpec, UnknownOperations},
    problem::{Invalid, quoted, refuse, suggest},
    text::OperationName,
};

use crate::conditions::{Conditions, PathEdit, PathRule};

/// Templates in batches that one expression can hold. RE2 has a bound on its memory.
pub(crate) fn batches(templates: &[Template]) -> impl Iterator<Item = &[Template]> {
    let longest = templates.iter().map(|template| template.to_string().len()).max().unwrap_or(0).max(1);
    templates.chunks((20_000 / longest).clamp(1, 250))
}

/// The operations of one ApiSpec, in the order in which they are tried. Two are compared by their digests.
#[derive(Clone, Debug)]
pub struct Api {
    pub id: ObjectId,
    /// Whether a request that is none of the operations is refused.
    pub rejects: bool,
    /// The first that matches is the request's.
    operations: Vec<Operation>,
    /// Those of the whole ApiSpec, even where a route reaches only some.
    names: Arc<BTreeSet<OperationName>>,
    digest: u64,
}

impl Hash for Api {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Api {}

fn may_overlap(first: &Operation, second: &Operation) -> bool {
    first.method.zip(second.method).is_none_or(|(ours, theirs)| ours == theirs)
        && first.path.template().zip(second.path.template()).is_none_or(|(ours, theirs)| ours.overlaps(theirs))
}

/// Alternatives that hold for a request with this method and one of these paths.
fn among(method: Option<Method>, templates: &[Template]) -> impl Iterator<Item = Conditions> {
    batches(templates).map(move |batch| Conditions { method, ..Default::default() }.with(PathRule::Among(batch.into())))
}

/// The conditions of one operation, as if there were no others.
fn conditions_of(operation: &Operation) -> Conditions {
    let any_path = Conditions { method: operation.method, ..Conditions::default() };
    match &operation.path {
        OperationPath::Template(template) => any_path.with(PathRule::Among([template.clone()].into())),
        OperationPath::Regex(pattern) => Conditions { pattern: Some(pattern.clone()), ..any_path },
    }
}

impl Api {
    /// Nothing, if its specification has not been read.
    pub fn of(written: &ApiSpec) -> Option<Self> {
        let mut operations = written.spec.rest.clone()?;
        // As in Gateway API: exact paths, then regular expressions, then prefixes.
        operations.sort_by_cached_key(|operation| {
            let template = operation.path.template();
            let kind = template.map_or(1, |template| if template.is_prefix() { 2 } else { 0 });
            (kind, template.map(Template::specificity), operation.method.is_none())
        });
        let names = Arc::new(operations.iter().map(|op| op.name.clone()).collect());
        let rejects = written.spec.unknown_operations == UnknownOperations::Reject;
        Some(Self { id: written.id(), rejects, operations: Vec::new(), names, digest: 0 }.with(operations))
    }

    fn with(&self, operations: Vec<Operation>) -> Self {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.id, self.rejects, &operations));
        Self { id: self.id.clone(), rejects: self.rejects, operations, names: self.names.clone(), digest }
    }

    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Changes whenever anything in it does.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn identify(&self, method: &str, path: &str) -> Option<&Operation> {
        let takes_method = |operation: &Operation| operation.method.is_none_or(|own| own.to_string() == method);
        self.operations.iter().find(|operation| takes_method(operation) && operation.path.matches(path))
    }

    /// Pairs of operations that no request tells apart. The first of each takes them all.
    pub fn twins(&self) -> Vec<(&OperationName, &OperationName)> {
        let mut first = BTreeMap::new();
        let mut twins = Vec::new();
        for Operation { name, method, path } in &self.operations {
            let Some(template) = path.template() else { continue };
            let earlier = *first.entry((method, template)).or_insert(name);
            if earlier != name {
                twins.push((earlier, name));
            }
        }
        twins
    }

    /// A gRPC method may be named without its package or service.
    fn meant_by(&self, given: &OperationName) -> Vec<&OperationName> {
        let ends_so = |name: &&OperationName| {
            let is_grpc = name.matches('/').count() == 1 && !name.contains(' ');
            is_grpc && name.strip_suffix(given.as_str()).is_some_and(|before| before.ends_with(['/', '.']))
        };
        self.names.get(given).map_or_else(|| self.names.iter().filter(ends_so).collect(), |name| vec![name])
    }

    /// The same as [`Self::name`], without the cost of finding a remedy.
    pub fn find(&self, given: &OperationName) -> Option<&OperationName> {
        if let [only] = self.meant_by(given)[..] { Some(only) } else { None }
    }

    pub fn name(&self, given: &OperationName) -> Result<&OperationName, Invalid> {
        match self.meant_by(given)[..] {
            [only] => Ok(only),
            [first, second, ..] => {
                refuse(format!("{} could be `{first}` or `{second}`", quoted(given)), "give the whole name")
            }
            [] => refuse(
                format!("{} has no operation {}", self.id, quoted(given)),
                suggest(given, self.names.iter().map(OperationName::as_str), "correct the name"),
            ),
        }
    }

    fn all_named(&self, names: &[OperationName]) -> Result<BTreeSet<&OperationName>, Invalid> {
        names.iter().map(|given| self.name(given)).collect()
    }

    /// The API as it looks to the clients of a route that matches `prefix` and rewrites the path.
    pub fn behind(self: &Arc<Self>, prefix: &str, edit: Option<&PathEdit>) -> Result<Arc<Self>, Invalid> {
        let moved =
            |op: &Operation, template: Template| Operation { path: OperationPath::Template(template), ..op.clone() };
        let operations = match edit {
            Some(PathEdit::Full(path)) => {
                let reached = self.operations.iter().filter(|op| op.path.matches(path));
                reached.map(|op| moved(op, Template::any())).collect()
            }
            Some(PathEdit::Prefix(new)) if new.stem() != prefix => {
                let from = Template::prefix(&format!("{prefix}/"))?;
                let to = Template::prefix(new)?;
                let before = |op: &Operation| match op.path.template() {
                    Some(template) => Ok(template.before_rewrite(&from, &to).map(|template| moved(op, template))),
                    None => refuse(
                        format!("the regular expression of `{}` cannot be followed through a rewrite", op.name),
                        "give it an `Exact` path with `{parameters}`, or bind the ApiSpec to the route",
                    ),
                };
                self.operations.iter().filter_map(|op| before(op).transpose()).collect::<Result<_, _>>()?
            }
            _ => return Ok(self.clone()),
        };
        Ok(Arc::new(self.with(operations)))
    }

    /// Each operation that is `chosen`, with the others that take some of its requests.
    pub fn with_rivals(&self, is_chosen: impl Fn(&Operation) -> bool) -> Vec<(&Operation, Vec<&Operation>)> {
        let mut all = Vec::new();
        for (index, chosen) in self.operations.iter().enumerate().filter(|(_, operation)| is_chosen(operation)) {
            let earlier = self.operations[..index].iter();
            all.push((chosen, earlier.filter(|other| may_overlap(chosen, other) && !is_chosen(other)).collect()));
        }
        all
    }

    /// Alternatives that hold for these operations' requests. A regular expression hides no other operation here.
    pub fn conditions(&self, names: &[OperationName]) -> Result<Vec<Conditions>, Invalid> {
        let names = self.all_named(names)?;
        let mut all = Vec::new();
        let mut unrivalled: BTreeMap<Option<Method>, Vec<Template>> = BTreeMap::new();
        for (op, rivals) in self.with_rivals(|op| names.contains(&op.name)) {
            if rivals.is_empty()
                && let Some(template) = op.path.template()
            {
                unrivalled.entry(op.method).or_default().push(template.clone());
                continue;
            }
            let is_by_method = op.method.is_none() && rivals.iter().any(|rival| rival.method.is_some());
            for method in if is_by_method { Method::ALL.map(Some).to_vec() } else { vec![op.method] } {
                let own = rivals.iter().filter(|rival| rival.method.is_none() || rival.method == method);
                let hidden = own.filter_map(|rival| rival.path.template().cloned()).collect_vec();
                let mut conditions = Conditions { method, ..conditions_of(op) };
                conditions.rules.extend(batches(&hidden).map(|some| PathRule::Outside(some.into())));
                all.push(conditions);
            }
        }
        all.extend(unrivalled.iter().flat_map(|(method, templates)| among(*method, templates)));
        Ok(all)
    }

    /// The same match in paths and methods, for a router that knows no operations.
    pub fn spelled_out(&self, written: &RequestMatch) -> Result<Vec<RequestMatch>, Invalid> {
        let names = self.all_named(&written.operations)?;
        let spell = |(op, rivals): (&Operation, Vec<&Operation>)| {
            if let Some(rival) = rivals.iter().find(|rival| rival.path.template().is_some()) {
                let message = format!("only the built-in router can tell `{}` from `{}`", op.name, rival.name);
                return refuse(message, "name both, or match by `path` and `method`");
            }
            let path = match &op.path {
                OperationPath::Regex(pattern) => PathMatch::Regex(pattern.clone()),
                OperationPath::Template(own) if own.has_parameters() => PathMatch::Regex(own.expression().parse()?),
                OperationPath::Template(own) if own.is_prefix() => PathMatch::Prefix(own.to_string().parse()?),
                OperationPath::Template(own) => PathMatch::Exact(own.to_string().parse()?),
            };
            Ok(RequestMatch { path: Some(path), method: op.method, operations: Vec::new(), ..written.clone() })
        };
        self.with_rivals(|op| names.contains(&op.name)).into_iter().map(spell).collect()
    }

    /// A few conditions that sort the requests `within` a route by the class of their operation: the first that holds
    /// says it. A request that meets none is of the default class, or with `rejects` of no operation at all.
    pub fn classes<Class: Clone + Default + Ord>(
        &self,
        within: &Conditions,
        rejects: bool,
        class_of: impl Fn(&Operation) -> Class,
    ) -> Vec<(Conditions, Class)> {
        let stem = within.path.text().trim_end_matches('/');
        let reach = Template::prefix(&format!("{stem}/")).unwrap_or(Template::any());
        let is_reached = |op: &&Operation| {
            op.method.zip(within.method).is_none_or(|(own, wanted)| own == wanted)
                && op.path.template().is_none_or(|template| template.overlaps(&reach))
        };
        let reached = self.operations.iter().filter(is_reached).map(|op| (op, class_of(op))).collect_vec();
        let is_special = |index: &usize| reached[*index].1 != Class::default();
        let special = (0..reached.len()).filter(is_special).collect_vec();
        // An operation must come after those of another class that take some of its requests, and may join any other.
        let mut levels = vec![0_usize; reached.len()];
        let mut is_needed = vec![rejects; reached.len()];
        for (index, (op, class)) in reached.iter().enumerate() {
            let special_before = &special[..special.partition_point(|other| *other < index)];
            let earlier = if is_special(&index) { Vec::from_iter(0..index) } else { special_before.to_vec() };
            for other in earlier {
                if may_overlap(op, reached[other].0) && reached[other].1 != *class {
                    levels[index] = levels[index].max(levels[other] + 1);
                    is_needed[other] = true;
                }
            }
        }
        let mut groups: BTreeMap<(usize, &Class, Option<Method>), Vec<&Operation>> = BTreeMap::new();
        for (index, (op, class)) in reached.iter().enumerate() {
            if is_needed[index] || is_special(&index) {
                groups.entry((levels[index], class, op.method)).or_default().push(op);
            }
        }
        let mut classes = Vec::new();
        for ((_, class, method), operations) in groups {
            let templates = operations.iter().filter_map(|op| op.path.template().cloned()).collect_vec();
            let expressions = operations.into_iter().filter(|op| op.path.template().is_none()).map(conditions_of);
            classes.extend(among(method, &templates).chain(expressions).map(|conditions| (conditions, class.clone())));
        }
        classes
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, sample::select};
    use serde_json::{Value, json};

    use super::*;
    use crate::request::Request;

    fn api(rest: Value) -> Arc<Api> {
        let spec = json!({"targetRefs": [{"name": "a"}], "rest": rest});
        let written = json!({"apiVersion": "", "kind": "ApiSpec", "metadata": {"name": "a"}, "spec": spec});
        Arc::new(Api::of(&serde_json::from_value(written).unwrap()).unwrap())
    }

    fn apis() -> impl Strategy<Value = Arc<Api>> {
        let path = vec(select(&["a", "b", "{x}", "{x}.b", "a{x}"][..]), 0..4)
            .prop_map(|parts| format!("/{}", parts.join("/")));
        let one = (
            0..5_u8,
            option::weighted(0.8, select(&["GET", "PUT"][..])),
            select(&["Exact", "Exact", "PathPrefix"][..]),
            path,
        );
        let written = |(name, method, kind, path)| json!({"name": format!("n{name}"), "method": method, "path": {"type": kind, "value": path}});
        vec(one.prop_map(written), 1..9).prop_map(|rest| api(rest.into()))
    }

    fn requests() -> impl Strategy<Value = Vec<Request>> {
        let one =
            (select(&["GET", "PUT", "POST"][..]), vec(select(&["a", "b", "a.b", "ab", "c"][..]), 0..4), any::<bool>());
        let request = |(method, parts, slash): (&str, Vec<&str>, bool)| {
            let url = format!("http://a/{}{}", parts.join("/"), if slash && !parts.is_empty() { "/" } else { "" });
            Request::new(method, &url, &[]).unwrap()
        };
        vec(one.prop_map(request), 30)
    }

    fn name<'a>(api: &'a Api, request: &Request) -> Option<&'a str> {
        api.identify(&request.method, &request.path).map(|one| one.name.as_str())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_first_class_that_holds_is_that_of_the_requests_operation(api in apis(), requests in requests(), rejects: bool) {
            let class = |name: &str| ["n1", "n2"].iter().position(|special| *special == name);
            let classes = api.classes(&Conditions::default(), rejects, |one| class(&one.name));
            for request in requests {
                let found = classes.iter().find(|(conditions, _)| conditions.matches(&request)).map(|(_, class)| *class);
                let expected = name(&api, &request).map(class);
                prop_assert_eq!(found.flatten(), expected.flatten());
                prop_assert!(!rejects || found == expected);
            }
        }

        #[test]
        fn a_match_by_name_holds_for_those_operations_alone(api in apis(), requests in requests()) {
            let names = Vec::from_iter(api.names.iter().step_by(2).cloned());
            let alternatives = api.conditions(&names).unwrap();
            for request in requests {
                let expected = name(&api, &request).is_some_and(|name| names.iter().any(|one| one.as_str() == name));
                prop_assert_eq!(alternatives.iter().any(|one| one.matches(&request)), expected);
            }
        }

        #[test]
        fn behind_a_rewrite_the_operation_is_the_one_that_the_backend_gets(api in apis(), requests in requests(), to in select(&["/", "/a", "/a/b"][..])) {
            let seen = api.behind("/v1", Some(&PathEdit::Prefix(to.parse().unwrap()))).unwrap();
            for request in requests {
                let at = |stem: &str| Request::new(&request.method, &format!("http://a{stem}{}", request.path), &[]).unwrap();
                prop_assert_eq!(name(&seen, &at("/v1")), name(&api, &at(to.trim_end_matches('/'))));
            }
        }
    }

    #[test]
    fn a_grpc_method_is_found_by_any_ending_that_is_its_own() {
        let names = ["shop.Cart/Get", "shop.Stock/Get", "shop.Cart/Empty"];
        let api = api(names.map(|name| json!({"name": name, "path": {"value": format!("/{name}")}})).into());
        let found =
            |given: &str| api.name(&given.parse().unwrap()).map(ToString::to_string).map_err(|why| why.to_string());
        assert_eq!((found("Empty").unwrap(), found("Stock/Get").unwrap()), (names[2].into(), names[1].into()));
        assert!(found("Get").unwrap_err().contains("give the whole name") && found("mpty").is_err());
    }
}
