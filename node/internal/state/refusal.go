package state

import (
	"strings"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/pinned"
	"github.com/tocsin/tocsin/node/internal/policy"
)

// Reasons for which a request is refused, besides those of the policy.
const (
	RefusedNotPermitted        = "not_permitted"
	RefusedUnknownAction       = "unknown_action"
	RefusedInvalidNotification = "invalid_notification"
	RefusedOrderMatters        = "order_matters"
	RefusedInvalidCommand      = "invalid_command"
	RefusedStaleRevision       = "stale_revision"
	RefusedApprovalsNeeded     = "approvals_needed"
	RefusedLockout             = "lockout"
	RefusedKeyInUse            = "key_in_use"
	RefusedUnknownPrincipal    = "unknown_principal"
	RefusedInvalidPolicy       = "invalid_policy"
	RefusedBadSubscription     = "bad_subscription"
	RefusedBadCursor           = "bad_cursor"
	RefusedWrongGeneration     = "wrong_generation"
	RefusedDiffers             = "subscription_differs"
	RefusedUnknownSubscription = "unknown_subscription"
	RefusedSuperseded          = "superseded"
	RefusedTooMany             = "too_many"
	RefusedNotNext             = "not_next"
)

const (
	// MaxDetailBytes bounds the words of a refusal from semantics 2 on. They may quote a client's
	// text at four times its size, and retention does not count them.
	MaxDetailBytes  = 512
	detailTailBytes = 160
	omission        = "[...]"
)

func refuse(reason, format string, args ...any) *api.Outcome {
	return &api.Outcome{Refusal: reason, Detail: pinned.Sprintf(format, args...)}
}

func refusedByPolicy(refusal *policy.Refusal) *api.Outcome {
	return &api.Outcome{Refusal: refusal.Reason, Detail: refusal.Detail}
}

// abridge keeps both ends of a long detail, since the cause may stand before or after what it quotes.
func abridge(detail string) string {
	if len(detail) <= MaxDetailBytes {
		return detail
	}
	head, tail := detail[:MaxDetailBytes-len(omission)-detailTailBytes], detail[len(detail)-detailTailBytes:]
	return strings.ToValidUTF8(head+omission+tail, "")
}
