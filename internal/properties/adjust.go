package properties

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/seglog/seglog/internal/settings"
)

// A broker accepts some values that seglog does not. So that a broker's file loads, each
// becomes the nearest value that drops no record sooner.

// adjust returns the file's settings with such values replaced. flags are the other
// settings of the same level, which stay as they are.
func (f *File) adjust(list, flags []settings.Property) []settings.Property {
	if slices.ContainsFunc(list, isEmptyCleanupPolicy) {
		list = f.keepForever(list)
	}
	for i, p := range list {
		if value, reason := nearest(p); reason != "" {
			list[i] = f.replace(p, value, reason)
		}
	}
	// A broker compares a local limit with the total only for a topic that is tiered.
	level, _ := settings.Parse(slices.Concat(flags, list)) // Parse reports the faults
	for i, p := range list {
		totalKey, isLocal := totalOf[p.Name]
		local, err := strconv.ParseInt(p.Value, 10, 64)
		if total := settings.Resolve(level)[totalKey]; isLocal && err == nil && settings.KeepsMore(local, total) {
			list[i] = f.replace(p, strconv.FormatInt(total, 10), "the disk cannot keep more than "+settings.Table[totalKey].Name)
		}
	}
	return list
}

// totalOf gives the limit on both tiers for each of a broker's limits on the local one.
var totalOf = map[string]settings.Key{
	"log.local.retention.ms": settings.RetentionMs, "log.local.retention.bytes": settings.RetentionBytes,
}

func (f *File) replace(p settings.Property, value, reason string) settings.Property {
	f.Adjusted = append(f.Adjusted, fmt.Sprintf("%s=%s is read as %s: %s", p.Origin, p.Value, value, reason))
	p.Value = value
	return p
}

// nearest returns the value to use for p, and why. The reason is empty if p needs no change,
// or if a broker would refuse it too.
func nearest(p settings.Property) (value, reason string) {
	key, _, _ := settings.Lookup(p.Name)
	definition := &settings.Table[key]
	n, err := strconv.ParseInt(p.Value, 10, 64)
	switch {
	case err != nil:
	case definition.CanBeOff && n < settings.Off:
		return definition.Format(settings.Off), "any negative value means no limit"
	case key == settings.MaxMessageBytes && definition.Max < n && n <= math.MaxInt32:
		return definition.Format(definition.Max), "no batch can be larger"
	case key == settings.SegmentIndexBytes && brokersSmallestIndex <= n && n < definition.Min:
		return definition.Format(definition.Min), "an index needs room for one entry"
	}
	return "", ""
}

const brokersSmallestIndex = 4

func isEmptyCleanupPolicy(p settings.Property) bool {
	key, _, _ := settings.Lookup(p.Name)
	return key == settings.CleanupPolicy && p.Value == ""
}

// keepForever replaces an empty cleanup.policy, under which a broker deletes nothing, and
// the limits that it makes void.
func (f *File) keepForever(list []settings.Property) []settings.Property {
	origin := list[slices.IndexFunc(list, isEmptyCleanupPolicy)].Origin
	f.Adjusted = append(f.Adjusted, origin+" is empty, so nothing is deleted: retention.ms and retention.bytes are read as -1")
	list = slices.DeleteFunc(list, func(p settings.Property) bool {
		key, _, _ := settings.Lookup(p.Name)
		return isEmptyCleanupPolicy(p) || key == settings.RetentionMs || key == settings.RetentionBytes
	})
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		list = append(list, settings.Property{Name: name, Value: "-1", Origin: origin + " as " + name})
	}
	return list
}
