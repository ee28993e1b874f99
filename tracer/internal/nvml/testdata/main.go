// Command testdata prints what package nvml sees. A process can load only one
// NVML, and a test of whether it survives must be another process anyway.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/memphase/memphase/tracer/internal/nvml"
)

func main() {
	var seen struct {
		Error, Driver string
		First, Second []nvml.GPU
	}
	library, err := nvml.Open()
	if err != nil {
		seen.Error = err.Error()
	} else {
		seen.Driver = library.Driver()
		seen.First, err = library.Read()
		check(err)
		seen.Second, err = library.Read()
		check(err)
		check(library.Close())
		check(library.Close())
		if _, err := library.Read(); err == nil {
			log.Fatal("Read worked after Close")
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(seen))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
