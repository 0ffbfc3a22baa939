package cold

import (
	"encoding/json"

	"github.com/seglog/seglog/tier"
)

// Package topic has two arguments for package partition that are no part of the public
// API. Each travels inside the tier.Store that the public function takes. Package
// partition unwraps it there, and the packages below get it as a plain argument.

// TopicStore is the Options.Tier of a topic's partition. TopicMetadata returns what
// the partition stores about its topic in each remote manifest.
type TopicStore struct {
	tier.Store
	TopicMetadata func() json.RawMessage
}

// Prefetched gives partition.Restore a remote manifest that was fetched already, so
// that the restore makes no request.
type Prefetched struct {
	tier.Store
	Manifest *RemoteManifest
}
