package kafkaserver

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

var errNotATopic = refuse(kerr.InvalidRequest, "only a topic's settings can be changed; the defaults are those that the service or seglog serve was started with")

var sources = map[partition.Source]kmsg.ConfigSource{
	partition.SourceDefault:  kmsg.ConfigSourceDefaultConfig,
	partition.SourceOptions:  kmsg.ConfigSourceStaticBrokerConfig,
	partition.SourceOverride: kmsg.ConfigSourceDynamicTopicConfig,
}

// minReplicas is a setting that seglog lacks, and that clients often give. Its value is always 1.
var minReplicas = partition.Setting{Name: "min.insync.replicas", Value: "1", Source: partition.SourceDefault}

func (r *request) describeConfigs(in *kmsg.DescribeConfigsRequest, out *kmsg.DescribeConfigsResponse) {
	for _, asked := range distinct(in.Resources, func(c kmsg.DescribeConfigsRequestResource) string { return c.ResourceType.String() + c.ResourceName }) {
		result := kmsg.NewDescribeConfigsResponseResource()
		result.ResourceType, result.ResourceName = asked.ResourceType, asked.ResourceName
		list, err := r.settingsOf(asked.ResourceType, asked.ResourceName)
		result.ErrorCode, result.ErrorMessage = r.explain(err)
		for _, s := range list {
			if len(asked.ConfigNames) > 0 && !slices.Contains(asked.ConfigNames, s.Name) {
				continue
			}
			c := kmsg.NewDescribeConfigsResponseResourceConfig()
			c.Name, c.Value, c.Source, c.IsDefault = s.Name, &s.Value, sources[s.Source], s.Source != partition.SourceOverride
			c.ReadOnly = asked.ResourceType != kmsg.ConfigResourceTypeTopic
			if in.IncludeSynonyms {
				c.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: c.Name, Value: c.Value, Source: c.Source}}
			}
			if in.IncludeDocumentation {
				c.Documentation = &s.Help
			}
			result.Configs = append(result.Configs, c)
		}
		out.Resources = append(out.Resources, result)
	}
}

func (s *server) settingsOf(kind kmsg.ConfigResourceType, name string) ([]partition.Setting, error) {
	fixed := func(name, value string) partition.Setting {
		return partition.Setting{Name: name, Value: value, Source: partition.SourceOptions}
	}
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		_, p, err := s.partition(name, 0)
		if err != nil {
			return nil, err
		}
		return append(p.Settings(), minReplicas), nil
	case kind == kmsg.ConfigResourceTypeBroker && name == "": // the defaults of a cluster
		return nil, nil
	case kind == kmsg.ConfigResourceTypeBroker && name == strconv.Itoa(nodeID):
		return []partition.Setting{
			fixed("auto.create.topics.enable", strconv.FormatBool(s.opts.AutoCreateTopics)),
			fixed("default.replication.factor", "1"),
			fixed("max.connections", strconv.Itoa(s.opts.MaxConnections)),
			fixed("socket.request.max.bytes", strconv.Itoa(s.opts.MaxRequestBytes)),
			minReplicas,
		}, nil
	}
	return nil, refuse(kerr.InvalidRequest, "only topics and broker %d have settings", nodeID)
}

func addSetting(set map[string]string, name string, value *string) error {
	_, repeated := set[name]
	switch {
	case value == nil:
		return refuse(kerr.InvalidConfig, "%s has no value", name)
	case repeated:
		return refuse(kerr.InvalidRequest, "%s is given twice", name)
	case name != minReplicas.Name:
		set[name] = *value
	case *value != minReplicas.Value:
		return refuse(kerr.InvalidConfig, "%s must be 1, as seglog is a single node", name)
	}
	return nil
}

// change is an edit of a topic's overrides.
type change struct {
	set     map[string]string
	unset   []string
	current []partition.Setting
}

// alter applies the change that edit describes.
func (s *server) alter(kind kmsg.ConfigResourceType, name string, validateOnly bool, edit func(*change) error) error {
	if kind != kmsg.ConfigResourceTypeTopic {
		return errNotATopic
	}
	t, p, err := s.partition(name, 0)
	if err = cmp.Or(s.writable(), err); err != nil {
		return err
	}
	c := change{set: map[string]string{}, current: p.Settings()}
	if err := edit(&c); err != nil {
		return err
	} else if validateOnly {
		return p.AlterDryRun(c.set, c.unset...)
	}
	return t.Alter(c.set, c.unset...)
}

func (r *request) incrementalAlterConfigs(in *kmsg.IncrementalAlterConfigsRequest, out *kmsg.IncrementalAlterConfigsResponse) {
	for _, asked := range in.Resources {
		result := kmsg.NewIncrementalAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = asked.ResourceType, asked.ResourceName
		result.ErrorCode, result.ErrorMessage = r.explain(r.alter(asked.ResourceType, asked.ResourceName, in.ValidateOnly, func(c *change) (err error) {
			for _, config := range asked.Configs {
				err = cmp.Or(err, c.add(config))
			}
			return err
		}))
		out.Resources = append(out.Resources, result)
	}
}

func (c *change) add(config kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch config.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		return addSetting(c.set, config.Name, config.Value)
	case kmsg.IncrementalAlterConfigOpDelete:
		if config.Name != minReplicas.Name {
			c.unset = append(c.unset, config.Name)
		}
		return nil
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		policy := c.current[settings.CleanupPolicy]
		if config.Name != policy.Name || config.Value == nil {
			return refuse(kerr.InvalidConfig, "%s is not a list, or has no value", config.Name)
		}
		given := strings.Split(*config.Value, ",")
		words := slices.DeleteFunc(strings.Split(policy.Value, ","), func(word string) bool { return slices.Contains(given, word) })
		if config.Op == kmsg.IncrementalAlterConfigOpAppend {
			words = append(words, given...)
		}
		return addSetting(c.set, policy.Name, new(strings.Join(words, ",")))
	}
	return refuse(kerr.InvalidRequest, "there is no operation %d", config.Op)
}

// alterConfigs is the older request, which also removes each override that it does not name.
func (r *request) alterConfigs(in *kmsg.AlterConfigsRequest, out *kmsg.AlterConfigsResponse) {
	for _, asked := range in.Resources {
		result := kmsg.NewAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = asked.ResourceType, asked.ResourceName
		result.ErrorCode, result.ErrorMessage = r.explain(r.alter(asked.ResourceType, asked.ResourceName, in.ValidateOnly, func(c *change) error {
			return c.replaceAll(asked.Configs)
		}))
		out.Resources = append(out.Resources, result)
	}
}

func (c *change) replaceAll(configs []kmsg.AlterConfigsRequestResourceConfig) error {
	for _, config := range configs {
		if err := addSetting(c.set, config.Name, config.Value); err != nil {
			return err
		}
	}
	named, err := settings.Parse(settings.Properties(c.set))
	for key, s := range c.current {
		if _, stays := named[settings.Key(key)]; !stays && s.Source == partition.SourceOverride {
			c.unset = append(c.unset, s.Name)
		}
	}
	return err
}
