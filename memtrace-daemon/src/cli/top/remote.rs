//! Figures from a daemon, over its HTTP.

use std::{
    fs::File,
    io::{Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::feed::{Feed, Subject};
use crate::model::{Overview, SiteRow};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 64 << 20;
const MAX_TOKEN_BYTES: u64 = 4096;

pub struct Remote {
    name: String,
    addresses: Vec<SocketAddr>,
    token: Option<String>,
}

impl Remote {
    pub fn new(address: &str, token_file: Option<&Path>) -> Result<Self> {
        let name = address.trim_start_matches("http://").trim_end_matches('/');
        let addresses = name.to_socket_addrs().with_context(|| match name.parse::<u32>() {
            Ok(pid) => format!("'{name}' is not an address: for a process, write --pid {pid}"),
            Err(_) => format!("'{name}' is not an address like 127.0.0.1:9847"),
        })?;
        let token = token_file.map(read_token).transpose()?;
        Ok(Self { name: name.into(), addresses: addresses.collect(), token })
    }

    /// HTTP/1.0, so that the body is simply the rest of the connection.
    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let name = &self.name;
        let mut attempts = self.addresses.iter().map(|at| TcpStream::connect_timeout(at, PATIENCE));
        let mut stream = attempts.find_map(Result::ok).with_context(|| {
            format!("no daemon answers at {name}: start one, or watch one process with --pid PID")
        })?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let token = self.token.iter().map(|token| format!("Authorization: Bearer {token}\r\n"));
        let request =
            format!("GET {path} HTTP/1.0\r\nHost: {name}\r\n{}\r\n", String::from_iter(token));
        let mut response = String::new();
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.take(MAX_RESPONSE_BYTES).read_to_string(&mut response))
            .with_context(|| format!("no answer from {name}"))?;
        let foreign = || format!("what answers at {name} is not memtrace, or is another version");
        let (head, body) = response.split_once("\r\n\r\n").with_context(foreign)?;
        match head.split(' ').nth(1) {
            Some("200") => serde_json::from_str(body).with_context(foreign),
            Some("401") => bail!("{name} wants its token: name the file with --token-file"),
            Some("404") if path.starts_with("/sites") => bail!("this process has ended"),
            Some("503") => bail!("{name} is busy"),
            _ => bail!(foreign()),
        }
    }
}

fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TOKEN_BYTES).read_to_string(&mut text))
        .with_context(|| format!("cannot read the token in {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_word, "{} holds no token, which is one word of ASCII", path.display());
    Ok(token.into())
}

impl Feed for Remote {
    fn title(&self) -> String {
        self.name.clone()
    }

    fn overview(&mut self) -> Result<Overview> {
        self.get("/processes")
    }

    fn sites(&mut self, Subject { pid, memory }: Subject) -> Result<Vec<SiteRow>> {
        self.get(&format!("/sites?pid={pid}&memory={}", memory.name()))
    }
}
