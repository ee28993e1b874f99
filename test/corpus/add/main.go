// Command add puts recordings into the corpus. It makes them small, and takes the
// names of the machine out of them.
//
//	go run ./test/corpus/add [-replace OLD=NEW]... NAME/job.db...
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
	"github.com/memphase/memphase/test/corpus"
)

func main() {
	log.SetFlags(0)
	var pairs []string
	flag.Func("replace", "replace `OLD=NEW` in every name and path; can be repeated", func(pair string) error {
		from, to, ok := strings.Cut(pair, "=")
		if !ok || from == "" {
			return errors.New("want OLD=NEW")
		}
		pairs = append(pairs, from, to)
		return nil
	})
	folder := flag.String("o", "test/corpus/testdata", "the `folder` of the corpus")
	flag.Parse()

	for _, path := range flag.Args() {
		name := filepath.Base(filepath.Dir(path))
		if err := add(path, filepath.Join(*folder, name+corpus.Suffix), pairs); err != nil {
			log.Fatalf("add %s: %v", name, err)
		}
	}
}

func add(from, to string, pairs []string) error {
	recording, err := recfile.Read(from)
	if err != nil {
		return err
	}
	recording.Job.Host = "n17"
	e := editor{strings.NewReplacer(slices.Concat(cgroupPairs(recording), pairs)...), make(map[any]bool)}
	e.edit(reflect.ValueOf(recording))
	for _, history := range recording.Processes {
		history.Intervals = joinImports(history.Intervals)
	}

	data, err := encode(recording)
	if err != nil {
		return err
	}
	return corpus.WriteXZ(to, data)
}

// cgroupPairs returns the replacements that give the job's cgroups a neutral path.
func cgroupPairs(recording *record.Recording) (pairs []string) {
	for _, history := range recording.Processes {
		for _, r := range history.Readings {
			if r.Scope == record.CgroupScope && r.Subject != "/" && !slices.Contains(pairs, r.Subject) {
				pairs = append(pairs, r.Subject, "/job")
			}
		}
	}
	return pairs
}

// An editor changes all the strings and stacks that a value leads to, wherever the model keeps them.
type editor struct {
	names *strings.Replacer
	// done has the pointers that have been followed, for stacks and functions are shared.
	done map[any]bool
}

func (e editor) edit(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(e.names.Replace(v.String()))
	case reflect.Pointer:
		if v.IsNil() || e.done[v.Interface()] {
			return
		}
		e.done[v.Interface()] = true
		if stack, ok := v.Interface().(*record.Stack); ok {
			cutImport(stack)
		}
		e.edit(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			e.edit(v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				e.edit(value)
			}
		}
	}
}

// encode returns the bytes of a recording's file, which has no digest.
func encode(recording *record.Recording) ([]byte, error) {
	folder, err := os.MkdirTemp("", "corpus")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "job.db")
	writer, err := recfile.Create(path, recording.Job)
	if err != nil {
		return nil, err
	}
	var updates []record.Update
	for _, h := range recording.Processes {
		updates = append(updates, record.Update{
			Process: h.Process, Intervals: h.Intervals, Readings: h.Readings,
			SharedFiles: h.SharedFiles, Searches: h.Searches, Snapshots: h.Snapshots, Maps: h.Maps,
		})
	}
	if err := errors.Join(writer.Write(updates, nil), writer.Close(recording.Job.End)); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}
