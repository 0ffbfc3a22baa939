package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/properties"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func configsCommand(a *app) *cobra.Command {
	return parent("configs", "Show and change a topic's settings",
		leaf("describe TOPIC", "Show every setting, with its value and its source", 1, 1, a.describeConfigs),
		alterConfigsCommand(a),
		leaf("check FILE", "Show what a server.properties file sets, and which keys do not apply", 1, 1, a.checkConfigs),
	)
}

// overrides is the settings given by a flag, and in a file.
type overrides struct {
	pairs []string
	file  option[string]
}

func (o *overrides) add(c *cobra.Command, flag string) {
	c.Flags().StringSliceVar(&o.pairs, flag, nil, "a setting, as `NAME=VALUE`; repeat the flag, or separate with commas")
	o.file.add(c, flag+"-file", "FILE", func(path string) (string, error) { return path, nil }, "settings in a file like Kafka's server.properties")
}

// read merges the flag's settings with the file's. Two different values for one setting are an error.
func (o *overrides) read() (file properties.File, err error) {
	var flags []settings.Property
	for _, pair := range o.pairs {
		name, value, ok := strings.Cut(pair, "=")
		continuesPolicy := !ok && len(flags) > 0 && slices.Contains([]string{"compact", "delete"}, strings.Trim(pair, " ]"))
		if continuesPolicy { // the flag has split cleanup.policy=compact,delete
			flags[len(flags)-1].Value += "," + pair
			continue
		} else if !ok {
			return file, fmt.Errorf("%q is not NAME=VALUE; a comma starts another setting", pair)
		}
		flags = append(flags, settings.Property{Name: strings.TrimSpace(name), Value: value})
	}
	for i := range flags { // kafka-configs.sh puts a list in brackets
		if list, ok := strings.CutPrefix(flags[i].Value, "["); ok && strings.HasSuffix(list, "]") {
			flags[i].Value = strings.TrimSuffix(list, "]")
		}
	}
	var data []byte
	if o.file.given {
		data, err = os.ReadFile(o.file.value)
		if err != nil {
			return file, err
		}
	}
	file, err = properties.Parse(data, flags)
	if err != nil {
		return file, err
	}
	for _, p := range flags {
		file.Settings[p.Name] = p.Value
	}
	return file, nil
}

// noteFile says what in a file does not take effect as it is written.
func (a *app) noteFile(file properties.File) {
	if len(file.Ignored) > 0 {
		a.note("these keys do not apply to seglog: %s", strings.Join(file.Ignored, ", "))
	}
	for _, change := range file.Adjusted {
		a.note("%s", change)
	}
}

type settingRow struct {
	Name   string           `json:"name"`
	Value  string           `json:"value"`
	Source partition.Source `json:"source"`
}

func (a *app) describeConfigs(ctx context.Context, args []string) error {
	return a.withTopic(reading, args[0], func(t *topic.Topic) error {
		var rows []settingRow
		first, stored := inspect.PresentList(t)[0].Settings(), t.Describe().Overrides
		for _, s := range first {
			row := settingRow{s.Name, s.Value, s.Source}
			if value, ok := stored[s.Name]; ok { // a running writer may not have applied this override yet
				row.Value, row.Source = value, partition.SourceOverride
			}
			rows = append(rows, row)
		}
		show(a, rows, "NAME\tVALUE\tSOURCE", func(r settingRow) []string { return []string{r.Name, r.Value, string(r.Source)} })
		for n, p := range inspect.Present(t) {
			for i, s := range p.Settings() {
				if s.Value != first[i].Value {
					a.note("partition %d differs: %s=%s (%s)", n, s.Name, s.Value, s.Source)
				}
			}
		}
		a.noteIdleSettings(ctx, t, keysOf(slices.Collect(maps.Keys(stored))))
		return nil
	})
}

func alterConfigsCommand(a *app) *cobra.Command {
	var given overrides
	var unset []string
	c := leaf("alter TOPIC", "Set and remove overrides, also beside a running service", 1, 1, func(ctx context.Context, args []string) error {
		file, err := given.read()
		if err != nil {
			return err
		} else if a.dir == "" {
			return errNoDir
		}
		if file.Partitions != 0 {
			file.Ignored = append(file.Ignored, "num.partitions")
		}
		a.noteFile(file)
		if len(file.Settings)+len(unset) == 0 {
			return a.withTopic(reading, args[0], func(t *topic.Topic) error {
				a.note("topic %s is as it was: no setting applies", t.Name())
				return nil
			})
		}
		if err := topic.Alter(a.dir, args[0], file.Settings, unset...); err != nil {
			return err
		}
		return a.applyOverrides(ctx, args[0], keysOf(slices.Collect(maps.Keys(file.Settings))), keysOf(unset))
	})
	given.add(c, "add-config")
	c.Flags().StringSliceVar(&unset, "delete-config", nil, "the `NAME` of an override to remove; repeat the flag, or separate with commas")
	c.MarkFlagsOneRequired("add-config", "add-config-file", "delete-config")
	return c
}

// keysOf returns the settings with the given names, which must be valid.
func keysOf(names []string) (keys []settings.Key) {
	for _, name := range names {
		key, _, _ := settings.Lookup(name)
		keys = append(keys, key)
	}
	return keys
}

// applyOverrides makes the stored overrides take effect in the partitions, by opening
// the topic. If another process holds the writer's lock, it waits briefly for that
// process to apply them.
func (a *app) applyOverrides(ctx context.Context, name string, set, unset []settings.Key) error {
	err := a.withTopic(writing, name, func(*topic.Topic) error { return nil })
	locked, hasService := errors.AsType[*partition.LockedError](err)
	if err != nil && !hasService {
		return fmt.Errorf("the change is stored, and applies once the topic opens: %w", err)
	}
	return a.withTopic(reading, name, func(t *topic.Topic) error {
		applied := !hasService || waitUntilApplied(ctx, t, unset)
		changed := slices.Concat(set, unset)
		defer a.noteMovedKeys(t)
		idle := a.idleSettings(ctx, t, changed)
		needsRetention := slices.ContainsFunc(changed, func(key settings.Key) bool { return slices.Contains(retentionSettings, key) })
		switch {
		case len(idle) > 0:
			a.note("stored the change to topic %s, but %s", name, strings.Join(idle, "; and "))
			return nil
		case !applied:
			a.note("altered topic %s; %s has yet to apply the change", name, locked.Holder)
		case hasService:
			a.note("altered topic %s; %s applied the change", name, locked.Holder)
		case needsRetention:
			a.note("altered topic %s; no service is running, so nothing is dropped until one runs retention, or you run seglog retain", name)
		default:
			a.note("altered topic %s", name)
		}
		a.noteActiveSegment(t, set)
		return nil
	})
}

func waitUntilApplied(ctx context.Context, t *topic.Topic, unset []settings.Key) bool {
	const timeout, pollInterval = 2 * time.Second, 20 * time.Millisecond
	for began := time.Now(); !isApplied(t, unset); time.Sleep(pollInterval) {
		if ctx.Err() != nil || time.Since(began) > timeout {
			return false
		}
	}
	return true
}

// isApplied reports whether every partition has the topic's stored overrides, and none
// of those in unset.
func isApplied(t *topic.Topic, unset []settings.Key) bool {
	stored := t.Describe().Overrides
	for _, p := range inspect.Present(t) {
		for key, s := range p.Settings() {
			want, set := stored[s.Name]
			removed := slices.Contains(unset, settings.Key(key))
			overridden := s.Source == partition.SourceOverride
			setPending := set && (!overridden || s.Value != want)
			removalPending := removed && overridden
			if setPending || removalPending {
				return false
			}
		}
	}
	return true
}

func (a *app) checkConfigs(_ context.Context, args []string) error {
	file, err := (&overrides{file: option[string]{value: args[0], given: true}}).read()
	if err != nil {
		return err
	}
	level, err := settings.Parse(settings.Properties(file.Settings))
	values := level.Strings()
	if file.Partitions != 0 {
		values["num.partitions"] = number(file.Partitions)
	}
	if a.json {
		showJSON(a, struct {
			Settings map[string]string `json:"settings"`
			Ignored  []string          `json:"ignored"`
		}{values, append([]string{}, file.Ignored...)})
		a.noteFile(properties.File{Adjusted: file.Adjusted})
		return err
	}
	show(a, slices.Sorted(maps.Keys(values)), "NAME\tVALUE", func(name string) []string { return []string{name, values[name]} })
	a.noteFile(file)
	return err
}
