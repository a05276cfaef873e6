//! A tool that does what its argument "op" says. The test writes wit/ before it builds this.

use serde_json::{json, Value};
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

wit_bindgen::generate!({ world: "sandboxed-tool", path: "wit" });

#[cfg(any(feature = "near", feature = "near-old"))]
use {exports::near::agent::tool, near::agent::host};
#[cfg(not(any(feature = "near", feature = "near-old")))]
use {exports::toolsidecar::sandbox::tool, toolsidecar::sandbox::host};

static CALLS: AtomicU32 = AtomicU32::new(0);

struct Probe;
export!(Probe);

impl tool::Guest for Probe {
    fn description() -> String {
        "Does what op says.".into()
    }

    fn schema() -> String {
        r#"{"type":"object","properties":{"op":{"type":"string"},"n":{"type":"integer"}},"required":["op"],"additionalProperties":true}"#.into()
    }

    fn execute(request: tool::Request) -> tool::Response {
        let params: Value = serde_json::from_str(&request.params).unwrap();
        match run(&params, request.context) {
            Ok(output) if params["shout"] == true => tool::Response { output: Some(output.to_string().to_uppercase()), error: None },
            Ok(output) => tool::Response { output: Some(output.to_string()), error: None },
            Err(error) => tool::Response { output: None, error: Some(error) },
        }
    }
}

fn run(p: &Value, context: Option<String>) -> Result<Value, String> {
    let (text, n) = (p["text"].as_str().unwrap_or(""), p["n"].as_u64().unwrap_or(1));
    Ok(match p["op"].as_str().unwrap() {
        "echo" => json!(text.repeat(n as usize)),
        "fail" => return Err(text.into()),
        "context" => json!(context),
        "count" => json!(CALLS.fetch_add(1, Ordering::Relaxed) + 1),
        "log" => json!((0..n).for_each(|_| host::log(host::LogLevel::Warn, text))),
        "now" => json!(host::now_millis()),
        "read" => json!(host::workspace_read(text)),
        "secret" => json!(host::secret_exists(text)),
        "invoke" => json!((0..n).try_fold(String::new(), |_, _| host::tool_invoke(text, &p["params"].to_string()))?),
        "http" => (0..n).try_fold(Value::Null, |_, _| http(p, text))?,
        "panic" => panic!("{text}"),
        "loop" => loop {
            black_box(());
        },
        "hog" => loop {
            black_box(vec![1u8; 1 << 20].leak());
        },
        "recurse" => json!(branch(n)),
        "wasi" => wasi(text),
        "exit" => json!(wasip2::cli::exit::exit(Err(()))),
        "socket" => json!(drop(wasip2::sockets::instance_network::instance_network())),
        op => return Err(format!("unknown op {op}")),
    })
}

fn http(p: &Value, url: &str) -> Result<Value, String> {
    let (method, headers) = (p["method"].as_str().unwrap_or("GET"), p["headers"].to_string());
    let body = p["body"].as_str().map(str::as_bytes);
    #[cfg(feature = "near-old")]
    let r = host::http_request(method, url, &headers, body)?;
    #[cfg(not(feature = "near-old"))]
    let r = host::http_request(method, url, &headers, body, p["timeout"].as_u64().map(|t| t as u32))?;
    let headers: Value = serde_json::from_str(&r.headers_json).unwrap();
    Ok(json!({"status": r.status, "echo": headers["echo"], "body": String::from_utf8_lossy(&r.body)}))
}

/// Takes 2^n steps, with no loop in it.
#[inline(never)]
fn branch(n: u64) -> u64 {
    if n == 0 {
        return 1;
    }
    black_box(branch(black_box(n - 1)) ^ branch(black_box(n - 1)))
}

/// Uses what a standard library for wasm32-wasip2 imports.
fn wasi(text: &str) -> Value {
    use wasip2::{cli, clocks, filesystem, io, random};
    let (out, err) = (cli::stdout::get_stdout(), cli::stderr::get_stderr());
    out.subscribe().block();
    let room = out.check_write().unwrap();
    out.write(text.as_bytes()).unwrap();
    out.blocking_flush().unwrap();
    err.blocking_write_and_flush(text.as_bytes()).unwrap();
    let start = clocks::monotonic_clock::now();
    let (late, soon) = (clocks::monotonic_clock::subscribe_duration(1 << 50), clocks::monotonic_clock::subscribe_instant(start + 2_000_000));
    json!({
        "room": room > 0,
        "woken": io::poll::poll(&[&late, &soon]),
        "slept": clocks::monotonic_clock::now() - start >= 2_000_000 && !late.ready(),
        "stdin_closed": matches!(cli::stdin::get_stdin().blocking_read(1), Err(io::streams::StreamError::Closed)),
        "given": cli::environment::get_environment().len() + cli::environment::get_arguments().len() + filesystem::preopens::get_directories().len(),
        "terminal": cli::terminal_stdout::get_terminal_stdout().is_some() || cli::environment::initial_cwd().is_some(),
        "dated": clocks::wall_clock::now().seconds > 1_700_000_000,
        "random": random::random::get_random_bytes(32) != vec![0; 32] && random::insecure_seed::insecure_seed() != (0, 0) && random::random::get_random_u64() != 0,
    })
}
