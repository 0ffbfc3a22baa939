package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
)

func purgeCommand(a *app) *cobra.Command {
	c := leaf("purge NAME", "Permanently delete all that one partition uploaded to --tier", 1, 1, func(ctx context.Context, args []string) error {
		store, err := a.existingStore()
		if err != nil {
			return err
		}
		if err := partition.Purge(ctx, store, args[0]); errors.Is(err, fs.ErrInvalid) {
			return fmt.Errorf("%q is not a whole name, label/identity; seglog restore lists them", args[0])
		} else if err != nil {
			return err
		}
		a.note("purged %s", args[0])
		return nil
	})
	c.Long = c.Short + `.

NAME is a whole name, label/identity, as "seglog restore" lists it. If the command
is interrupted, run it again.

WARNING: this cannot be undone, and nothing checks that the objects are unused. If
the partition still runs, it loses its cold records. So does every backup or restored
copy that inherited them.`
	return c
}
