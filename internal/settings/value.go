package settings

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Unit is what a number counts.
type Unit int

// The units. A setting with choices has none.
const (
	Millis Unit = iota + 1
	Bytes
	// Ratio is a number from 0 to 1. Its value is the bits of a float64.
	Ratio
)

func ratioValue(ratio float64) int64 { return int64(math.Float64bits(ratio)) }

func ratioOf(value int64) float64 { return math.Float64frombits(uint64(value)) }

func parseRatio(text string) (int64, error) {
	ratio, err := strconv.ParseFloat(text, 64)
	if inRange := 0 <= ratio && ratio <= 1; err != nil || !inRange {
		return 0, errors.New("write a number from 0 to 1 with a decimal point, such as 0.25")
	}
	return ratioValue(math.Abs(ratio)), nil
}

// normalList puts a list of words, such as "delete, compact", in the form that Choices has.
func normalList(text string) string {
	words := strings.Split(strings.ToLower(text), ",")
	for i := range words {
		words[i] = strings.TrimSpace(words[i])
	}
	slices.Sort(words)
	return strings.Join(slices.Compact(words), ",")
}

var suffixes = map[Unit]map[string]int64{
	Millis: {"": 1, "ms": 1, "s": 1000, "m": minute, "min": minute, "h": hour, "d": 24 * hour, "w": week},
	Bytes: {
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	},
}

func (u Unit) String() string {
	if u == Bytes {
		return "bytes"
	}
	return "milliseconds"
}

func (u Unit) examples() string {
	if u == Bytes {
		return "500MB or 1GiB"
	}
	return "90s, 36h or 7d"
}

// quantity matches a number and its suffix. A fraction needs a suffix, and has at most two
// digits, because 1.000 means one thousand in many countries.
var quantity = regexp.MustCompile(`^([+-]?\d{1,30})(?:(\.\d{1,2})? *([a-z]+))?$`)

// Parse reads a whole number of the unit, plain or with a suffix.
func (u Unit) Parse(text string) (int64, error) {
	text = strings.TrimSpace(text)
	parts := quantity.FindStringSubmatch(strings.ToLower(text))
	ambiguous := strings.HasSuffix(text, "M") // minutes or months
	if parts == nil || suffixes[u][parts[3]] == 0 || ambiguous {
		return 0, fmt.Errorf("write a whole number of %v, or a value such as %s", u, u.examples())
	}
	n, _ := new(big.Rat).SetString(parts[1] + parts[2])
	n.Mul(n, big.NewRat(suffixes[u][parts[3]], 1))
	if !n.IsInt() || !n.Num().IsInt64() {
		return 0, fmt.Errorf("it is not a whole number of %v that fits 64 bits", u)
	}
	return n.Num().Int64(), nil
}

// parse reads a value. scale is the Synonym.Scale of the name under which it was given.
func (d *Definition) parse(text string, scale int64) (value int64, err error) {
	text = strings.TrimSpace(text)
	for _, choice := range d.Choices {
		if strings.EqualFold(choice.Word, normalList(text)) {
			return choice.Value, nil
		}
	}
	if d.Choices != nil {
		return 0, fmt.Errorf("it must be %s. %s", d.Range(), strings.TrimSuffix(d.Help, "."))
	}
	if d.Unit == Ratio {
		return parseRatio(text)
	}
	if scale == 1 {
		value, err = d.Unit.Parse(text)
	} else {
		value, err = strconv.ParseInt(text, 10, 32)
		if err != nil {
			err = fmt.Errorf("write a whole number that fits 32 bits, or give %s a value such as %s", d.Name, d.Unit.examples())
		}
	}
	// For sizes, hours and minutes, Kafka reads any negative value as no limit.
	meansOff := value == Off || value < 0 && (scale > 1 || d.Unit == Bytes)
	switch {
	case err != nil:
		return 0, err
	case d.CanBeOff && meansOff:
		return Off, nil
	case value*scale < d.Min || value*scale > d.Max:
		return 0, fmt.Errorf("%s must be %s", d.Name, d.Range())
	}
	return value * scale, nil
}

// Format writes a value as parse reads it.
func (d *Definition) Format(value int64) string {
	for _, choice := range d.Choices {
		if choice.Value == value {
			return choice.Word
		}
	}
	if d.Unit == Ratio {
		return strconv.FormatFloat(ratioOf(value), 'g', -1, 64)
	}
	return strconv.FormatInt(value, 10)
}

// Range says in words which values are valid.
func (d *Definition) Range() string {
	if d.Choices != nil {
		words := make([]string, len(d.Choices))
		for i, choice := range d.Choices {
			words[i] = choice.Word
		}
		return strings.Join(words, " or ")
	}
	if d.Unit == Ratio {
		return "0 to 1"
	}
	if d.Min == SameAsTotal {
		return fmt.Sprintf("0 or more %v, -1 for no limit, or -2 for the same as %s", d.Unit, strings.TrimPrefix(d.Name, "local."))
	}
	text := fmt.Sprintf("%d to %d %v", d.Min, d.Max, d.Unit)
	if d.Max == 1<<63-1 {
		text = fmt.Sprintf("%d or more %v", d.Min, d.Unit)
	}
	if d.CanBeOff {
		text += ", or -1 for no limit"
	}
	return text
}

// OffsetReset parses auto.offset.reset. That setting belongs to a reader and not to a
// partition, so it is not in Table.
func OffsetReset[T ~string](given T) (T, error) {
	switch reset := strings.ToLower(strings.TrimSpace(string(given))); reset {
	case "", "none", "earliest", "latest":
		return T(reset), nil
	default:
		return "", &Error{Name: "auto.offset.reset", Value: reset, Reason: "it must be earliest, latest or none"}
	}
}
