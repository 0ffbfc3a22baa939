package operations

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/topic"
)

// Partitioners are those that the command knows.
var Partitioners = []topic.Partitioner{topic.Murmur2(), topic.Jump()}

// CreateTopic has the number of partitions as its result, or 0 if it created none.
var CreateTopic = Operation[CreateRequest, None, int]{"topics create", createTopic}

// CreateRequest is a topic.Config, with the partitioner by name.
type CreateRequest struct {
	Topic       string
	Partitions  int
	Partitioner string
	Overrides   map[string]string
	IfNotExists bool
}

func createTopic(_ context.Context, d *topic.Dir, r CreateRequest, out Output[None]) (int, error) {
	config := topic.Config{Partitions: r.Partitions, Overrides: r.Overrides}
	for _, p := range Partitioners {
		if p.Name == r.Partitioner {
			config.Partitioner = p
		}
	}
	t, err := d.Create(r.Topic, config)
	if err == nil {
		return len(t.Partitions()), nil
	}
	if existing, openErr := d.Topic(r.Topic); openErr == nil && r.IfNotExists {
		if differs(existing.Describe(), config) {
			out.notef("topic %s exists, and keeps its own partitions, partitioner and settings, which are not the ones given", r.Topic)
		}
		return 0, nil
	}
	return 0, err
}

// differs reports whether config asks for anything that the topic does not have.
func differs(d topic.Description, config topic.Config) bool {
	level, _ := settings.Parse(settings.Properties(config.Overrides)) // the command has checked them
	for name, value := range level.Strings() {
		if d.Overrides[name] != value {
			return true
		}
	}
	return config.Partitions != 0 && config.Partitions != len(d.Partitions) || cmp.Or(config.Partitioner.Name, d.Partitioner) != d.Partitioner
}

// GrowTopic has as its result the fraction of keys that moved.
var GrowTopic = Operation[GrowRequest, None, float64]{"topics alter", growTopic}

// GrowRequest has the arguments of topic.Topic.Grow.
type GrowRequest struct {
	Topic      string
	Partitions int
	MoveKeys   bool
}

func growTopic(_ context.Context, d *topic.Dir, r GrowRequest, _ Output[None]) (float64, error) {
	t, err := d.Topic(r.Topic)
	if err != nil {
		return 0, err
	}
	moved, err := t.Grow(r.Partitions, topic.GrowOptions{MoveKeys: r.MoveKeys})
	switch {
	case !errors.Is(err, topic.ErrKeysMove):
		return moved, err
	case inspect.IsCompacted(t) || inspect.IsIndexed(t):
		return 0, fmt.Errorf("%w; cut over to a new, larger topic", err)
	}
	return 0, fmt.Errorf("%w; accept that with --move-keys, or cut over to a new, larger topic", err)
}

// DeleteTopic has as its result whether it deleted the topic.
var DeleteTopic = Operation[DeleteRequest, None, bool]{"topics delete", deleteTopic}

// DeleteRequest names a topic.
type DeleteRequest struct {
	Topic    string
	IfExists bool
}

func deleteTopic(_ context.Context, d *topic.Dir, r DeleteRequest, out Output[None]) (bool, error) {
	defer out.noteLogged(d, r.Topic)() // Delete logs what data stays
	err := d.Delete(r.Topic)
	if r.IfExists && errors.Is(err, topic.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
