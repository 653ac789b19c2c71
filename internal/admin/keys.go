package admin

import (
	"cmp"
	"context"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddy-mcpgate/mcpgate/internal/keys"
)

func init() {
	serve(ListKeys, Backend.listKeys)
	serve(CreateKey, Backend.createKey)
	serve(RevokeKey, Backend.revokeKey)
	serve(RotateKey, Backend.rotateKey)
	serve(ExportKeys, Backend.exportKeys)
	serve(ImportKeys, Backend.importKeys)
}

const defaultTier = "free"

func (b Backend) listKeys(ctx context.Context, _ None) ([]Key, error) {
	all, err := b.credentials(ctx)
	list := make([]Key, len(all))
	for i, key := range all {
		list[i] = key.Key
	}
	return list, err
}

func (b Backend) createKey(ctx context.Context, spec KeySpec) (NewKey, error) {
	if len(spec.Gates) == 0 && len(b.Gates) > 1 {
		return NewKey{}, Invalid("say with --gate which gates the key opens: %s, or '*' for all", gateNames(b.Gates))
	}
	if len(spec.Gates) == 0 {
		spec.Gates = []string{b.Gates[0].Name}
	}
	spec.Tier = cmp.Or(spec.Tier, defaultTier)
	for _, name := range spec.Gates {
		gates, err := b.gatesNamed(name)
		if err == nil {
			err = checkTier(gates, spec.Tier)
		}
		if err != nil {
			return NewKey{}, err
		}
	}
	expires, err := parseEnd("expires", spec.Expires)
	if err != nil {
		return NewKey{}, err
	}
	// Read first: once the key exists, nothing may keep its secret from the answer.
	account, err := b.Keys.Account(ctx, spec.Account)
	if err != nil {
		return NewKey{}, err
	}
	key, secret, err := b.Keys.Create(ctx, keys.Spec{
		Account: spec.Account, Tier: spec.Tier, Gates: spec.Gates, Note: spec.Note, Expires: expires,
		Scopes: strings.Fields(strings.Join(spec.Scopes, " ")), // OAuth writes scopes in one string
	})
	return NewKey{Key: issued(key).under(account), Secret: secret}, err
}

// findIssued is findKey for a change, which only the store's keys allow.
func (b Backend) findIssued(ctx context.Context, text string, unknown error) (Key, error) {
	found, err := b.findKey(ctx, text)
	switch {
	case err != nil:
		return Key{}, err
	case len(found) == 0:
		return Key{}, unknown
	case found[0].Source == FromConfig:
		return Key{}, Invalid("key %s is a `key` line of gate %s: change the config and reload, or suspend account %q",
			found[0].ID, strings.Join(found[0].Gates, ", "), found[0].Account)
	}
	return found[0].Key, nil
}

func (b Backend) revokeKey(ctx context.Context, r Revocation) (Key, error) {
	if r.ID != "" && r.Secret != "" {
		return Key{}, Invalid("give only one of id and key")
	}
	found, err := b.findIssued(ctx, cmp.Or(r.ID, r.Secret), noSuchKey(r.ID))
	if err != nil {
		return Key{}, err
	}
	key, err := b.Keys.Revoke(ctx, found.ID)
	return issued(key).Key, err
}

func (b Backend) rotateKey(ctx context.Context, r Rotation) (NewKey, error) {
	overlap, err := parseDuration("overlap", r.Overlap)
	if err != nil {
		return NewKey{}, err
	}
	old, err := b.findIssued(ctx, r.ID, noSuchKey(r.ID))
	if err != nil {
		return NewKey{}, err
	}
	account, err := b.Keys.Account(ctx, old.Account)
	if err != nil {
		return NewKey{}, err
	}
	key, secret, err := b.Keys.Rotate(ctx, old.ID, overlap)
	return NewKey{Key: issued(key).under(account), Secret: secret}, err
}

func (b Backend) exportKeys(ctx context.Context, _ None) (keys.Backup, error) {
	return b.Keys.Export(ctx)
}

func (b Backend) importKeys(ctx context.Context, document jsontext.Value) (Imported, error) {
	var backup keys.Backup
	err := json.Unmarshal(document, &backup)
	if backup.Version > keys.Version {
		err = nil // The store says what to do about that.
	} else if err == nil {
		// A misspelt "revoked" must not bring a key back.
		err = json.Unmarshal(document, new(keys.Backup), json.RejectUnknownMembers(true))
	}
	if err != nil {
		return Imported{}, Invalid("this is not what `keys export` wrote: %s", jsonProblem(err))
	}
	done, err := b.Keys.Import(ctx, backup)
	return Imported(done), err
}
