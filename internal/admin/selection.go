package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/keys"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
)

func init() {
	serve(ResetUsage, Backend.reset)
}

// target is a Selection in the limiter's terms.
type target struct {
	gates  []Gate
	filter limit.Filter
	// named are the keys that the selection names, whether they have spent or not.
	named []credential
	// unknown is the answer if no counter is found either: the key or account
	// may be one that only an issuer or the account service knows.
	unknown error
}

func (t target) namesCaller() bool { return t.filter != limit.Filter{Gate: t.filter.Gate} }

func (b Backend) resolve(ctx context.Context, s Selection) (t target, err error) {
	if len(slices.DeleteFunc([]string{s.Key, s.Account, s.IP}, func(text string) bool { return text == "" })) > 1 {
		return t, Invalid("name only one of a key, an account and an address")
	}
	if t.gates, err = b.gatesNamed(cmp.Or(s.Gate, keys.AllGates)); err != nil {
		return t, err
	}
	if s.Gate != keys.AllGates {
		t.filter.Gate = s.Gate
	}
	switch {
	case s.IP != "":
		t.filter.Addr, err = parseAddress(s.IP)
	case s.Key != "":
		err = b.resolveKey(ctx, &t, s.Key)
	case s.Account != "":
		err = b.resolveAccount(ctx, &t, s.Account)
	}
	return t, err
}

func (b Backend) resolveKey(ctx context.Context, t *target, text string) error {
	found, err := b.findKey(ctx, text)
	if err == nil {
		found, err = b.withAccounts(ctx, found)
	}
	if err != nil {
		return err
	}
	if len(found) == 0 {
		t.filter.Key = strings.TrimSpace(text)
		t.unknown = notFound("%v. For a token of an issuer or the account service, name its account", noSuchKey(text))
		return nil
	}
	key := found[0]
	if !slices.ContainsFunc(found, func(key credential) bool { return slices.ContainsFunc(t.gates, key.opens) }) {
		return Invalid("key %s opens %s, not %s", key.ID, strings.Join(key.Gates, ", "), gateNames(t.gates))
	}
	t.filter.Key, t.named = key.counter, found
	if len(found) == 1 {
		t.filter.Account = key.Account
	}
	return nil
}

func (b Backend) resolveAccount(ctx context.Context, t *target, name string) error {
	if err := keys.CheckName("account", name); err != nil {
		return err
	}
	all, err := b.credentials(ctx)
	t.filter.Account = name
	t.named = slices.DeleteFunc(all, func(key credential) bool { return key.Account != name })
	if len(t.named) == 0 {
		t.unknown = notFound("account %q has no key here and has spent nothing: check the spelling", name)
	}
	return err
}

func (b Backend) reset(ctx context.Context, s Selection) (Dropped, error) {
	t, err := b.resolve(ctx, s)
	if err != nil {
		return Dropped{}, err
	}
	if !t.namesCaller() {
		return Dropped{}, Invalid("%v", limit.ErrNoCaller)
	}
	throttles := 0
	for _, gate := range t.gates {
		if !t.filter.Addr.IsValid() {
			break
		}
		if gate.Throttle.Wait(t.filter.Addr) > 0 {
			throttles++
		}
		if err := gate.Throttle.Reset(ctx, t.filter.Addr); err != nil {
			return Dropped{}, err
		}
	}
	dropped, err := b.Limiter.Reset(ctx, t.filter, t.expected()...)
	if dropped += throttles; err == nil && dropped == 0 {
		err = t.unknown
	}
	return Dropped{dropped}, err
}
