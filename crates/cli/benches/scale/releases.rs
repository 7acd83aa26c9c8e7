//! Many releases at once, from the first new template to the last promotion.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::{
    Targets, eventually,
    plane::Plane,
    process::api_server_cpu,
    ratio,
    shops::{DRAIN, PAUSE, Shop},
};

const RELEASES: usize = 500;

pub async fn measure(plane: &Plane, targets: &mut Targets) {
    // Three pauses, stable's drain at 100%, and that of the canary's Service after the hand-over.
    let waits = PAUSE * 3 + DRAIN * 2;
    let (promoted, writes) = (["releases_total", "Promoted"], ["api_writes_total"]);
    let (before, written, cpu) = (plane.metric(&promoted).await, plane.metric(&writes).await, plane.laneway().cpu());
    let (began, api_cpu) = (Instant::now(), api_server_cpu());
    stream::iter(0..RELEASES).for_each_concurrent(8, async |at| Shop::numbered(at).deploy(&plane.api).await).await;
    let have_ended = async || (plane.metric(&promoted).await == before + RELEASES).then(|| began.elapsed());
    let took = eventually("all are promoted", Duration::from_secs(2), have_ended).await;
    let (written, cpu) = ((plane.metric(&writes).await - written) / RELEASES, plane.laneway().cpu() - cpu);
    let slower = ratio(took, waits);
    targets.check(
        format!("{RELEASES} releases take {took:.0?}, {slower:.2} times their waits of {waits:?}"),
        slower <= 1.2,
    );
    targets.check(format!("each made {written} writes"), written <= 30);
    println!("the controller used {cpu:.0?} of a core in all, and the API server {:.0?}", api_server_cpu() - api_cpu);
}
