//! Binds `DESCRIPTION`, `SCHEMA` and `run` in lib.rs to the world in wit/tool.wit. Outside WebAssembly,
//! as under `cargo test`, every function that needs a capability is refused.

use std::collections::BTreeMap;

#[cfg_attr(target_arch = "wasm32", path = "abi.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "native.rs")]
mod host;

#[derive(Clone, Copy, Debug)]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

/// An HTTP request. `{NAME}` in the URL or in a header becomes the secret of that name.
#[derive(Debug, Default)]
pub struct Request<'a> {
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<&'a [u8]>,
    pub timeout_ms: Option<u32>,
}

/// An HTTP response. The names of its headers are in lower case.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

static CONTEXT: std::sync::OnceLock<String> = std::sync::OnceLock::new();

/// A JSON object with the call's execution_id, session_id, principal and idempotency_key.
pub fn context() -> Option<&'static str> {
    CONTEXT.get().map(String::as_str)
}

/// Writes to the sidecar's log.
pub fn log(level: Level, message: &str) {
    host::log(level, message)
}

/// Milliseconds since 1970. `SystemTime::now` cannot be used instead.
pub fn now_millis() -> u64 {
    host::now_millis()
}

/// Reads a text file in the workspace, unless it is missing or not granted.
pub fn read_file(path: &str) -> Option<String> {
    host::read_file(path)
}

/// Sends one request. Any status is a response, not an error.
pub fn http(request: &Request) -> Result<Response, String> {
    host::http(request)
}

/// Calls another tool, and gives its JSON output or else its text.
pub fn invoke(alias: &str, params: &serde_json::Value) -> Result<String, String> {
    host::invoke(alias, &params.to_string())
}

/// Whether a secret can be used.
pub fn secret_exists(name: &str) -> bool {
    host::secret_exists(name)
}
