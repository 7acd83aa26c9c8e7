//! `laneway dashboard` on a local instance, by plain HTTP and in Chromium.

mod browser;

use std::{
    process::Stdio,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use browser::Browser;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Http, Load, Reply, Site, eventually};

const HTML: &str = r#"<img src=x onerror=alert(1)>"><script>alert(2)</script>"#;
const ESCAPED: &str = "&lt;img src=x onerror=alert(1)&gt;&quot;&gt;&lt;script&gt;alert(2)&lt;/script&gt;";
const CHECKOUT: &str = "/releases/default/checkout";
const JSON: (&str, &str) = ("content-type", "application/json");

struct Dashboard {
    process: tokio::process::Child,
    origin: String,
    /// The address with the token, without the last slash.
    root: String,
    http: Http,
}

impl Dashboard {
    async fn of(site: &Site) -> Self {
        let mut command = tokio::process::Command::from(site.command("dashboard"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let root = url.expect("the dashboard prints its address").trim_end_matches('/').to_owned();
        let origin = root.rsplit_once('/').unwrap().0.to_owned();
        Self { process, origin, http: Http::new(root.clone(), false), root }
    }

    async fn page_with(&self, path: &str, words: &str) -> String {
        let page = async || Some(text(self.http.get(path).await)).filter(|page| page.contains(words));
        eventually(&format!("{path} shows `{words}`"), page).await
    }

    async fn post(&self, path: &str, headers: &[(&str, &str)], body: &Value) -> Reply {
        self.http.attempt("POST", path, headers, body.to_string().into()).await.unwrap()
    }

    async fn explain(&self, url: &str, headers: &str) -> String {
        text(self.post("/explain", &[JSON], &json!({"method": "GET", "url": url, "headers": headers})).await)
    }
}

fn text(reply: Reply) -> String {
    String::from_utf8(reply.body.into()).unwrap()
}

fn command(action: &str, revision: &str, step: Option<u32>) -> Value {
    json!({"targetRef": {"name": "checkout"}, "action": action, "revision": revision, "step": step})
}

#[tokio::test]
async fn only_its_own_page_can_read_or_command_and_only_what_that_showed() {
    let (site, _v1, _v2) = Site::releasing("", "steps: [{setWeight: 20}, {pause: {}}, {pause: {}}]").await;
    site.deploy(2);
    site.reach("Paused", Some(2)).await;
    let (dashboard, other) = (Dashboard::of(&site).await, Dashboard::of(&site).await);
    assert!(dashboard.origin.starts_with("http://127.0.0.1:"));
    let (bare, promote) = (Http::new(dashboard.origin.clone(), false), command("Promote", "v2", Some(2)));
    let (own_token, other_token) = (&dashboard.root[dashboard.origin.len()..], &other.root[other.origin.len()..]);
    for token in ["", other_token, &own_token[..own_token.len() - 1]] {
        for path in ["/", CHECKOUT, "/dashboard.js"] {
            assert_eq!(bare.get(&format!("{token}{path}")).await.status, 403, "{token}{path}");
        }
        let path = format!("{token}/commands/default");
        assert_eq!(bare.attempt("POST", &path, &[JSON], promote.to_string().into()).await.unwrap().status, 403);
    }
    let hosts = ["shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80"].map(|host| ("host", host));
    for header in hosts.into_iter().chain(["http://shop.example", "null", &other.origin].map(|one| ("origin", one))) {
        assert_eq!(dashboard.http.send("GET", "/", &[header]).await.status, 403, "{header:?}");
        assert_eq!(dashboard.post("/commands/default", &[JSON, header], &promote).await.status, 403, "{header:?}");
    }
    assert_eq!(dashboard.post("/commands/default", &[("content-type", "text/plain")], &promote).await.status, 415);
    let by_get = dashboard.http.attempt("GET", "/commands/default", &[JSON], promote.to_string().into()).await;
    assert_eq!(by_get.unwrap().status, 405);
    let page = dashboard.http.send("GET", "/", &[("host", "localhost:9000")]).await;
    assert_eq!(page.status, 200);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(dashboard.http.get("/releases/default/nothing").await.status, 404);

    let mut before_start = command("Promote", "v2", None);
    before_start["beforeStart"] = true.into();
    for (stale, why) in [
        (command("Promote", "v2", Some(1)), "is for step 1"),
        (before_start, "but it has started"),
        (command("Abort", "v3", None), "is for revision v3"),
        (command("Undo", "v2", None), "use the command line"),
    ] {
        let reply = dashboard.post("/commands/default", &[JSON], &stale).await;
        assert!(reply.status == 409 && String::from_utf8_lossy(&reply.body).contains(why), "{reply:?}");
    }
    assert_eq!(site.status().await["step"], 2);
    let reply = dashboard.post("/commands/default", &[JSON, ("origin", &dashboard.origin)], &promote).await;
    assert_eq!(reply.status, 200);
    site.reach("Paused", Some(3)).await;

    // No request has passed the router, so the charts have only the weight.
    let page = dashboard.page_with(CHECKOUT, "From the release's status").await;
    assert_eq!((page.matches("<svg").count(), page.matches(">No data<").count()), (1, 3));
    let port = dashboard.origin.rsplit(':').next().unwrap();
    site.run(&format!("dashboard --port {port}")).await.expect(1, "give another `--port`");
}

#[tokio::test]
async fn a_thousand_releases_are_listed_quickly_and_none_of_their_text_is_markup() {
    let (mut site, _v1, _v2) = Site::releasing("", "steps: [{pause: {}}]").await;
    site.deploy(2);
    site.reach("Paused", Some(1)).await;
    // An edit folds the journal into the snapshot.
    site.write("more.yaml", &Site::workload("more", "v1", 9001));
    site.settle().await;
    site.kill();
    std::fs::write(site.path("state/state.journal"), "").unwrap();
    // A stopped instance is shown as it last recorded, so its record can hold what no manifest may.
    let file = site.path("state/state.json");
    let mut state: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let mut model = state["rollouts"]["default/checkout"].take();
    for field in ["/message", "/stableRevision", "/canaryRevision"] {
        *model["status"].pointer_mut(field).unwrap() = HTML.into();
    }
    let at = "2026-01-01T00:00:00Z";
    model["status"]["warnings"] = json!([HTML]);
    model["status"]["history"] = json!([{
        "revision": HTML, "images": [HTML], "result": "Aborted", "reason": HTML, "startedAt": at, "finishedAt": at,
        "commands": [{"id": "a", "action": "Abort", "by": HTML, "at": at, "applied": true, "message": HTML}],
    }]);
    let copy = |number: u32| {
        let mut copy = model.clone();
        copy["metadata"]["name"] = format!("shop-{number:03}").into();
        copy["status"]["phase"] = if number == 777 { "Blocked" } else { "Paused" }.into();
        (format!("default/shop-{number:03}"), copy)
    };
    state["rollouts"] = Value::Object((0..1000).map(copy).collect());
    std::fs::write(&file, state.to_string()).unwrap();

    let dashboard = Dashboard::of(&site).await;
    let names = async |query: &str| {
        let page = text(dashboard.http.get(query).await);
        Vec::from_iter(page.split("id=\"release-shop-").skip(1).map(|rest| rest[..3].to_owned()))
    };
    let (mut all, mut quickest) = (Vec::new(), Duration::MAX);
    for page in 1..=20 {
        let began = Instant::now();
        all.extend(names(&format!("/?page={page}")).await);
        quickest = quickest.min(began.elapsed());
    }
    println!("the quickest page took {quickest:?}");
    assert!(quickest < Duration::from_millis(250));
    assert_eq!(all[..2], ["777", "000"], "what needs a person comes first");
    assert_eq!(std::collections::BTreeSet::from_iter(all).len(), 1000);
    assert_eq!(names("/?name=SHOP-99&page=99").await.len(), 10);
    assert_eq!(names("/?phase=Blocked").await, ["777"]);

    let sought = "/?name=%22%3E%3Cscript%3E";
    for (path, times) in [("/", 150), ("/releases/default/shop-001", 9), (sought, 0), ("/releases/a/%3Cscript%3E", 0)] {
        let page = text(dashboard.http.get(path).await);
        assert!(!page.contains("<script>") && !page.contains("<img src=x"), "{page}");
        assert!(page.matches(ESCAPED).count() >= times && page.contains("&lt;script&gt;"), "{page}");
    }
    assert!(dashboard.explain(HTML, "").await.contains(ESCAPED));
    let page = dashboard.page_with("/releases/default/shop-001", "is not running").await;
    assert!(page.len() < 50_000 && !page.contains("data-command"), "{page}");
}

#[tokio::test]
async fn the_charts_tell_the_versions_apart() {
    let (site, _v1, v2) = Site::releasing("", "steps: [{setWeight: 50}, {pause: {}}]").await;
    let dashboard = Dashboard::of(&site).await;
    dashboard.page_with(CHECKOUT, "No data. The built-in router has counted no request").await;
    v2.fails_one_in.store(1, Relaxed);
    site.deploy(2);
    let _load = Load::start(&site.http, "GET", "/checkout", &[]);
    let failures =
        r#"Failures</h3><span class="key stable">stable <b>0%</b></span><span class="key canary">canary <b>100%"#;
    let page = dashboard.page_with(CHECKOUT, failures).await;
    assert_eq!(page.matches("<svg").count(), 4);
}

#[tokio::test]
async fn a_lane_is_pictured_and_explained_as_it_is_now() {
    let mut site = Site::new();
    site.write("shop.yaml", &include_str!("../../../../examples/lane.yaml").replace("30s", "200ms"));
    let mut backends = Vec::new();
    for port in [9011, 9021, 9031, 9032] {
        backends.push(site.backend("any", port).await);
    }
    site.start().await;
    let (dashboard, spring) = (Dashboard::of(&site).await, "/releases/default/spring");
    dashboard.page_with(spring, ">Healthy<").await;
    assert!(!dashboard.explain("http://shop.example/", "x-phone: yes").await.contains("canary"));
    site.edit("v1, endpoints: [\"127.0.0.1:9031", "v2, endpoints: [\"127.0.0.1:9032");
    let page = dashboard.page_with(spring, "Step 2 (pause until promoted) will be passed").await;
    assert_eq!((page.matches("unchanged, serves both").count(), page.matches("canary, 1 of 1 ready").count()), (2, 1));
    assert!(page.contains("Traffic of stock") && page.contains("header x-phone = yes"), "{page}");
    dashboard.page_with(&format!("{spring}?member=cart"), "Traffic of cart").await;
    let answer = dashboard.explain("http://shop.example/", "x-phone: yes").await;
    assert!(["<b>phones</b>", "cart stable", "stock canary"].iter().all(|part| answer.contains(part)), "{answer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn chromium_follows_and_commands_a_release_by_keyboard() {
    let steps = format!(
        "steps: [{{setHeaderRoute: {{name: testers, match: [{{headers: [{{name: x-who, value: '{HTML}'}}]}}]}}}}, \
         {{setWeight: 30}}, {{pause: {{}}}}, {{pause: {{}}}}, {{analysis: {{}}}}]"
    );
    let ((site, _v1, _v2), mut browser) =
        tokio::join!(Site::releasing("managedRoutes: [{name: testers}]", &steps), Browser::start());
    // The backend's reply lacks this field, so the release's message comes to quote it.
    let check = json!({"name": "smoke", "interval": "1s",
        "webhook": {"url": "http://127.0.0.1:9001/", "condition": {"field": format!("/{HTML}"), "min": 1}}});
    let template = json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "AnalysisTemplate",
        "metadata": {"name": "smoke"}, "spec": {"checks": [check]}});
    site.write("checks.yaml", &template.to_string());
    site.edit("{analysis: {}}", "{analysis: {templateRefs: [{name: smoke}], minDuration: 1s, maxDuration: 2s}}");
    let mut dashboard = Dashboard::of(&site).await;
    let load = Load::start(&site.http, "GET", "/checkout", &[]);

    browser.emulate(1280, "light").await;
    browser.open(&dashboard.root).await;
    browser.shows("#releases", "Healthy").await;
    site.deploy(2);
    browser.fill("#filter input", "nothing").await;
    browser.shows("#releases", "No release matches").await;
    browser.evaluate("document.activeElement.select()").await;
    browser.fill("#filter input", "check").await;
    browser.shows("#releases", "Paused").await;
    browser.activate("#release-checkout").await;
    browser.shows(".steps .current", "3pause until promoted").await;
    browser.shows("#routes tbody tr", &format!("1testersheader x-who = {HTML}")).await;

    browser.fill("[name=url]", "http://shop.example/checkout").await;
    browser.press("Enter").await;
    browser.shows("#explanation", "checkout canary 30%").await;
    browser.fill("[name=headers]", &format!("x-who: {HTML}")).await;
    browser.activate("#explain button").await;
    browser.shows("#explanation", "checkout canary 100%").await;

    // Cancelling does nothing, and a confirmation that the release has overtaken is refused.
    browser.activate("#abort").await;
    browser.until("confirmation.open && document.activeElement.id == 'cancel'").await;
    browser.press("Escape").await;
    browser.activate("#promote").await;
    browser.shows("dialog[open]", "Promote v2 of checkout?Step 3").await;
    site.run("promote checkout").await.expect(0, "step 3 is passed");
    browser.shows(".steps .current", "4pause").await;
    browser.activate("#confirm").await;
    browser.shows("#answer", "the command is for step 3, but the release is at step 4").await;
    browser.activate("#promote").await;
    browser.activate("#confirm").await;
    browser.shows("#answer", "step 4 is passed").await;

    browser.shows("#message", HTML).await;
    browser.shows("#evidence", HTML).await;
    browser.shows("#evidence", "slow at p99").await;
    browser.until("document.querySelectorAll('.plot polyline[stroke=\"#FF0000\"]').length >= 4").await;
    browser.shows("#traffic", "Counted by the built-in router").await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "promote", "updates leave the focus alone");
    assert_eq!(browser.evaluate("document.forms.explain.url.value").await, "http://shop.example/checkout");

    // No object can have such a name, but a file can, and the refusal quotes both.
    site.write("<img src=x>.yaml", &Site::workload(&format!("'{HTML}'"), "v1", 9003));
    browser.shows("#remarks", "<img src=x>.yaml").await;
    browser.shows("#remarks", HTML).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length").await, 0);

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background).await;
    browser.emulate(360, "dark").await;
    browser.until(&format!("innerWidth == 360 && {background} != {light}")).await;
    browser.until("document.documentElement.scrollWidth <= innerWidth").await;

    browser.activate("#abort").await;
    browser.activate("#confirm").await;
    browser.shows("#history", "aborted by").await;
    assert_eq!(site.status().await["phase"], "Aborted");
    assert_eq!(load.failures(), []);
    dashboard.process.kill().await.unwrap();
    browser.until("!offline.hidden").await;
    assert_eq!(browser.complaints, Vec::<Value>::new());
}
