package cli

import (
	"github.com/spf13/cobra"

	"github.com/caddy-mcpgate/mcpgate/internal/admin"
)

func setAccountCommand() *cobra.Command {
	var change admin.TierChange
	cmd := newCommand("set ACCOUNT --tier T [--until 24h]", "Puts all of an account's keys and tokens in a tier", 1, func(in *invocation) error {
		if !in.cmd.Flags().Changed("tier") {
			return misuse(in.cmd, "--tier is required")
		}
		change.Account = in.args[0]
		return callAndPrint(in, admin.SetAccountTier, change, func(account admin.Account) string {
			switch {
			case account.Tier == "":
				return sentence("The keys and tokens of %s have their own tiers again.", account.Name)
			case account.TierUntil.IsZero():
				return sentence("Set tier %s for %s%s.", account.Tier, account.Name, keyCount(account))
			}
			return sentence("Set tier %s until %s for %s%s.", account.Tier, timestamp(account.TierUntil), account.Name, keyCount(account))
		})
	})
	cmd.Flags().StringVar(&change.Tier, "tier", "", "The tier, or '' to give the keys their own tiers back")
	cmd.Flags().StringVar(&change.Until, "until", "", "How long the change lasts, such as 24h or 7d (default: until changed again)")
	return cmd
}
