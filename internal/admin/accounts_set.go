package admin

import (
	"context"
	"net/http"
)

// SetAccountTier is the route of `accounts set`.
var SetAccountTier = Route[TierChange, Account]{http.MethodPost, "accounts/set"}

func init() { serve(SetAccountTier, Backend.setAccountTier) }

// TierChange puts an account in a tier, for the duration Until or for good. An
// empty Tier gives its keys their own tiers back.
type TierChange struct {
	Account string `json:"account"`
	Tier    string `json:"tier"`
	Until   string `json:"until,omitempty"`
}

func (b Backend) setAccountTier(ctx context.Context, change TierChange) (Account, error) {
	if change.Tier == "" && change.Until != "" {
		return Account{}, Invalid("the tier is empty, which gives the keys their own tiers back for good: name a tier, or leave out until")
	}
	until, err := parseEnd("until", change.Until)
	if err == nil && change.Tier != "" {
		err = checkTier(b.Gates, change.Tier)
	}
	if err != nil {
		return Account{}, err
	}
	account, err := b.Keys.SetTier(ctx, change.Account, change.Tier, until)
	if err != nil {
		return Account{}, err
	}
	b.logChange("account tier set", "account", account.Name, "tier", change.Tier, "until", change.Until)
	described, err := b.changed(ctx, account)
	if err == nil && change.Tier != "" {
		described.Warnings = b.tierWarnings(ctx, account, change.Tier)
	}
	return described, err
}
