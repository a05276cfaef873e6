//! The probe as the lib.rs of guest/_rust.

pub mod sidecar;

use serde_json::{json, Value};
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

pub const DESCRIPTION: &str = "Does what op says.";
pub const SCHEMA: &str = r#"{"type":"object","properties":{"op":{"type":"string"},"n":{"type":"integer"}},"required":["op"],"additionalProperties":true}"#;

static CALLS: AtomicU32 = AtomicU32::new(0);

pub fn run(p: Value) -> Result<Value, String> {
    let (text, n) = (p["text"].as_str().unwrap_or(""), p["n"].as_u64().unwrap_or(1));
    Ok(match p["op"].as_str().unwrap() {
        "echo" => json!(text.repeat(n as usize)),
        "fail" => return Err(text.into()),
        "context" => json!(sidecar::context()),
        "count" => json!(CALLS.fetch_add(1, Ordering::Relaxed) + 1),
        "log" => json!(sidecar::log(sidecar::Level::Warn, text)),
        "now" => json!(sidecar::now_millis()),
        "read" => json!(sidecar::read_file(text)),
        "secret" => json!(sidecar::secret_exists(text)),
        "invoke" => json!(sidecar::invoke(text, &p["params"])?),
        "http" => {
            let headers: Vec<_> = p["headers"].as_object().into_iter().flatten().map(|(k, v)| (k.as_str(), v.as_str().unwrap())).collect();
            let r = sidecar::http(&sidecar::Request {
                method: p["method"].as_str().unwrap_or("GET"),
                url: text,
                headers: &headers,
                body: p["body"].as_str().map(str::as_bytes),
                timeout_ms: p["timeout"].as_u64().map(|t| t as u32),
            })?;
            json!({"status": r.status, "echo": r.headers["echo"], "body": String::from_utf8_lossy(&r.body)})
        }
        "panic" => panic!("{text}"),
        "loop" => loop {
            black_box(());
        },
        "hog" => loop {
            black_box(vec![1u8; 1 << 20].leak());
        },
        op => return Err(format!("unknown op {op}")),
    })
}
