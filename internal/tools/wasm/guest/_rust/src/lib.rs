pub mod sidecar;

use serde::{Deserialize, Serialize};

/// Tells a model what the tool is for.
pub const DESCRIPTION: &str = "Say what this tool does.";

/// The JSON Schema of `Params`.
pub const SCHEMA: &str =
    r#"{"type": "object", "properties": {"input": {"type": "string"}}, "additionalProperties": false}"#;

/// The tool's arguments.
#[derive(Debug, Deserialize)]
pub struct Params {
    #[serde(default)]
    pub input: String,
}

/// The tool's answer, which is sent as JSON.
#[derive(Debug, Serialize)]
pub struct Output {
    pub result: String,
}

pub fn run(_params: Params) -> Result<Output, String> {
    Err("not implemented".into())
}
