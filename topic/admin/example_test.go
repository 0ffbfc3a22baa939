package admin_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/seglog/seglog/topic"
	"github.com/seglog/seglog/topic/admin"
)

func ExampleServe() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := topic.Open("data", topic.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		if err := admin.Serve(ctx, dir); err != nil {
			log.Print(err)
		}
	}()

	<-ctx.Done() // the service's own work goes here
	if err := dir.Close(); err != nil {
		log.Print(err)
	}
}
