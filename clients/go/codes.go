package toolsidecar

import "github.com/toolsidecar/toolsidecar/internal/tool"

// The codes that programs most often act on, to compare with result.GetError().GetCode().
// docs/errors.md lists all codes.
const (
	CodeToolNotFound          = tool.CodeToolNotFound
	CodeInvalidArguments      = tool.CodeInvalidArguments
	CodeArgumentsTruncated    = tool.CodeArgumentsTruncated
	CodePolicyDenied          = tool.CodePolicyDenied
	CodePlanningMode          = tool.CodePlanningMode
	CodeApprovalRequired      = tool.CodeApprovalRequired
	CodeApprovalDenied        = tool.CodeApprovalDenied
	CodeTurnLimit             = tool.CodeTurnLimit
	CodeSessionLimit          = tool.CodeSessionLimit
	CodeBudgetExhausted       = tool.CodeBudgetExhausted
	CodeRateLimited           = tool.CodeRateLimited
	CodeLoopDetected          = tool.CodeLoopDetected
	CodeQuotaExceeded         = tool.CodeQuotaExceeded
	CodeCircuitOpen           = tool.CodeCircuitOpen
	CodeOverloaded            = tool.CodeOverloaded
	CodeOutcomeUnknown        = tool.CodeOutcomeUnknown
	CodeEarlierOutcomeUnknown = tool.CodeEarlierOutcomeUnknown
	CodeDuplicateInMessage    = tool.CodeDuplicateInMessage
	CodeEffectExists          = tool.CodeEffectExists
	CodeJournalUnavailable    = tool.CodeJournalUnavailable
	CodeJournalDamaged        = tool.CodeJournalDamaged
	CodeTimeout               = tool.CodeTimeout
	CodeInterrupted           = tool.CodeInterrupted
	CodeUnknownArgument       = tool.CodeUnknownArgument
	CodeLoginRequired         = tool.CodeLoginRequired
)
