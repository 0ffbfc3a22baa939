package kafkaserver

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is a kind of request, and the versions of it that are implemented.
type api struct {
	key      kmsg.Key
	min, max int16
	handle   func(*request) kmsg.Response // nil means that there is no response
}

// minProduceVersion is the first with today's batches. The earlier ones are advertised too, as Kafka
// does, because librdkafka does not compress for a broker that lacks them.
const minProduceVersion = 3

// apis is all that is advertised. No version needs topic IDs.
var apis []api

func init() { // as apiVersions refers to the list
	apis = []api{
		{kmsg.Produce, 0, 8, nil}, // see request.start
		{kmsg.Fetch, 4, 11, handler((*request).fetch)},
		{kmsg.ListOffsets, 1, 7, handler((*request).listOffsets)},
		{kmsg.Metadata, 0, 8, handler((*request).metadata)},
		{kmsg.OffsetCommit, 2, 7, handler((*request).offsetCommit)},
		{kmsg.OffsetFetch, 1, 7, handler((*request).offsetFetch)},
		{kmsg.FindCoordinator, 0, 3, handler((*request).findCoordinator)},
		{kmsg.JoinGroup, 0, 5, handler((*request).joinGroup)},
		{kmsg.Heartbeat, 0, 4, handler((*request).heartbeat)},
		{kmsg.LeaveGroup, 0, 4, handler((*request).leaveGroup)},
		{kmsg.SyncGroup, 0, 4, handler((*request).syncGroup)},
		{kmsg.DescribeGroups, 0, 5, handler((*request).describeGroups)},
		{kmsg.ListGroups, 0, 5, handler((*request).listGroups)},
		{kmsg.SASLHandshake, 0, 1, handler((*request).saslHandshake)},
		{kmsg.ApiVersions, 0, 3, handler((*request).apiVersions)},
		{kmsg.CreateTopics, 0, 4, handler((*request).createTopics)},
		{kmsg.DeleteTopics, 0, 3, handler((*request).deleteTopics)},
		{kmsg.DeleteRecords, 0, 1, handler((*request).deleteRecords)},
		{kmsg.InitProducerID, 0, 4, handler((*request).initProducerID)},
		{kmsg.DescribeConfigs, 0, 3, handler((*request).describeConfigs)},
		{kmsg.AlterConfigs, 0, 1, handler((*request).alterConfigs)},
		{kmsg.SASLAuthenticate, 0, 2, handler((*request).saslAuthenticate)},
		{kmsg.CreatePartitions, 0, 1, handler((*request).createPartitions)},
		{kmsg.DeleteGroups, 0, 1, handler((*request).deleteGroups)},
		{kmsg.IncrementalAlterConfigs, 0, 1, handler((*request).incrementalAlterConfigs)},
		{kmsg.OffsetDelete, 0, 0, handler((*request).offsetDelete)},
	}
}

// handler adapts a function that fills in a response, which has its version and its defaults.
func handler[In kmsg.Request, Out kmsg.Response](fill func(*request, In, Out)) func(*request) kmsg.Response {
	return func(r *request) kmsg.Response {
		out := r.body.ResponseKind()
		fill(r, r.body.(In), out.(Out))
		return out
	}
}

func findAPI(key kmsg.Key) *api {
	if i := slices.IndexFunc(apis, func(a api) bool { return a.key == key }); i >= 0 {
		return &apis[i]
	}
	return nil
}

func (a *api) has(version int16) bool { return a.min <= version && version <= a.max }

func (r *request) apiVersions(in *kmsg.ApiVersionsRequest, out *kmsg.ApiVersionsResponse) {
	listed := apis
	if own := findAPI(kmsg.ApiVersions); !own.has(in.Version) { // the client then asks again, in a version that is listed
		out.Version, out.ErrorCode, listed = 0, kerr.UnsupportedVersion.Code, []api{*own}
	}
	for _, a := range listed {
		out.ApiKeys = append(out.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.min, MaxVersion: a.max})
	}
}

// distinct removes the later elements that have the key of an earlier one. A short request could
// otherwise ask for a long answer many times.
func distinct[T any, Key comparable](list []T, key func(T) Key) []T {
	seen := map[Key]bool{}
	return slices.DeleteFunc(list, func(element T) bool {
		repeated := seen[key(element)]
		seen[key(element)] = true
		return repeated
	})
}
