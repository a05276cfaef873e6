//! The host functions outside WebAssembly.

use super::{Level, Request, Response};

const NO_HOST: &str = "there is no sidecar outside WebAssembly";

pub fn log(_: Level, _: &str) {}

pub fn now_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |d| d.as_millis() as u64)
}

pub fn read_file(_: &str) -> Option<String> {
    None
}

pub fn http(_: &Request) -> Result<Response, String> {
    Err(NO_HOST.into())
}

pub fn invoke(_: &str, _: &str) -> Result<String, String> {
    Err(NO_HOST.into())
}

pub fn secret_exists(_: &str) -> bool {
    false
}
