package prom_test

import (
	"fmt"
	"log"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/seglog/seglog/bridge/prom"
	"github.com/seglog/seglog/topic"
)

// One collector covers every topic of a data directory, including those created later.
func ExampleDir() {
	path, err := os.MkdirTemp("", "data")
	check(err)
	defer func() { check(os.RemoveAll(path)) }()
	dir, err := topic.Open(path, topic.Options{})
	check(err)
	defer func() { check(dir.Close()) }()

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.Dir("main", dir))

	orders, err := dir.Create("orders", topic.Config{})
	check(err)
	_, err = orders.Append(topic.Record{Value: []byte("tea")}, topic.Record{Value: []byte("coffee")})
	check(err)

	// A service would serve promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) instead.
	families, err := registry.Gather()
	check(err)
	for _, family := range families {
		if family.GetName() == "seglog_end_offset" {
			metric := family.GetMetric()[0]
			for _, label := range metric.GetLabel() {
				fmt.Printf("%s=%s ", label.GetName(), label.GetValue())
			}
			fmt.Println(metric.GetGauge().GetValue())
		}
	}
	// Output: log=main partition=0 topic=orders 2
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
