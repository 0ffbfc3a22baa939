// Command seglog looks inside a data directory and changes it: topics, settings,
// records, consumer groups, retention, compaction and repair. See docs/command.md.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// commands is every subcommand. Each lives in the file of its name.
var commands = []func(*app) *cobra.Command{
	topicsCommand,
	configsCommand,
	produceCommand,
	consumeCommand,
	getCommand,
	groupsCommand,
	retainCommand,
	compactCommand,
	eraseCommand,
	segmentsCommand,
	dumpCommand,
	verifyCommand,
	repairCommand,
	backupCommand,
	exportCommand,
	forwardCommand,
	restoreCommand,
	purgeCommand,
	planCommand,
	serveCommand,
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // so that a second signal ends the process at once
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error, and the partitions are still closed cleanly
	a := &app{
		in: os.Stdin, out: bufio.NewWriterSize(os.Stdout, 64<<10), messages: os.Stderr,
		terminal: terminals{in: isTerminal(os.Stdin), out: isTerminal(os.Stdout), messages: isTerminal(os.Stderr)},
		dir:      os.Getenv("SEGLOG_DIR"), tier: os.Getenv("SEGLOG_TIER"), now: time.Now,
	}
	os.Exit(a.run(ctx, os.Args[1:]))
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, _ := os.Stat(os.DevNull) // a character device too
	return runtime.GOOS == "windows" || !os.SameFile(info, null)
}

func (a *app) rootCommand() *cobra.Command {
	root := parent("seglog", "Look inside a seglog data directory, and change it")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = version()
	root.Flags().Bool("version", false, "print the version") // cobra's own would also take -v
	root.PersistentFlags().StringVar(&a.dir, "dir", a.dir, "the data directory; or set SEGLOG_DIR")
	root.PersistentFlags().StringVar(&a.tier, "tier", a.tier, "the cold store: s3://bucket/prefix or a directory; or set SEGLOG_TIER")
	root.PersistentFlags().Lookup("tier").DefValue = "" // keeps SEGLOG_TIER, which may hold a password, out of --help
	root.PersistentFlags().BoolVar(&a.json, "json", false, "JSON, for programs")
	root.SetFlagErrorFunc(flagError)
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	return root
}

// run executes a command line, and returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(a.out)
	root.SetErr(a.messages)

	err := root.ExecuteContext(ctx)
	flushErr := a.out.Flush()
	err = cmp.Or(err, flushErr)
	// In "seglog consume | head", head closes our output early. Any other broken pipe is a failure.
	outputClosed := isClosedPipe(flushErr) && errors.Is(err, flushErr)
	switch {
	case err == nil || outputClosed:
		return 0
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		a.note("seglog: interrupted")
		return 130
	}
	a.note("seglog: %v", err)
	return 1
}

// version is that of the module, as the go command stamped it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func flagError(c *cobra.Command, err error) error {
	return fmt.Errorf("%w; see %s --help", err, c.CommandPath())
}

func isClosedPipe(err error) bool {
	const brokenPipe, noData = syscall.Errno(109), syscall.Errno(232) // Windows
	closedOnWindows := runtime.GOOS == "windows" && (errors.Is(err, brokenPipe) || errors.Is(err, noData))
	return closedOnWindows || errors.Is(err, syscall.EPIPE)
}

// parent is a command that only holds others.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2, Args: cobra.ArbitraryArgs,
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return c.Help()
			}
			if near := c.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("there is no command %q; the nearest is %s %s", args[0], c.CommandPath(), near[0])
			}
			return fmt.Errorf("there is no command %q; see %s --help", args[0], c.CommandPath())
		},
	}
	c.AddCommand(children...)
	return c
}

// leaf is a command that takes from least to most arguments.
func leaf(use, short string, least, most int, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(c *cobra.Command, args []string) error {
			if len(args) < least || len(args) > most {
				return fmt.Errorf("wrong number of arguments; usage: %s", c.UseLine())
			}
			// With an unset variable, --topic="$T" is empty, and would otherwise mean every topic.
			for _, name := range []string{"topic", "group", "key-separator", "null-marker", "config", "add-config", "delete-config"} {
				f := c.Flag(name)
				givenEmpty := f != nil && f.Changed && f.Value.String() == f.DefValue
				if givenEmpty {
					return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
				}
			}
			if err := cmp.Or(c.ValidateRequiredFlags(), c.ValidateFlagGroups()); err != nil {
				return flagError(c, err)
			}
			return nil
		},
		RunE: func(c *cobra.Command, args []string) error { return run(c.Context(), args) },
	}
}
