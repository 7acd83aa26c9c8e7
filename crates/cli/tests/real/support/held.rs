//! One keep-alive connection and one gRPC stream, neither of which is ever made again.

use std::{convert::Infallible, net::SocketAddr};

use bytes::Bytes;
use futures::channel::mpsc;
use http::Request;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

pub struct Held {
    host: String,
    connection: http1::SendRequest<Empty<Bytes>>,
    sent: mpsc::UnboundedSender<Result<Frame<Bytes>, Infallible>>,
    echoed: Incoming,
}

impl Held {
    /// The backend echoes a stream whose path ends in `/Chat`.
    pub async fn open(address: SocketAddr, host: &str, authorization: &str) -> Self {
        let connect = async || {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            TokioIo::new(stream)
        };
        let (connection, driver) = http1::handshake(connect().await).await.unwrap();
        tokio::spawn(driver);
        let (mut channel, driver) = http2::handshake(TokioExecutor::new(), connect().await).await.unwrap();
        tokio::spawn(driver);
        let (sent, messages) = mpsc::unbounded();
        let call = Request::post(format!("http://{host}/shop.Cart/Chat")).header("content-type", "application/grpc");
        let call = call.header("authorization", authorization).body(StreamBody::new(messages)).unwrap();
        let answer = channel.send_request(call).await.unwrap();
        assert!(answer.headers().get("grpc-status").is_none(), "{answer:?}");
        Self { host: host.to_owned(), connection, sent, echoed: answer.into_body() }
    }

    /// Uses both, and returns the status of the request.
    pub async fn get(&mut self, path: &str, authorization: &str) -> u16 {
        let message = Bytes::from_static(b"\0\0\0\0\x01m");
        self.sent.unbounded_send(Ok(Frame::data(message.clone()))).unwrap();
        let echo = self.echoed.frame().await.expect("the stream has ended").unwrap();
        assert_eq!(echo.into_data().expect("the stream has ended"), message);
        self.connection.ready().await.expect("the connection was closed");
        let request = Request::get(path).header("host", &self.host).header("authorization", authorization);
        let (head, body) =
            self.connection.send_request(request.body(Empty::new()).unwrap()).await.unwrap().into_parts();
        body.collect().await.unwrap();
        assert!(!head.headers.contains_key("connection"), "{head:?}");
        head.status.as_u16()
    }
}
