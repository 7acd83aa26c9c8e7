//! On PATH, this makes `kubectl laneway` work.

fn main() -> std::process::ExitCode {
    laneway::main("kubectl laneway")
}
