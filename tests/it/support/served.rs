use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Project;

/// `serve` on a free loopback port, until this is dropped.
pub struct Served {
    pub child: Child,
    address: String,
    log: Arc<Mutex<String>>,
}

impl Project {
    pub fn serve(&self, team: &str, flags: &[&str]) -> Served {
        let mut command =
            self.command(&[&["serve", team, "--listen", "127.0.0.1:0"], flags].concat());
        let mut child = command
            .env("CRUMB_TOKEN", "caller")
            .env("CRUMB_STAFF_TOKEN", "staff")
            .spawn()
            .unwrap();

        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let address = first
            .split_once("http://")
            .unwrap_or_else(|| panic!("it did not start: {first}"))
            .1
            .into();

        let log = Arc::<Mutex<String>>::default();
        let written = log.clone();
        std::thread::spawn(move || {
            lines.for_each(|line| written.lock().unwrap().push_str(&(line + "\n")))
        });
        Served {
            child,
            address,
            log,
        }
    }
}

impl Served {
    /// Sends a request, and leaves the answer unread. A null body makes it a GET.
    pub fn send(&self, token: &str, path: &str, headers: &[&str], body: &Value) -> TcpStream {
        let (method, body) = if body.is_null() {
            ("GET", String::new())
        } else {
            ("POST", body.to_string())
        };
        let headers: String = headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();

        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(std::time::Duration::from_secs(60)))
            .unwrap();
        let length = body.len();
        write!(
            stream,
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        stream
    }

    /// The status, and the body as JSON or as a string.
    pub fn ask_as(&self, token: &str, path: &str, headers: &[&str], body: &Value) -> (u16, Value) {
        let mut answer = String::new();
        self.send(token, path, headers, body)
            .read_to_string(&mut answer)
            .expect("the server hangs");

        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (
            head[9..12].parse().unwrap(),
            serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        )
    }

    pub fn post(&self, path: &str, headers: &[&str], body: Value) -> (u16, Value) {
        self.ask_as("caller", path, headers, &body)
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        self.ask_as("staff", path, &[], &Value::Null)
    }

    pub fn run(&self, message: &str, session: &str) -> Value {
        self.post(
            "/v1/runs",
            &[],
            json!({"message": message, "session": session}),
        )
        .1
    }

    /// Sends the conversation with one more message as an OpenAI client does, and adds the answer to it.
    pub fn chat(&self, conversation: &mut Vec<Value>, message: &str) -> (u16, Value) {
        conversation.push(json!({"role": "user", "content": message}));
        let (status, body) = self.post(
            "/v1/chat/completions",
            &[],
            json!({"messages": conversation}),
        );
        conversation.extend(body.pointer("/choices/0/message").cloned());
        (status, body)
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        super::signal(&self.child, "TERM");
        let _ = self.child.wait();
    }
}
