// Package cold is the format of the cold tier, and the requests that write it: the
// names of objects, the local manifest that lists the uploaded segments, and the
// remote manifest, which is the store's own copy of that list. Packages partition
// and topic both use it.
//
// A partition owns the objects under its Prefix:
//
//	<label>/<id>/<base>-<epoch>-<digest>-<nonce>.segment   a segment.Image
//	<label>/<id>/<version>.manifest                        a RemoteManifest
//
// Invariants:
//
//  1. No name is put twice, so a request that completes long after its caller
//     cancelled it overwrites nothing.
//  2. Every put is read back and compared with its digest before it counts.
//
// The package has no locks. Its callers serialize changes to a Manifest.
package cold
