package settings

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// Level is the settings from one source, such as the options or a topic's overrides.
type Level map[Key]int64

// Property is a setting as it was written. Origin, if set, replaces Name in errors.
type Property struct{ Name, Value, Origin string }

// Properties lists a map's entries in the order of their names.
func Properties(m map[string]string) []Property {
	list := make([]Property, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		list = append(list, Property{Name: name, Value: m[name]})
	}
	return list
}

func (p Property) label() string {
	if p.Origin != "" {
		return p.Origin
	}
	return p.Name
}

// Parse turns the properties of one source into a Level, and reports every invalid one.
func Parse(properties []Property) (Level, error) {
	type spelling struct {
		key   Key
		scale int64
	}
	level, scales, seen := Level{}, map[Key]int64{}, map[spelling]Property{}
	var faults []error
	for _, p := range properties {
		key, scale, err := Lookup(p.Name)
		var value int64
		if err == nil {
			value, err = Table[key].parse(p.Value, scale)
		}
		if other, ok := seen[spelling{key, scale}]; ok && err == nil {
			if otherValue, _ := Table[key].parse(other.Value, scale); otherValue != value {
				err = fmt.Errorf("it disagrees with %s=%q, which is the same setting; give only one", other.label(), other.Value)
			}
		}
		if err != nil {
			faults = append(faults, &Error{Name: p.label(), Value: p.Value, Reason: err.Error()})
			continue
		}
		seen[spelling{key, scale}] = p
		if finest, ok := scales[key]; !ok || scale < finest {
			level[key], scales[key] = value, scale
		}
	}
	return level, errors.Join(faults...)
}

// Altered returns a copy of the level with set added and unset removed.
func (l Level) Altered(set map[string]string, unset []string) (Level, error) {
	added, err := Parse(Properties(set))
	altered := Level{}
	maps.Copy(altered, l)
	maps.Copy(altered, added)
	for _, name := range unset {
		key, _, fault := Lookup(name)
		if _, both := added[key]; both && fault == nil {
			fault = errors.New("it is both set and unset; choose one")
		}
		if fault != nil {
			err = errors.Join(err, &Error{Name: name, Reason: fault.Error()})
		}
		delete(altered, key)
	}
	return altered, err
}

// Strings formats the level as names and values that Parse accepts.
func (l Level) Strings() map[string]string {
	m := make(map[string]string, len(l))
	for key, value := range l {
		m[Table[key].Name] = Table[key].Format(value)
	}
	return m
}

// Lookup finds the setting that has a name, and the scale of its values.
func Lookup(name string) (Key, int64, error) {
	name = strings.TrimSpace(name)
	if strings.HasPrefix(strings.TrimPrefix(name, "log."), "flush.") {
		return 0, 0, errors.New("no setting can weaken durability; set Options.SyncInterval in code")
	}
	if strings.HasPrefix(name, "remote.") {
		return 0, 0, errors.New("no setting turns tiering on or off; set Options.Tier in code, or give the command --tier")
	}
	for key := range count {
		if i := slices.IndexFunc(key.names(), func(s Synonym) bool { return s.Name == name }); i >= 0 {
			return key, key.names()[i].Scale, nil
		}
	}
	nearest, least := "", math.MaxInt
	for key := range count {
		for _, s := range key.names() {
			if d := distance(strings.ToLower(name[:min(len(name), 100)]), s.Name); d < least {
				nearest, least = s.Name, d
			}
		}
	}
	return 0, 0, fmt.Errorf("there is no such setting; the nearest is %s", nearest)
}

func (k Key) names() []Synonym { return append([]Synonym{{Table[k].Name, 1}}, Table[k].Synonyms...) }

// distance returns the Levenshtein distance between a and b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Values is the value in force for every setting.
type Values [count]int64

// Resolve applies levels to the defaults in order, so that a later level wins.
func Resolve(levels ...Level) Values {
	var v Values
	for key := range count {
		v[key] = Table[key].Default
	}
	for _, level := range levels {
		for key, value := range level {
			v[key] = value
		}
	}
	return v
}

// Check refuses values that contradict each other.
func (v *Values) Check() (err error) {
	for _, pair := range [][2]Key{{LocalRetentionMs, RetentionMs}, {LocalRetentionBytes, RetentionBytes}} {
		local, total := pair[0], pair[1]
		if KeepsMore(v[local], v[total]) {
			err = errors.Join(err, &Error{
				Name: Table[local].Name, Value: Table[local].Format(v[local]),
				Reason: fmt.Sprintf("it keeps more than %s=%d, which counts both tiers; lower the one or raise the other", Table[total].Name, v[total]),
			})
		}
	}
	if v[MaxCompactionLagMs] < v[MinCompactionLagMs] {
		err = errors.Join(err, &Error{
			Name: Table[MaxCompactionLagMs].Name, Value: Table[MaxCompactionLagMs].Format(v[MaxCompactionLagMs]),
			Reason: fmt.Sprintf("it is below %s=%d; raise the one or lower the other", Table[MinCompactionLagMs].Name, v[MinCompactionLagMs]),
		})
	}
	return err
}

// Compacts reports whether cleanup.policy has compact.
func (v *Values) Compacts() bool { return v[CleanupPolicy] != Delete }

// Deletes reports whether cleanup.policy has delete.
func (v *Values) Deletes() bool { return v[CleanupPolicy] != Compact }

// Ratio is a setting whose unit is Ratio.
func (v *Values) Ratio(key Key) float64 { return ratioOf(v[key]) }

// KeepsMore reports whether a local limit keeps more than the limit on both tiers.
func KeepsMore(local, total int64) bool { return total != Off && (local == Off || local > total) }

// Local returns the limits on what a tiered log keeps on its disk. A negative value means no limit.
func (v *Values) Local() (age time.Duration, bytes int64) {
	age, bytes = v.Duration(LocalRetentionMs), v[LocalRetentionBytes]
	if v[LocalRetentionMs] == SameAsTotal {
		age = v.Duration(RetentionMs)
	}
	if bytes == SameAsTotal {
		bytes = v[RetentionBytes]
	}
	return age, bytes
}

// Duration is a setting in milliseconds, capped at the longest Duration.
func (v *Values) Duration(key Key) time.Duration {
	if v[key] > math.MaxInt64/int64(time.Millisecond) {
		return math.MaxInt64
	}
	return time.Duration(v[key]) * time.Millisecond
}
