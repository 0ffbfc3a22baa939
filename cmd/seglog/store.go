package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

// store returns what --tier names, or nil.
func (a *app) store(need access) (tier.Store, error) {
	switch scheme, _, isURL := strings.Cut(a.tier, "://"); {
	case a.tier == "":
		return nil, nil
	case scheme == "s3" && isURL:
		return s3.New(a.tier, s3.Options{})
	case isURL || strings.HasPrefix(a.tier, "s3:"):
		return nil, errors.New("--tier is s3://bucket/prefix or a directory; for a server other than Amazon's, also set AWS_ENDPOINT_URL")
	}
	switch _, err := os.Stat(a.tier); {
	case errors.Is(err, fs.ErrNotExist) && need != reading:
		return a.createStore(need)
	case err != nil:
		return nil, fmt.Errorf("--tier: %w", err)
	}
	return tier.Dir(a.tier)
}

// createStore creates the directory that --tier names, unless the data directory already uses a
// store. The path is then more likely mistyped, or on a volume that is not mounted.
func (a *app) createStore(need access) (tier.Store, error) {
	entries, err := os.ReadDir(a.dir)
	if err != nil && need != creating {
		return tier.ExistingDir(a.tier) // opening the data directory says what is wrong with it
	}
	for _, entry := range entries {
		path := filepath.Join(a.dir, entry.Name())
		if ext := filepath.Ext(path); inspect.HasStore(path) || ext == ".purge" || ext == ".purged" {
			return nil, fmt.Errorf("--tier: %s does not exist, and %s already has a store; check the path and the mount, or create the directory if it is a new store",
				a.tier, path)
		}
	}
	store, err := tier.Dir(a.tier)
	if err == nil {
		vfs.MatchOwner(a.tier, a.dir)
	}
	return store, err
}

func (a *app) existingStore() (tier.Store, error) {
	if a.tier == "" {
		return nil, errors.New("name the store with --tier or SEGLOG_TIER")
	}
	return a.store(reading)
}
