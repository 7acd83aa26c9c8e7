//! What `validate`, `plan` and `explain` start from.

use std::path::PathBuf;

use laneway_api::{problem::Problem, rollout::Rollout};
use laneway_kubernetes::{Preview, Snapshot};
use laneway_manifest as manifest;
use laneway_manifest::Source;
use laneway_validate::Setup;

use crate::{
    arguments::{Place, Sources},
    output::{self, Failure},
    target::connect,
};

pub struct Reading {
    pub setup: Setup,
    pub preview: Preview,
    /// Those of the files, or without files those of the cluster.
    pub rollouts: Vec<Rollout>,
    pub problems: Vec<Problem>,
}

impl Reading {
    /// With `routes_only`, what has no bearing on the routes is a warning at most.
    pub async fn of(sources: &Sources, place: &Place, routes_only: bool) -> Result<Self, Failure> {
        if sources.paths.is_empty() && place.state.is_some() {
            return Err(Failure::usage("this command reads a local instance from its files", "give `-f PATH`"));
        }
        let mut snapshot = None;
        if sources.live || sources.paths.is_empty() {
            let cluster = connect(place).await?;
            let namespace = place.namespace.as_deref().unwrap_or(cluster.namespace());
            snapshot = Some(Snapshot::take(&cluster, (!place.all_namespaces).then_some(namespace)).await?);
        }
        Ok(Self::from(manifest::gather(&sources.paths), sources.paths.first(), snapshot, routes_only))
    }

    /// The errors in some text, such as a step that the router cannot take.
    pub fn errors_in(text: &str) -> Vec<Problem> {
        let files = Ok(vec![Source { text: text.to_owned(), ..Source::default() }]);
        Self::from(files, Some(&PathBuf::new()), None, false).problems.into_iter().filter(Problem::is_error).collect()
    }

    /// `path` is the first that was given.
    fn from(
        files: Result<Vec<Source>, Vec<Problem>>,
        path: Option<&PathBuf>,
        snapshot: Option<Snapshot>,
        routes_only: bool,
    ) -> Self {
        let mut preview = None;
        let (setup, mut problems) = match files {
            Ok(files) => Setup::read_with(&files, Setup::seems_local, |manifests, rollout| {
                preview.get_or_insert_with(|| Preview::new(manifests, snapshot.as_ref())).problems(rollout, routes_only)
            }),
            Err(problems) => (Setup::default(), problems),
        };
        let preview = preview.unwrap_or_else(|| Preview::new(&setup.manifests, snapshot.as_ref()));
        let mut rollouts = Vec::from_iter(setup.manifests.rollouts.values().cloned());
        match path {
            None => {
                rollouts = preview.rollouts();
                problems.extend(rollouts.iter().flat_map(|rollout| preview.problems(rollout, routes_only)));
            }
            Some(path) if problems.is_empty() && setup.manifests.ids().next().is_none() && !routes_only => {
                let message = "there is no object here that Laneway reads";
                problems.push(Problem::in_file(path.display().to_string(), message, "check the path").warning());
            }
            Some(_) => {}
        }
        if !setup.local && !problems.iter().any(|problem| problem.is_error() && problem.object.is_none()) {
            let is_asked = |problem: &Problem| {
                path.is_none()
                    || problem.object.as_ref().is_some_and(|id| {
                        setup.manifests.ids().any(|own| (&own.kind, &own.key.name) == (&id.kind, &id.key.name))
                    })
            };
            let found =
                preview.built_in_problems().into_iter().filter(is_asked).map(|problem| setup.manifests.locate(problem));
            // In a cluster one that has a fault is set aside, and the others' routes can still be told.
            let found = Vec::from_iter(
                found.filter(|one| !problems.contains(one)).map(|one| if routes_only { one.warning() } else { one }),
            );
            problems.extend(found);
        }
        problems.extend(snapshot.into_iter().flat_map(|snapshot| snapshot.warnings));
        Self { setup, preview, rollouts, problems }
    }

    /// Reports the problems, and fails if the routes cannot be told for them, or no Rollout has that step.
    pub fn sound(self, step: Option<usize>) -> Result<Self, Failure> {
        if self.problems.iter().any(Problem::is_error) {
            return Err(self.problems.into());
        }
        self.problems.iter().for_each(output::complain);
        let most = self.rollouts.iter().map(|rollout| rollout.spec.all_steps().len()).max().unwrap_or(0);
        match step.filter(|step| *step > most) {
            Some(step) => {
                Err(Failure::usage(format!("no Rollout has a step {step}"), format!("give `--step` from 0 to {most}")))
            }
            None => Ok(self),
        }
    }
}
