package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/internal/keys"
)

// tierWarnings says which gates will refuse an account that has just been put in a tier.
func (b Backend) tierWarnings(_ context.Context, account keys.Account, tier string) []string {
	return slices.Concat(missingTierWarnings(b.Gates, tier, "the keys and tokens of "+account.Name), suspensionWarnings(account))
}

// missingTierWarnings has a warning for each of the gates that lacks the tier.
func missingTierWarnings(gates []Gate, tier, whom string) (warnings []string) {
	for _, gate := range gates {
		if gate.Policy.Tier(tier) == nil {
			warnings = append(warnings, fmt.Sprintf("gate %s has no tier %q, so it will refuse %s with 403. Add the tier to that gate, or choose another.",
				gate.Name, tier, whom))
		}
	}
	return warnings
}

func suspensionWarnings(account keys.Account) []string {
	if !account.Suspended {
		return nil
	}
	return []string{fmt.Sprintf("account %q is suspended, so every gate will refuse it with 403 until `accounts resume`.", account.Name)}
}
