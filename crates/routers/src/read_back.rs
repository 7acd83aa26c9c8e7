//! Reading rendered routes back under the router's own precedence.
//!
//! If a request goes astray, the line that takes it and the line that should have both match it. So it is enough to try,
//! for each pair of lines, the request that meets just those two.

use laneway_api::{json::Json, problem::Invalid, rollout::Router};
use laneway_routing::{
    condition::{Subject, implies, overlap},
    hosts,
};
use serde_json::Value;

use crate::{
    line::{Line, Place},
    rendered::{Origin, Rendered},
    split::Split,
};

/// A line after rendering, and the user's rule that it stands for.
struct Traced<'a> {
    line: &'a Line,
    /// None in another route.
    origin: Option<Origin>,
}

impl Traced<'_> {
    fn entry(&self) -> Option<usize> {
        self.origin?.entry
    }

    fn is_like(&self, other: &Self) -> bool {
        self.origin == other.origin && (self.origin.is_some() || same_rule(self.line, other.line))
    }
}

fn same_rule(one: &Line, another: &Line) -> bool {
    (&one.object, one.rule) == (&another.object, another.rule)
}

/// Refuses a rendering under which `router` would give a request to the wrong rule.
pub fn check(
    router: Router,
    split: &Split,
    route: &Value,
    rivals: &[Value],
    rendered: &Rendered,
    lines: &dyn Fn(&Value) -> Vec<Line>,
) -> Result<(), Invalid> {
    let id = route.id();
    let own = lines(route);
    let mut others: Vec<Line> = rivals.iter().filter(|rival| rival.id() != id).flat_map(lines).collect();
    others.retain(|other| own.iter().any(|line| meeting(line, other).is_some()));
    let edited = rendered.edited.as_ref().map_or(route, |(edited, _)| edited);
    let written: Vec<Line> = [edited].into_iter().chain(&rendered.generated).flat_map(lines).collect();
    let mut after = Vec::new();
    for line in &written {
        let origin = rendered.origins.get(&(line.object.clone(), line.rule)).copied();
        let traced = Traced { line, origin: origin.or(Some(Origin { rule: line.rule, entry: None })) };
        // A route for some callers is not sent to a gateway.
        let is_for_callers = line.conditions.iter().any(|condition| matches!(condition.subject, Subject::Caller(_)));
        if traced.entry().is_none() || !is_for_callers || line.place.is_mesh() {
            after.push(traced);
        }
    }
    after.extend(others.iter().map(|line| Traced { line, origin: None }));

    for (index, one) in after.iter().take_while(|traced| traced.origin.is_some()).enumerate() {
        for another in &after[index..] {
            let Some((place, host)) = meeting(one.line, another.line) else { continue };
            let takes = |line: &Line| {
                line.place.covers(place)
                    && hosts::covers(&line.host, host)
                    && implies(one.line.conditions.iter().chain(&another.line.conditions), &line.conditions)
            };
            let before: Vec<&Line> = own.iter().chain(&others).filter(|line| takes(line)).collect();
            let Some(parent) = before.iter().copied().max_by_key(|line| &line.rank) else { continue };
            // The user's own routes tie here, so there is no outcome to preserve.
            let undecided = |line: &&Line| line.rank == parent.rank && !same_rule(line, parent);
            if before.iter().any(undecided) {
                continue;
            }
            let taking: Vec<&Traced<'_>> = after.iter().filter(|traced| takes(traced.line)).collect();
            let heirs = taking.iter().filter(|traced| match traced.origin {
                Some(origin) => parent.object == id && origin.rule == parent.rule,
                None => same_rule(traced.line, parent),
            });
            let due = heirs.max_by_key(|heir| (std::cmp::Reverse(heir.entry().unwrap_or(usize::MAX)), &heir.line.rank));
            let Some(due) = due else { continue };
            let astray = taking.iter().filter(|traced| traced.line.rank >= due.line.rank && !traced.is_like(due));
            if let Some(winner) = astray.max_by_key(|traced| &traced.line.rank) {
                return Err(refusal(router, split, parent, due, winner));
            }
        }
    }
    Ok(())
}

/// Where, and on which hosts, both may match one request.
fn meeting<'a>(one: &'a Line, another: &'a Line) -> Option<(&'a Place, &'a str)> {
    let places = [&one.place, &another.place];
    let place = places.into_iter().find(|place| places.iter().all(|wider| wider.covers(place)))?;
    let host = hosts::intersection(&one.host, &another.host)?;
    overlap(&one.conditions, &another.conditions).then_some((place, host))
}

fn refusal(router: Router, split: &Split, parent: &Line, due: &Traced<'_>, winner: &Traced<'_>) -> Invalid {
    let name = |traced: &Traced<'_>| match traced.origin {
        Some(Origin { entry: Some(entry), rule }) => format!("{} on rule {}", split.describe(entry), rule + 1),
        Some(Origin { entry: None, rule }) => format!("rule {}", rule + 1),
        None => traced.line.to_string(),
    };
    let siblings = winner.origin.zip(due.origin).is_some_and(|(winner, due)| winner.rule == due.rule);
    let remedy = if split.apart {
        "set `externallyManaged: true` on the canary route, or make the matches exclude each other"
    } else if siblings {
        "make their matches exclude each other, or change the order of `managedRoutes`"
    } else {
        "make the two matches exclude each other"
    };
    let winner_name = name(winner);
    let due_name = name(due);
    let message = if winner.line.rank == due.line.rank {
        format!("{winner_name} would tie with {due_name}, and {router} would pick either")
    } else if siblings {
        format!("{router} would rank {winner_name} above {due_name}, against the order of `managedRoutes`")
    } else {
        format!("on {router}, {winner_name} would take requests from {parent}")
    };
    Invalid::new(message, remedy)
}
