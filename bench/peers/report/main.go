// Command report turns the output of the benchmarks, on its standard input, into a
// Markdown table of seglog's targets, and a chart. Every figure is a median.
//
//	go run ./report -chart ../../docs/performance.svg <results.txt
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	chartPath := flag.String("chart", "", "also draw the headline rows in this SVG `file`")
	flag.Parse()
	if err := run(*chartPath); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(chartPath string) error {
	all, err := parse(os.Stdin)
	if err != nil {
		return err
	}
	fmt.Print(table(all))
	if chartPath == "" {
		return nil
	}
	svg, err := chart(all)
	if err != nil {
		return err
	}
	return os.WriteFile(chartPath, []byte(svg), 0o644)
}
