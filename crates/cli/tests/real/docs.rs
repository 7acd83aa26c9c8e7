//! The manual says nothing that the program refuses.

use std::{fs, process::Command};

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::{
    manual::{blocks, root, script},
    support::{EXAMPLE, Ran, Site, laneway},
};

fn pages() -> Vec<String> {
    let files = |folder: &'static str| {
        let entries = fs::read_dir(root().join(folder)).unwrap();
        entries.map(move |entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
    };
    let folders = ["docs", "docs/guides", "docs/reference", "docs/internals"];
    let pages = folders.into_iter().flat_map(files).filter(|name| name.ends_with(".md"));
    pages.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(str::to_owned)).collect()
}

/// A fragment's fence says where it stands, as in `yaml Rollout.spec`.
fn whole(place: &str, fragment: &str) -> String {
    let path = Vec::from_iter(place.split('.'));
    let (version, spec) = match path[0] {
        "Rollout" => {
            let (workload, routing) =
                (json!({"kind": "Deployment", "name": "a"}), json!({"routeRefs": [{"name": "a"}]}));
            (
                "laneway.dev/v1alpha1",
                json!({"workloadRef": workload, "trafficRouting": routing, "steps": [{"pause": {}}]}),
            )
        }
        "Deployment" => ("apps/v1", json!({})),
        _ => ("laneway.dev/v1alpha1", json!({})),
    };
    let mut object = json!({"apiVersion": version, "kind": path[0], "metadata": {"name": "a"}, "spec": spec});
    let fields: serde_json::Map<String, Value> = serde_saphyr::from_str(fragment).unwrap();
    for (name, value) in fields {
        match value.as_object().filter(|_| name == "spec") {
            Some(spec) => spec.iter().for_each(|(name, value)| object.put(&["spec", name], value.clone())),
            None => object.put(&[&path[1..], &[name.as_str()]].concat(), value),
        }
    }
    object.to_string()
}

#[tokio::test]
async fn every_manifest_in_the_manual_is_valid() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    for page in pages() {
        for (place, body) in blocks(&page, "yaml") {
            let text = match place.as_str() {
                "" if body.contains("kind: RolloutCommand") => format!("{EXAMPLE}---\n{body}"),
                "" => body,
                _ => whole(&place, &body),
            };
            fs::write(folder.path().join("a.yaml"), &text).unwrap();
            let mut command = laneway();
            command.current_dir(folder.path()).args(["validate", "-f", "a.yaml"]);
            let ran = Ran::of(command).await;
            assert_eq!(ran.code, 0, "{page}:\n{text}\n{}{}", ran.out, ran.err);
            count += 1;
        }
    }
    assert!(count > 15, "{count}");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages() {
        let (own, text) = (root().join(&page), fs::read_to_string(root().join(&page)).unwrap());
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { own.clone() } else { own.with_file_name(file) };
            let has_part = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == part);
            if !file.exists() || !part.is_empty() && !fs::read_to_string(file).is_ok_and(has_part) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[tokio::test]
async fn the_first_release_from_files_goes_as_written() {
    let (site, page) = (Site::new(), "docs/guides/first-release-locally.md");
    let here = |text: &str| text.replace("127.0.0.1", &site.ip.to_string());
    fs::write(site.path("shop.yaml"), here(&blocks(page, "yaml")[0].1)).unwrap();
    let clear_up = "trap 'laneway down --state .laneway || :; kill $(jobs -p) || :' EXIT >&2";
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_laneway")).parent().unwrap();
    let path =
        format!("{}:{}:{}", program.display(), root().join(".tools/bin").display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("timeout");
    shell.args(["300", "bash", "-ec", &format!("{clear_up}\n{}", here(&script(page)))]);
    shell.current_dir(site.path("")).env("PATH", path).env("no_proxy", "*");
    let ran = Ran::of(shell).await.expect(0, "checkout (canary) 25%");
    let answers = Vec::from_iter(ran.out.lines().filter(|line| ["one", "two"].contains(line)));
    assert_eq!(answers, ["one", "one", "two", "one", "two", "one"]);
}
