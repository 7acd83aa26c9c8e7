//! A lane as two tracks through its members: that of untagged requests, and that of tagged ones.

use laneway_api::{
    rollout::Rollout,
    status::{Member, ReleaseStatus},
};
use maud::{Markup, html};

pub fn picture(lane: &Rollout, status: &ReleaseStatus, charted: &str) -> Markup {
    let is_open = status.release.is_some();
    let tag = if is_open { lane.spec.tag(&lane.metadata.name) } else { None };
    html! {
        ol.lane.open[is_open] {
            li {
                span.name { "Entry" }
                div.node.stable { (if is_open { "untagged" } else { "all" }) small { (status.weight.rest()) } }
                @if let Some(tag) = tag {
                    div.node.canary { code { (tag.name) ": " (tag.text()) } small { (status.weight) " by weight" } }
                }
            }
            @for member in &status.members {
                li {
                    a.name #{ "member-" (member.name) } href={ "?member=" (member.name) }
                        aria-current=[(member.name == charted).then_some("true")] { (member.name) }
                    (versions(member, is_open))
                }
            }
        }
        p.source { "Members stand in the order in which they call each other. Choose one to see its traffic." }
    }
}

fn versions(member: &Member, is_open: bool) -> Markup {
    let stable = member.stable.as_ref().map_or("none", |revision| &revision.name);
    html! {
        @match &member.canary {
            Some(canary) if is_open => {
                div.node.stable { code { (stable) } small { "stable" } }
                div.node.canary {
                    code { (canary.name) }
                    small { "canary, " (member.ready_canary_pods) " of " (member.canary_pods) " ready" }
                }
            }
            None if is_open => div.node.both { code { (stable) } small { "unchanged, serves both" } },
            _ => div.node.stable { code { (stable) } small { "stable" } },
        }
    }
}
