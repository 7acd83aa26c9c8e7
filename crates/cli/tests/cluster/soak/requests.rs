//! A steady load that goes on while the API server is away, and tells apart the failures that a fault carries.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::support::*;

const PAUSE: Duration = Duration::from_millis(150);
const PATIENCE: Duration = Duration::from_secs(10);
/// More than an hour's worth.
const MOST_REQUESTS: usize = 50_000;

#[derive(Default)]
pub struct Count {
    sent: usize,
    /// Since the last failure.
    pub answered: usize,
    /// A pod on its way has been killed, and is not yet back or out of the way.
    pub is_excused: bool,
    carried: usize,
    others: Vec<String>,
    is_over: bool,
}

pub struct Customer {
    pub namespace: String,
    pub by_envoy: bool,
    pub count: Arc<Mutex<Count>>,
    thread: JoinHandle<()>,
}

fn request(router: SocketAddr, host: &str) -> io::Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect_timeout(&router, PATIENCE)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET / HTTP/1.1\r\nhost: {host}.test\r\nconnection: close\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    if answer.starts_with("HTTP/1.1 200") { Ok(()) } else { Err(io::Error::other(answer.replace("\r\n", " "))) }
}

impl Customer {
    /// `router` is the namespace and name of its Service.
    pub fn start(router: (&str, &str), namespace: &str) -> Self {
        let ip = get(router.0, &format!("services/{}", router.1))["spec"]["clusterIP"].text().parse().unwrap();
        let (address, host, count) = (SocketAddr::new(ip, 80), namespace.to_owned(), Arc::<Mutex<Count>>::default());
        let mut in_a_row = 0;
        eventually("its route to serve", || {
            in_a_row = if request(address, &host).is_ok() { in_a_row + 1 } else { 0 };
            in_a_row == 5
        });
        let shared = count.clone();
        let thread = thread::spawn(move || {
            for _ in 0..MOST_REQUESTS {
                thread::sleep(PAUSE);
                let (outcome, count) = (request(address, &host), &mut *shared.lock().unwrap());
                (count.sent, count.answered) = (count.sent + 1, if outcome.is_ok() { count.answered + 1 } else { 0 });
                match outcome {
                    _ if count.is_over => return,
                    Ok(()) => {}
                    Err(_) if count.is_excused => count.carried += 1,
                    Err(error) => {
                        let failure = format!("{:.1}: {host}: {error}", jiff::Timestamp::now());
                        if count.others.len() < 10 {
                            println!("{failure}");
                        }
                        count.others.push(failure);
                    }
                }
            }
            panic!("the load has run out");
        });
        Self { namespace: namespace.to_owned(), by_envoy: router.1 != "traefik", count, thread }
    }
}

/// How many requests were sent, how many failed with a killed pod, and the other failures.
pub fn end(customers: Vec<Customer>) -> (usize, usize, Vec<String>) {
    let (mut sent, mut carried, mut others) = (0, 0, Vec::new());
    for Customer { count, thread, .. } in customers {
        count.lock().unwrap().is_over = true;
        thread.join().unwrap();
        let count = count.lock().unwrap();
        (sent, carried) = (sent + count.sent, carried + count.carried);
        others.extend(count.others.clone());
    }
    (sent, carried, others)
}
