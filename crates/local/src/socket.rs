//! HTTP on the sockets of a state folder.

use std::io;

use axum::http::StatusCode;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;

use crate::folder::Folder;

/// One request on one of the folder's sockets.
pub async fn exchange(
    folder: &Folder,
    socket: &str,
    method: &str,
    path: &str,
    body: Vec<u8>,
) -> io::Result<(StatusCode, Bytes)> {
    let stream = TokioIo::new(folder.connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("host", "localhost")
        .header("content-type", "application/json");
    let response = sender
        .send_request(request.body(Full::new(Bytes::from(body))).map_err(io::Error::other)?)
        .await
        .map_err(io::Error::other)?;
    Ok((response.status(), response.into_body().collect().await.map_err(io::Error::other)?.to_bytes()))
}
