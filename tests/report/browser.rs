//! Headless Chromium, driven over its DevTools pipe.
// The benchmark uses only part of this.
#![allow(dead_code)]

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1280,800";

pub struct Browser {
    chromium: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    profile: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        let program = which::which("chromium").expect("chromium is on PATH");
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        // Chromium takes commands on descriptor 3 and answers on 4.
        command
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .arg(program)
            .args(FLAGS.split_whitespace());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg("about:blank");
        let log = std::fs::File::create(profile.path().join("stderr")).unwrap();
        let mut chromium = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let replies = BufReader::new(chromium.stdout.take().unwrap());
        let mut browser = Browser {
            chromium,
            replies,
            session: None,
            calls: 0,
            events: Vec::new(),
            profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Returns once the page has been painted.
    pub fn open(&mut self, page: &Path) {
        self.events.clear();
        let loader = self.call(
            "Page.navigate",
            json!({"url": format!("file://{}", page.display())}),
        )["loaderId"]
            .clone();
        let is_shown = |event: &Value| {
            event["method"] == "Page.frameNavigated"
                && event["params"]["frame"]["loaderId"] == loader
        };
        while !self
            .events
            .iter()
            .skip_while(|event| !is_shown(event))
            .any(|event| event["method"] == "Page.loadEventFired")
        {
            let event = self.receive();
            self.events.push(event);
        }
        self.eval("null");
    }

    /// The value of a JavaScript expression, once any pending paint is done.
    pub fn eval(&mut self, expression: &str) -> Value {
        let expression = format!("new Promise(requestAnimationFrame).then(() => ({expression}))");
        let result = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "awaitPromise": true, "returnByValue": true}),
        );
        assert!(
            result["exceptionDetails"].is_null(),
            "{expression}: {result}"
        );
        result["result"]["value"].clone()
    }

    /// The text of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = format!(
            "[...document.querySelectorAll({selector:?})].map(e => e.textContent.trim().replace(/\\s+/g, ' '))"
        );
        serde_json::from_value(self.eval(&texts)).unwrap()
    }

    /// The point at these shares of an element's width and height, once it is scrolled into view.
    pub fn point(&mut self, selector: &str, across: f64, down: f64) -> [f64; 2] {
        let place = format!(
            "(e => (e.scrollIntoView({{block: 'center'}}), e = e.getBoundingClientRect(), \
             [e.x + e.width * {across}, e.y + e.height * {down}]))(document.querySelector({selector:?}))"
        );
        serde_json::from_value(self.eval(&place)).unwrap()
    }

    pub fn hover(&mut self, [x, y]: [f64; 2]) {
        self.call(
            "Input.dispatchMouseEvent",
            json!({"type": "mouseMoved", "x": x, "y": y}),
        );
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        for (kind, [x, y], buttons) in [
            ("mousePressed", from, 1),
            ("mouseMoved", to, 1),
            ("mouseReleased", to, 0),
        ] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "buttons": buttons, "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn click(&mut self, selector: &str) {
        let centre = self.point(selector, 0.5, 0.5);
        self.drag(centre, centre);
    }

    /// Gives a field a value, as typing or choosing would.
    pub fn fill(&mut self, selector: &str, value: &str) {
        self.eval(&format!("(e => (e.value = {value:?}, e.dispatchEvent(new Event('input'))))(document.querySelector({selector:?}))"));
    }

    /// Console messages, exceptions, and requests for anything but the page, since it was opened.
    pub fn complaints(&mut self) -> Vec<Value> {
        self.eval("null");
        let is_complaint = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_complaint).cloned().collect()
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.chromium
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{message}\0").as_bytes())
            .unwrap();
        loop {
            let mut reply = self.receive();
            if reply["id"] == self.calls {
                assert!(reply["error"].is_null(), "{method}: {reply}");
                return reply["result"].take();
            }
            self.events.push(reply);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        let log = || std::fs::read_to_string(self.profile.path().join("stderr")).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium ended:\n{}", log());
        serde_json::from_slice(&message).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends, with all its processes, when its pipe closes.
        drop(self.chromium.stdin.take());
        let _ = std::io::copy(&mut self.replies, &mut std::io::sink());
        let _ = self.chromium.wait();
    }
}
