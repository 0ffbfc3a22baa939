package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

// store returns what --tier names, or nil. For a command that only reads, a missing
// directory is an error and is not created.
func (a *app) store(need access) (tier.Store, error) {
	switch scheme, _, isURL := strings.Cut(a.tier, "://"); {
	case a.tier == "":
		return nil, nil
	case scheme == "s3" && isURL:
		return s3.New(a.tier, s3.Options{})
	case isURL || strings.HasPrefix(a.tier, "s3:"):
		return nil, errors.New("--tier is s3://bucket/prefix or a directory; for a server other than Amazon's, also set AWS_ENDPOINT_URL")
	}
	if _, err := os.Stat(a.tier); err != nil && need == reading {
		return nil, fmt.Errorf("--tier: %w", err)
	}
	return tier.Dir(a.tier)
}

func (a *app) existingStore() (tier.Store, error) {
	if a.tier == "" {
		return nil, errors.New("name the store with --tier or SEGLOG_TIER")
	}
	return a.store(reading)
}
