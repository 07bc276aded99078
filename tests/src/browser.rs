//! Headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Child, TIME_LIMIT, debian, or_fail};

/// WebDriver's codes for keys that type no character.
pub mod key {
    pub const ENTER: char = '\u{e007}';
    pub const ESCAPE: char = '\u{e00c}';
    pub const DOWN: char = '\u{e015}';
}

/// Dropping it ends the driver's process group, and with it the browser.
pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Child,
    _profile: TempDir,
}

impl Browser {
    #[track_caller]
    pub fn start() -> Self {
        debian(&["chromium", "chromium-driver"]);
        let profile = or_fail(TempDir::with_prefix("memtrace-browser-"));
        let mut driver = Child::spawn(
            Command::new("chromedriver").arg("--port=0").env("TMPDIR", profile.path()),
        );
        let port = driver.expect("started successfully on port ");
        let address =
            (Ipv4Addr::LOCALHOST, or_fail(port.trim_end_matches('.').parse::<u16>())).into();

        let flags = "--headless --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run \
                     --disable-background-networking --disable-component-update --disable-sync \
                     --window-size=1400,1600";
        let mut flags: Vec<_> = flags.split(' ').collect();
        // Chromium refuses to run as root inside its sandbox.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
            "timeouts": {"script": TIME_LIMIT.as_millis() as u64},
        });
        let reply =
            or_fail(post(address, "/session", json!({"capabilities": {"alwaysMatch": wishes}})));
        let session = reply["sessionId"].as_str().unwrap_or_default().to_owned();
        Self { address, session, _driver: driver, _profile: profile }
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        or_fail(post(self.address, &format!("/session/{}/{path}", self.session), body))
    }

    /// Loads a file afresh, and returns once its scripts have run.
    #[track_caller]
    pub fn open(&self, file: &Path, fragment: &str) {
        self.command("url", json!({"url": "about:blank"}));
        self.command("url", json!({"url": format!("file://{}{fragment}", file.display())}));
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that a CSS selector finds, with its words spaced singly.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.evaluate(&format!("{all}.map(e => e.innerText.trim().replace(/\\s+/g, ' '))"));
        or_fail(serde_json::from_value(texts))
    }

    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// The first element that a CSS selector finds and whose text contains `text`.
    #[track_caller]
    fn find(&self, selector: &str, text: &str) -> Value {
        let (selector, text) = (json!(selector), json!(text));
        let all = format!("[...document.querySelectorAll({selector})]");
        let found = self.evaluate(&format!("{all}.find(e => e.textContent.includes({text}))"));
        assert!(found.is_object(), "no {selector} has the text {text}");
        found
    }

    #[track_caller]
    fn on_element(&self, element: &Value, action: &str, body: Value) {
        let id = element.as_object().and_then(|element| element.values().next()?.as_str());
        self.command(&format!("element/{}/{action}", id.unwrap_or_default()), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.on_element(&self.find(selector, text), "click", json!({}));
    }

    /// Focuses an element and types.
    #[track_caller]
    pub fn type_into(&self, selector: &str, keys: &str) {
        self.on_element(&self.find(selector, ""), "value", json!({"text": keys}));
    }

    /// Drags between two points, given in pixels to the right of an element's centre.
    #[track_caller]
    pub fn drag(&self, selector: &str, from: i32, to: i32) {
        let origin = self.find(selector, "");
        let step = |x: i32| json!({"type": "pointerMove", "origin": origin, "x": x, "y": 0});
        let press = |action: &str| json!({"type": action, "button": 0});
        let actions = [step(from), press("pointerDown"), step(to), press("pointerUp")];
        self.command(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        );
    }

    /// Checks that no script failed, and that nothing was refused or fetched in vain.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        assert_eq!(self.command("se/log", json!({"type": "browser"})), json!([]));
    }
}

/// ChromeDriver keeps its connections open, so the reply's length says where it ends.
fn post(address: SocketAddr, path: &str, body: Value) -> Result<Value> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    let body = body.to_string();
    let head = format!("POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(reader.read_line(&mut head)? > 0, "ChromeDriver hung up on {path}");
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:"));
    let length = length.context("a reply has no length")?.trim().parse()?;
    let mut reply: Value = serde_json::from_reader(reader.take(length))?;
    ensure!(head.starts_with("http/1.1 200"), "{path} failed: {}", reply["value"]["message"]);
    Ok(reply["value"].take())
}
