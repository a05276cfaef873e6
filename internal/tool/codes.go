package tool

// The codes of errors. docs/errors.md says what each means, and a test holds the two together.
// Programs compare them, so a released one never changes.

// Reading the call.
const (
	CodeToolNotFound        = "tool_not_found"
	CodeToolAmbiguous       = "tool_ambiguous"
	CodeToolNotAvailable    = "tool_not_available"
	CodeInvalidJSON         = "invalid_json"
	CodeInvalidArguments    = "invalid_arguments"
	CodeUnknownArgument     = "unknown_argument"
	CodeAmbiguousArguments  = "ambiguous_arguments"
	CodeLeakedMarkup        = "leaked_markup"
	CodeInvalidEnvelope     = "invalid_envelope"
	CodeArgumentsTruncated  = "arguments_truncated"
	CodeArgumentsTooLarge   = "arguments_too_large"
	CodeArgumentsTooDeep    = "arguments_too_deep"
	CodeArgumentsTooComplex = "arguments_too_complex"
	CodeNumberTooLarge      = "number_too_large"
	CodeInvalidSchema       = "invalid_schema"
	CodeNestingTooDeep      = "nesting_too_deep"
)

// The gate.
const (
	CodePolicyDenied       = "policy_denied"
	CodePlanningMode       = "planning_mode"
	CodeApprovalRequired   = "approval_required"
	CodeApprovalDenied     = "approval_denied"
	CodeApprovalWithdrawn  = "approval_withdrawn"
	CodeTooManyEscalations = "too_many_escalations"
	CodeTurnLimit          = "turn_limit"
	CodeSessionLimit       = "session_limit"
	CodeBudgetExhausted    = "budget_exhausted"
	CodeRateLimited        = "rate_limited"
	CodeLoopDetected       = "loop_detected"
	CodeQuotaExceeded      = "quota_exceeded"
	CodeQuotaAmountInvalid = "quota_amount_invalid"
	CodeCircuitOpen        = "circuit_open"
	CodeOverloaded         = "overloaded"
)

// Effects and the journal.
const (
	CodeOutcomeUnknown        = "outcome_unknown"
	CodeEarlierOutcomeUnknown = "earlier_outcome_unknown"
	CodeNotApplied            = "not_applied"
	CodeDuplicateInMessage    = "duplicate_in_message"
	CodeEffectExists          = "effect_exists"
	CodeEffectKeyFailed       = "effect_key_failed"
	CodeIdempotencyKeyReused  = "idempotency_key_reused"
	CodeResultPending         = "result_pending"
	CodeJournalUnavailable    = "journal_unavailable"
	CodeJournalDamaged        = "journal_damaged"
)

// Calls that were stopped.
const (
	CodeTimeout            = "timeout"
	CodeInterrupted        = "interrupted"
	CodeCancelled          = "cancelled"
	CodeDeadlineExceeded   = "deadline_exceeded"
	CodeEarlierCallPending = "earlier_call_pending"
	CodeSidecarStopping    = "sidecar_stopping"
	CodeSidecarCrashed     = "sidecar_crashed"
	CodePanic              = "panic"
)

// Your functions and the clients.
const (
	CodeToolError          = "tool_error"
	CodeException          = "exception"
	CodeToolHostGone       = "tool_host_gone"
	CodeToolHostUnknown    = "tool_host_unknown"
	CodeNoHandler          = "no_handler"
	CodeHandedToFramework  = "handed_to_framework"
	CodeCallNotEncodable   = "call_not_encodable"
	CodeTooManyCalls       = "too_many_calls"
	CodeOutputNotEncodable = "output_not_encodable"
	CodeArgumentsChanged   = "arguments_changed"
	CodeOutputTooLarge     = "output_too_large"
	CodeOutputNotFound     = "output_not_found"
)

// Scripts.
const (
	CodeScriptFailed = "script_failed"
	CodeScriptLimit  = "script_limit"
)

// MCP servers and HTTP.
const (
	CodeServerDown          = "server_down"
	CodeConnectionLost      = "connection_lost"
	CodeLoginRequired       = "login_required"
	CodeAuthFailed          = "auth_failed"
	CodeInputRequired       = "input_required"
	CodeMalformedResult     = "malformed_result"
	CodeServerError         = "server_error"
	CodeRetryExhausted      = "retry_exhausted"
	CodeInvalidURL          = "invalid_url"
	CodeInvalidConfig       = "invalid_config"
	CodeSSRFBlocked         = "ssrf_blocked"
	CodeDNSFailure          = "dns_failure"
	CodeConnectionError     = "connection_error"
	CodeSSLError            = "ssl_error"
	CodeForbidden           = "forbidden"
	CodeUnexpectedStatus    = "unexpected_status"
	CodeBodyTooLarge        = "body_too_large"
	CodeInvalidSignature    = "invalid_signature"
	CodeContentTypeMismatch = "content_type_mismatch"
	CodeValidationFailed    = "validation_failed"
)

// Files, commands and WASM tools.
const (
	CodeNotFound         = "not_found"
	CodeOutsideWorkspace = "outside_workspace"
	CodeHiddenPath       = "hidden_path"
	CodeReadOnlyPath     = "read_only_path"
	CodeNotGranted       = "not_granted"
	CodePermissionDenied = "permission_denied"
	CodeDiskFull         = "disk_full"
	CodeFileError        = "file_error"
	CodeInvalidPatch     = "invalid_patch"
	CodePatchMismatch    = "patch_mismatch"
	CodePatchAmbiguous   = "patch_ambiguous"
	CodePatchUnfinished  = "patch_unfinished"
	CodeAlreadyExists    = "already_exists"
	CodeRedactedValue    = "redacted_value"
	CodeFileChanged      = "file_changed"
	CodeStartFailed      = "start_failed"
	CodeTooManyCommands  = "too_many_commands"
	CodeUnknownSession   = "unknown_session"
	CodeInputNotTaken    = "input_not_taken"
	CodeWASMTrap         = "wasm_trap"
	CodeMemoryLimit      = "memory_limit"
	CodeWASMBusy         = "wasm_busy"
)

// Builds.
const (
	CodeModelNotConfigured = "model_not_configured"
	CodeModelError         = "model_error"
	CodeModelUnreachable   = "model_unreachable"
	CodeModelRateLimited   = "model_rate_limited"
	CodeModelRefused       = "model_refused"
	CodeImpossibleBuild    = "impossible_build"
	CodeNameTaken          = "name_taken"
	CodeToolchainMissing   = "toolchain_missing"
	CodeToolsOutOfScope    = "tools_out_of_scope"
	CodeBuildNotFound      = "build_not_found"
	CodeBuildRunning       = "build_running"
	CodeAnalysisFailed     = "analysis_failed"
	CodeStuckPlanning      = "stuck_planning"
	CodeMaxIterations      = "max_iterations"
	CodeBuildTimeout       = "build_timeout"
	CodeFetchFailed        = "fetch_failed"
	CodeCompileFailed      = "compile_failed"
	CodeTestsFailed        = "tests_failed"
	CodeExamplesFailed     = "examples_failed"
	CodeNoTests            = "no_tests"
	CodeVacuousTests       = "vacuous_tests"
	CodeNoArtifact         = "no_artifact"
	CodeDoesNotStart       = "does_not_start"
	CodeServiceFailed      = "service_failed"
	CodeInvalidWASM        = "invalid_wasm"
	CodeUntouchedScaffold  = "untouched_scaffold"
	CodeNothingChanged     = "nothing_changed"
	CodeProjectTooLarge    = "project_too_large"
	CodeRegisterFailed     = "register_failed"
)
