package partitiontest_test

import (
	"syscall"
	"testing"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
)

// orders is the small service of the guide's "Test your code".
type orders struct {
	log    *partition.Partition
	placed map[string]bool
}

func startOrders(t *testing.T, dir string) *orders {
	t.Helper()
	p, err := partition.Open(dir, partition.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	service := &orders{log: p, placed: map[string]bool{}}
	for r, err := range p.Records(t.Context(), partition.Earliest) {
		if err != nil {
			t.Fatal(err)
		}
		service.placed[string(r.Key)] = true
	}
	return service
}

func (o *orders) Place(id string) error {
	_, err := o.log.Append(partition.Record{Key: []byte(id)})
	o.placed[id] = err == nil
	return err
}

func TestConfirmedOrdersSurviveAPowerCut(t *testing.T) {
	disk := partitiontest.NewDisk(t)
	service := startOrders(t, disk.Path("orders"))
	if err := service.Place("order-1"); err != nil {
		t.Fatal(err)
	}

	disk.FailSyncs(syscall.EIO)
	if service.Place("order-2") == nil {
		t.Error("an order was confirmed without a sync")
	}

	disk.PowerCut()
	service = startOrders(t, disk.Path("orders"))
	if !service.placed["order-1"] {
		t.Error("a confirmed order is gone")
	}
}
