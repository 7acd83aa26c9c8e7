//! One server that stands for every pod, and a client that finds out which of them answers.

use std::time::{Duration, Instant};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

pub const POD_PORT: u16 = 9000;
const MOST_REQUESTS: usize = 60_000;

async fn head(stream: &mut TcpStream) -> Option<String> {
    let mut head = Vec::new();
    // Only a refusal has a body, and no more is asked on its connection.
    while !head.windows(4).any(|end| end == b"\r\n\r\n") {
        stream.read_buf(&mut head).await.ok().filter(|read| *read > 0)?;
    }
    String::from_utf8(head).ok()
}

/// Each answer names the address that was called.
pub async fn serve() {
    let listener = TcpListener::bind(("0.0.0.0", POD_PORT)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let pod = stream.local_addr().unwrap().ip();
            let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 0\r\nx-pod: {pod}\r\n\r\n");
            tokio::spawn(async move {
                while head(&mut stream).await.is_some() && stream.write_all(answer.as_bytes()).await.is_ok() {}
            });
        }
    });
}

/// Empty, if nothing answers.
pub async fn page(port: u16, path: &str) -> String {
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    let client = client.build_http::<http_body_util::Empty<bytes::Bytes>>();
    let Ok(response) = client.get(format!("http://127.0.0.1:{port}{path}").parse().unwrap()).await else {
        return String::new();
    };
    let body = http_body_util::BodyExt::collect(response.into_body()).await.unwrap().to_bytes();
    String::from_utf8_lossy(&body).into_owned()
}

pub struct Client {
    stream: TcpStream,
    request: String,
}

impl Client {
    pub async fn connect(port: u16, host: &str) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        Self { stream, request: format!("GET / HTTP/1.1\r\nhost: {host}\r\n\r\n") }
    }

    /// Nothing, if no pod answers.
    pub async fn pod(&mut self) -> Option<String> {
        self.stream.write_all(self.request.as_bytes()).await.unwrap();
        let head = head(&mut self.stream).await?.to_lowercase();
        head.lines().find_map(|line| line.strip_prefix("x-pod: ")).map(str::to_owned)
    }

    /// Makes the change under a request each millisecond or so, and returns when the pod that `is_left` last answered.
    pub async fn time(&mut self, change: impl Future<Output = ()>, is_left: impl Fn(&str) -> bool) -> Duration {
        let began = Instant::now();
        let asking = async {
            let (mut last, mut others) = (Duration::ZERO, 0);
            for _ in 0..MOST_REQUESTS {
                let pod = self.pod().await.expect("a request failed");
                (last, others) = if is_left(&pod) { (began.elapsed(), 0) } else { (last, others + 1) };
                if others == 10 {
                    return last;
                }
                tokio::time::sleep(Duration::from_micros(1)).await;
            }
            panic!("the change had no effect");
        };
        tokio::join!(change, asking).1
    }
}
