use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{collection::vec, prelude::*, sample::select};
use prost::Message;
use serde_json::json;

use super::*;

fn listed(operations: Result<Vec<Operation>, Invalid>) -> Vec<String> {
    let line = |one: Operation| {
        let template = one.path.template().unwrap();
        format!("{} {} {template}{}", one.name, one.method.unwrap(), if template.is_prefix() { "…" } else { "" })
    };
    operations.unwrap().into_iter().map(line).collect()
}

fn refusal(text: &str) -> String {
    from_open_api(text).unwrap_err().to_string()
}

#[test]
fn each_version_of_open_api_gives_its_paths_under_their_bases() {
    let second = "swagger: 2.0\nbasePath: /v1/\npaths:\n  /pets/{id}: {parameters: [], get: {operationId: 7}, x-put: {}}\n  /: {post: {}}\n  x-a: 1";
    assert_eq!(listed(from_open_api(second)), ["POST / POST /v1", "7 GET /v1/pets/{*}"]);
    let variables =
        json!({"host": {"enum": Vec::from_iter(0..100), "default": "a"}, "v": {"enum": ["v1", "v2"], "default": "v1"}});
    let third = json!({
        "openapi": "3.0.3",
        "servers": [{"url": "https://{host}.test/{v}", "variables": variables}],
        "paths": {
            "/a": {"get": {"operationId": "a"}, "put": {"operationId": "own", "servers": [{"url": "./own"}]}},
            "/b/{proxy+}": {"servers": [{"url": "//a.test"}], "get": {"operationId": "b"}},
        },
    });
    let expected = ["a GET /v1/a", "a GET /v2/a", "own PUT /own/a", "b GET /b/{*}…"];
    assert_eq!(listed(from_open_api(&format!("\u{feff}{third}"))), expected);
    assert_eq!(listed(from_open_api(&serde_saphyr::to_string(&third).unwrap().replace('\n', "\r\n"))), expected);
    let referring = "openapi: 3.1.0
paths:
  /a/{id}: {$ref: '#/components/pathItems/schemas', put: {operationId: own}}
  /b: {$ref: '#/paths/~1a~1%7Bid%7D'}
components:
  pathItems: {schemas: {get: {operationId: shared, responses: {200: {$ref: 'https://a.test/r'}}}, put: {operationId: hidden}}}
  schemas: {Tree: {$ref: '#/components/schemas/Tree'}}";
    assert_eq!(
        listed(from_open_api(referring)),
        ["shared GET /a/{*}", "own PUT /a/{*}", "shared GET /b", "own PUT /b"]
    );
}

#[test]
fn what_would_hide_an_operation_or_take_too_long_is_refused() {
    let with = |paths: &str| refusal(&format!("openapi: 3.0.0\npaths: {paths}"));
    assert!(with("{/a: {$ref: '#/paths/~1b'}, /b: {$ref: '#/paths/~1a'}}").contains("cycle"));
    assert!(with("{/a: {$ref: 'https://a.test/a.yaml'}}").contains("none is fetched"));
    assert!(with("{/a: {$ref: '#/nothing'}}").contains("at `/a`, the `$ref` `#/nothing` leads to no path item"));
    assert!(
        with("{'/a/{b': {get: {}}}").contains("not a path template")
            && with("{'/a{b': {get: {}}}").contains("template")
    );
    assert!(refusal(r#"{"openapi": "3.0.0", "paths": {"/a": {"get": {}}, "/a": {}}}"#).contains("cannot be read"));
    assert!(refusal("openapi: 3.10.0").contains("not OpenAPI") && refusal("[]").contains("not OpenAPI"));
    assert!(
        with(&"[".repeat(100_000)).contains("cannot be read")
            && refusal(&"{\"a\":".repeat(100_000)).contains("cannot be read")
    );
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert!(refusal(&format!("openapi: 3.0.0\na0: &a0 [x]\n{}", String::from_iter(levels))).contains("aliased values"));
}

#[test]
fn grpc_methods_come_from_source_or_a_descriptor_set() {
    let source = r#"syntax = "proto3"; package shop.v1; import "google/api/annotations.proto"; // }
        service Cart { rpc Get(a.Absent) returns (B) { option (google.api.http) = {get: "/{id}"}; } rpc Chat(stream B) returns (stream B); }"#;
    let expected = ["shop.v1.Cart/Get POST /shop.v1.Cart/Get", "shop.v1.Cart/Chat POST /shop.v1.Cart/Chat"];
    assert_eq!(listed(from_proto(source)), expected);
    assert_eq!(listed(from_proto(&source.replace(r#"syntax = "proto3""#, r#"edition = "2023""#))), expected);
    let set = prost_types::FileDescriptorSet { file: vec![protox_parse::parse("a", source).unwrap()] };
    assert_eq!(listed(from_descriptor_set(&(STANDARD.encode(set.encode_to_vec()) + "\n"))), expected);
    assert!(from_proto("syntax = 'proto3';\nservice {").unwrap_err().message.contains("at line 2"));
    assert!(from_proto(&"message A { /* } */".repeat(100_000)).unwrap_err().message.contains("levels"));
    assert!(from_descriptor_set("syntax").is_err());
}

fn templates() -> impl Strategy<Value = Template> {
    let segments = vec(select(&["a", "b", "{x}", "{x}.b", "a{x}", "{x}{y}", "{x}:{y}", "é"][..]), 0..4);
    (segments, any::<bool>(), any::<bool>()).prop_map(|(segments, is_prefix, slash)| {
        let text = format!("/{}{}", segments.join("/"), if slash && !segments.is_empty() { "/" } else { "" });
        if is_prefix { Template::prefix(&text) } else { Template::exact(&text) }.unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_template_its_expression_and_its_text_agree(
        one in templates(),
        another in templates(),
        paths in vec(vec(select(&["a", "b", "ab", "a.b", ".b", "a:b", "a%3Ab", ":", "%c3%A9", ""][..]), 1..4), 40),
    ) {
        let expression: Pattern = one.expression().parse().unwrap();
        prop_assert_eq!(&Template::exact(&one.to_string()).unwrap().segments().to_vec(), one.segments());
        for path in paths.iter().map(|segments| format!("/{}", segments.join("/"))) {
            prop_assert_eq!(one.matches(&path), expression.matches(&path), "{}", path);
            prop_assert!(one.overlaps(&another) || !one.matches(&path) || !another.matches(&path), "{}", path);
        }
    }

    #[test]
    fn no_text_makes_a_reader_panic(text in r##"(openapi: 3.0.0\n|paths:|servers:|url|\$ref|get|service A|rpc|[{}\[\]():,/#~%'" \n]|é){0,25}"##) {
        let _ = (from_open_api(&text), from_proto(&text), from_descriptor_set(&text), Template::exact(&text));
    }
}

#[test]
fn slips_that_public_documents_have_are_read_as_meant_or_refused() {
    let with = |url: &str, paths: &str| format!("openapi: 3.0.0\nservers: [{{url: '{url}'}}]\npaths: {paths}");
    for (url, base) in [("localhost:8080/v1", "/v1"), ("api.example.com/v1", "/v1"), ("v1.2/x", "/v1.2/x")] {
        let read = listed(from_open_api(&with(url, "{'/a?beta=true': {get: {operationId: a}}}")));
        assert_eq!(read, [format!("a GET {base}/a")]);
    }
    assert!(refusal(&with("{base}/v1", "{/a: {get: {}}}")).contains("define its variable"));
    let twice = with("/", "{/a: {get: {operationId: x}}, /b: {get: {operationId: x}}}");
    assert!(refusal(&twice).contains("`x` is also used at `/a`"));
}
