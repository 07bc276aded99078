//! A small HTTP client for servers that a test started.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::{Context, Result};

use crate::{TIME_LIMIT, or_fail};

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    head: String,
}

#[track_caller]
pub fn get(address: SocketAddr, path: &str) -> Response {
    or_fail(request(address, "GET", path, &[]))
}

/// Sends a request without a body. Each header is a whole line, such as `Accept: text/plain`.
pub fn request(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[&str],
) -> Result<Response> {
    let mut stream = TcpStream::connect(address).with_context(|| format!("reaching {address}"))?;
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    // Version 1.0 rules out chunks, and ends the body by closing the connection.
    let request = format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n");
    stream.write_all(request.as_bytes())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    let end = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no HTTP reply")?;
    let head = String::from_utf8_lossy(&reply[..end]).into_owned();
    let status = head.split(' ').nth(1).context("no HTTP status")?.parse()?;
    Ok(Response { status, body: reply.split_off(end + 4), head })
}

/// Percent-encodes the value of a query parameter.
pub fn encode(value: &str) -> String {
    value.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// A loopback address that was free a moment ago, for a server that cannot pick its own.
#[track_caller]
pub fn free_address() -> SocketAddr {
    or_fail(TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()))
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(header, _)| header.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Checks that the status is 200.
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.text());
        self
    }
}
