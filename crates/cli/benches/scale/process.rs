//! The programs that are measured.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

pub struct Process {
    child: Child,
    log: PathBuf,
    pub began: Instant,
}

pub fn in_lab(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("LAB_DIR").expect("run this with `make bench`")).join(name)
}

/// The words of `line` hold no spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let program = words.next().unwrap();
    let mut command = Command::new(if program == "laneway" { env!("CARGO_BIN_EXE_laneway") } else { program });
    command.args(words).env("KUBECONFIG", in_lab("kubeconfig"));
    command
}

pub fn run(line: &str, input: &str) -> String {
    let mut child = command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Process {
    pub fn start(name: &str, command: &mut Command) -> Self {
        let log = in_lab("log").join(name);
        let file = File::create(&log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { child, log, began: Instant::now() }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The most that it has ever had resident, in MiB.
    pub fn peak(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn cpu(&self) -> Duration {
        cpu_of(self.child.id())
    }
}

fn cpu_of(process: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    Duration::from_millis(10 * ticks.map(|count| count.parse::<u64>().unwrap()).sum::<u64>())
}

/// The lab numbers its processes apart, so its API server is found among those that share its network.
pub fn api_server_cpu() -> Duration {
    let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let is_it = |process: &String| {
        fs::read_to_string(format!("/proc/{process}/comm")).is_ok_and(|name| name.trim() == "kube-apiserver")
            && network(process) == network("self")
    };
    let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    cpu_of(processes.find(is_it).unwrap().parse().unwrap())
}

/// The writes of ServiceAccounts that the API server logs from now on.
pub struct Audit(u64);

impl Audit {
    pub fn begin() -> Self {
        Self(fs::metadata(in_lab("log/audit")).map_or(0, |log| log.len()))
    }

    pub fn lines(&self) -> Vec<String> {
        let mut log = File::open(in_lab("log/audit")).unwrap();
        log.seek(SeekFrom::Start(self.0)).unwrap();
        BufReader::new(log).lines().map(Result::unwrap).collect()
    }
}

/// It gets time to give up its lease.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let _ = self.child.wait();
    }
}
