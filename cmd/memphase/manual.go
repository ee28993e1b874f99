//go:build manual

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// With this tag the program writes its man pages to a folder, and does nothing else.
func init() {
	root := newRootCommand()
	root.DisableAutoGenTag = true
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "memphase " + version}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
