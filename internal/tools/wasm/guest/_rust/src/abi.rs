//! Lowers the world by the component model's canonical ABI. What an export returns is leaked, since
//! an instance ends with its call.

use super::{Level, Request, Response};
use std::collections::BTreeMap;

/// Where values are returned, either way.
type Area = [usize; 6];

#[link(wasm_import_module = "toolsidecar:sandbox/host@0.1.0")]
extern "C" {
    #[link_name = "log"]
    fn host_log(level: u32, message: *const u8, len: usize);
    #[link_name = "now-millis"]
    fn host_now() -> u64;
    #[link_name = "workspace-read"]
    fn host_read(path: *const u8, len: usize, result: &mut Area);
    #[link_name = "http-request"]
    fn host_http(
        method: *const u8, method_len: usize, url: *const u8, url_len: usize, headers: *const u8, headers_len: usize,
        has_body: u32, body: *const u8, body_len: usize, has_timeout: u32, timeout: u32, result: &mut Area,
    );
    #[link_name = "tool-invoke"]
    fn host_invoke(alias: *const u8, alias_len: usize, params: *const u8, params_len: usize, result: &mut Area);
    #[link_name = "secret-exists"]
    fn host_secret(name: *const u8, len: usize) -> u32;
}

/// The host asks only for new buffers of bytes.
#[no_mangle]
extern "C" fn cabi_realloc(_old: usize, _old_len: usize, _align: usize, len: usize) -> *mut u8 {
    Box::into_raw(vec![0u8; len].into_boxed_slice()).cast()
}

/// Takes back a buffer that `cabi_realloc` made and the host filled.
unsafe fn take(address: usize, len: usize) -> Vec<u8> {
    Vec::from_raw_parts(address as *mut u8, len, len)
}

unsafe fn take_text(address: usize, len: usize) -> String {
    String::from_utf8_unchecked(take(address, len))
}

fn give(area: Area) -> *const Area {
    Box::leak(Box::new(area))
}

#[export_name = "toolsidecar:sandbox/tool@0.1.0#description"]
extern "C" fn description() -> *const Area {
    give([crate::DESCRIPTION.as_ptr() as usize, crate::DESCRIPTION.len(), 0, 0, 0, 0])
}

#[export_name = "toolsidecar:sandbox/tool@0.1.0#schema"]
extern "C" fn schema() -> *const Area {
    give([crate::SCHEMA.as_ptr() as usize, crate::SCHEMA.len(), 0, 0, 0, 0])
}

#[export_name = "toolsidecar:sandbox/tool@0.1.0#execute"]
unsafe extern "C" fn execute(params: usize, len: usize, has_context: u32, context: usize, context_len: usize) -> *const Area {
    // This target has no standard error, so a panic's message would be lost.
    std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
    if has_context != 0 {
        super::CONTEXT.get_or_init(|| take_text(context, context_len));
    }
    let outcome = serde_json::from_slice(&take(params, len))
        .map_err(|e| format!("the arguments cannot be read: {e}"))
        .and_then(|params| crate::run(params).map_err(|e| e.to_string()))
        .and_then(|output| serde_json::to_string(&output).map_err(|e| e.to_string()));
    give(match outcome.map(String::leak).map_err(String::leak) {
        Ok(output) => [1, output.as_ptr() as usize, output.len(), 0, 0, 0],
        Err(error) => [0, 0, 0, 1, error.as_ptr() as usize, error.len()],
    })
}

pub fn log(level: Level, message: &str) {
    unsafe { host_log(level as u32, message.as_ptr(), message.len()) }
}

pub fn now_millis() -> u64 {
    unsafe { host_now() }
}

pub fn read_file(path: &str) -> Option<String> {
    let mut r = Area::default();
    unsafe {
        host_read(path.as_ptr(), path.len(), &mut r);
        (r[0] != 0).then(|| take_text(r[1], r[2]))
    }
}

pub fn http(request: &Request) -> Result<Response, String> {
    let Request { method, url, body, timeout_ms, .. } = *request;
    let headers: BTreeMap<_, _> = request.headers.iter().copied().collect();
    let headers = serde_json::to_string(&headers).map_err(|e| e.to_string())?;
    let (bytes, mut r) = (body.unwrap_or_default(), Area::default());
    unsafe {
        host_http(
            method.as_ptr(), method.len(), url.as_ptr(), url.len(), headers.as_ptr(), headers.len(),
            body.is_some().into(), bytes.as_ptr(), bytes.len(), timeout_ms.is_some().into(), timeout_ms.unwrap_or(0), &mut r,
        );
        if r[0] != 0 {
            return Err(take_text(r[1], r[2]));
        }
        let headers = serde_json::from_slice(&take(r[2], r[3])).map_err(|e| e.to_string())?;
        Ok(Response { status: r[1] as u16, headers, body: take(r[4], r[5]) })
    }
}

pub fn invoke(alias: &str, params: &str) -> Result<String, String> {
    let mut r = Area::default();
    let text = unsafe {
        host_invoke(alias.as_ptr(), alias.len(), params.as_ptr(), params.len(), &mut r);
        take_text(r[1], r[2])
    };
    if r[0] == 0 { Ok(text) } else { Err(text) }
}

pub fn secret_exists(name: &str) -> bool {
    unsafe { host_secret(name.as_ptr(), name.len()) != 0 }
}
