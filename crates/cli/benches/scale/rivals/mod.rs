//! Laneway beside Argo Rollouts and Flagger. Each gets a lab of its own, with the same services on Istio's objects.

mod contestant;
mod lab;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use contestant::Contestant;
use lab::Stage;
pub use lab::serve;

use crate::Targets;

/// The first argument of this program, when it runs inside one contestant's lab.
pub const IN_LAB: &str = "contestant";

/// That program. It answers each stage that it is told with one figure.
struct Lab {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Lab {
    fn start(contestant: Contestant, size: usize) -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-cluster"));
        command.arg(std::env::current_exe().unwrap()).args([IN_LAB, &contestant.to_string(), &size.to_string()]);
        command.env("LAB_NO_NODE", "1").env_remove("LAB_DIR");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn tell(&mut self, stage: Stage) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{stage}").unwrap();
    }

    fn answer(&mut self) -> f64 {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().parse().expect("a lab has failed")
    }

    fn ask(&mut self, stage: Stage) -> f64 {
        self.tell(stage);
        let figure = self.answer();
        println!("  {stage}: {figure:.3}");
        figure
    }
}

/// Its lab ends with its input.
impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

fn at_once(labs: &mut [Lab; 3], stage: Stage) -> [f64; 3] {
    labs.iter_mut().for_each(|lab| lab.tell(stage));
    let figures = labs.each_mut().map(Lab::answer);
    println!("{stage}: {figures:.3?}");
    figures
}

pub fn compare(size: usize, targets: &mut Targets) {
    if Contestant::ALL.iter().any(|contestant| contestant.program().is_none()) {
        return println!(
            "NOT MEASURED beside the others: give ARGO_ROLLOUTS and FLAGGER, the paths of their controllers"
        );
    }
    println!("\n# {size} services beside Argo Rollouts and Flagger");
    let mut labs = Contestant::ALL.map(|contestant| Lab::start(contestant, size));
    at_once(&mut labs, Stage::Open);
    let without_any = at_once(&mut labs, Stage::Rest);
    // What is timed has the machine to itself, but for the controllers at rest. Flagger, which never rests, comes last.
    let timed = [0, 1, 2].map(|at| {
        println!("{}", Contestant::ALL[at]);
        [Stage::TakeOn, Stage::Release, Stage::Abort, Stage::AbortAtStart].map(|stage| labs[at].ask(stage))
    });
    let resting = at_once(&mut labs, Stage::Rest);
    let memory = at_once(&mut labs, Stage::Memory);
    let of_each = |stage: usize| timed.map(|figures| figures[stage]);
    let mut check = |what: &str, [ours, argo, flagger]: [f64; 3], is_met: fn(f64) -> bool| {
        let ratio = ours / argo.min(flagger);
        let said =
            format!("{what}: {ours:.3}, against Argo's {argo:.3} and Flagger's {flagger:.3}; {ratio:.2} of the better");
        targets.check(said, (0.0..).contains(&ratio) && is_met(ratio));
    };
    check("seconds to take on all", of_each(0), |ratio| ratio <= 0.5);
    check("% of a core at rest", [0, 1, 2].map(|at| resting[at] - without_any[at]), |ratio| ratio <= 0.1);
    check("peak memory in MiB", memory, |ratio| ratio <= 1.0 / 3.0);
    check("writes for a release of five steps", of_each(1), |ratio| ratio < 1.0);
    check("seconds from an abort to the route's change", of_each(2), |ratio| ratio <= 0.5);
    check("the same from a start", of_each(3), |ratio| ratio <= 0.5);
}
