package digest

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	v1 "github.com/memphase/memphase/diagnose/digest/internal/v1"
)

var update = flag.Bool("update", false, "add new names to testdata/names.txt")

// notStored are the fields of a report that a digest leaves out, and why.
var notStored = map[string]string{
	"Pool.View":            "a pool has a layer or a view, and the name of either is stored as its layer",
	"Span.Probing":         "the spans of a report are phases, which leave it zero",
	"Function.Assignments": "only rules read them, and a report has its phases already",
	"Report.Job":           "the recording has it",
	"Report.Notes":         "they come from the reader",
	"Report.Elsewhere":     "it comes from a filter",
	"Process.Host":         "the recording has it",
	"Process.Recording":    "the recording has it",
}

// A filler gives each field a value of its own that is not zero.
type filler struct{ n int }

func (f *filler) fill(v reflect.Value) {
	f.n++
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(f.n))
	case reflect.Uint32, reflect.Uint64:
		v.SetUint(uint64(f.n))
	case reflect.Float64:
		v.SetFloat(float64(f.n) / 3)
	case reflect.String:
		// A job's names may hold any bytes.
		v.SetString(fmt.Sprint("\xff\x00", f.n))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key)
		f.fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Slice:
		f.fillSlice(v)
	case reflect.Struct:
		f.fillStruct(v)
	default:
		panic(fmt.Sprint("a report is plain data, and cannot hold a ", v.Type()))
	}
}

func (f *filler) fillSlice(v reflect.Value) {
	types := []reflect.Type{v.Type().Elem()}
	if v.Type() == reflect.TypeFor[[]diagnose.Fact]() {
		types = nil
		for _, name := range slices.Sorted(maps.Keys(diagnose.Facts)) {
			types = append(types, reflect.TypeOf(diagnose.Facts[name]))
		}
	}
	for _, typ := range types {
		item := reflect.New(typ).Elem()
		f.fill(item)
		v.Set(reflect.Append(v, item))
	}
}

func (f *filler) fillStruct(v reflect.Value) {
	if v.Type() == reflect.TypeFor[time.Time]() {
		v.Set(reflect.ValueOf(time.Unix(int64(f.n), int64(f.n))))
		return
	}
	for field, value := range v.Fields() {
		if notStored[v.Type().Name()+"."+field.Name] == "" {
			f.fill(value)
		}
	}
}

func fullReport() *diagnose.Report {
	r := new(diagnose.Report)
	new(filler).fill(reflect.ValueOf(r).Elem())
	return r
}

func TestEveryFieldIsCarried(t *testing.T) {
	data, err := marshal(fullReport())
	if err != nil {
		t.Fatal(err)
	}
	got, err := unmarshal(data)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(fullReport(), got); diff != "" {
		t.Errorf("a digest has lost or changed these; add them to schema.go and convert.go:\n%s", diff)
	}
}

// storedNames adds a line for each field under a type: where it lies in the encoding, and its kind of value.
func storedNames(t *testing.T, names map[string]bool, at string, typ reflect.Type) {
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer:
		storedNames(t, names, at, typ.Elem())
	case typ == reflect.TypeFor[time.Time]():
		names[at+" time"] = true
	case typ == reflect.TypeFor[cbor.RawMessage]():
		names[at+" fact"] = true
	case kind == reflect.Slice || kind == reflect.Map:
		storedNames(t, names, at+"[]", typ.Elem())
	case kind != reflect.Struct:
		names[at+" "+kind.String()] = true
	default:
		for field := range typ.Fields() {
			tag := field.Tag.Get("cbor")
			if tag == "" {
				t.Errorf("%v.%s has no name of its own in the encoding", typ, field.Name)
			}
			storedNames(t, names, at+"."+tag, field.Type)
		}
	}
}

// A name that has been released must stay, or the digests that have it would read as zero.
func TestNamesStay(t *testing.T) {
	const path = "testdata/names.txt"
	names := make(map[string]bool)
	storedNames(t, names, "", reflect.TypeFor[document]())
	for name, fact := range diagnose.Facts {
		names[name] = true
		storedNames(t, names, name, reflect.TypeOf(fact))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	released := slices.DeleteFunc(strings.Split(string(data), "\n"), func(line string) bool { return line == "" })
	for _, name := range released {
		if !names[name] {
			t.Errorf("%q is no longer read: restore it, or start a new version and migrate this one", name)
		}
	}
	current := slices.Sorted(maps.Keys(names))
	switch {
	case t.Failed() || slices.Equal(current, released):
	case *update:
		if err := os.WriteFile(path, []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("there are new names; run this test with -update to keep them:\n%s", cmp.Diff(released, current))
	}
}

// A frozen type that has lost a field, or has one misspelt, leaves it at zero. The release wrote this gob with every field set.
func TestVersion1TypesAreWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/version1-every-field.gob")
	if err != nil {
		t.Fatal(err)
	}
	d, err := v1.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	var walk func(at string, v reflect.Value)
	walk = func(at string, v reflect.Value) {
		switch {
		case v.IsZero():
			t.Errorf("%s was not read", at)
		case v.Type() == reflect.TypeFor[time.Time]():
		case v.Kind() == reflect.Pointer:
			walk(at, v.Elem())
		case v.Kind() == reflect.Slice:
			walk(at, v.Index(0))
		case v.Kind() == reflect.Struct:
			for field, value := range v.Fields() {
				walk(at+"."+field.Name, value)
			}
		}
	}
	walk("digest", reflect.ValueOf(d))
}

func TestFactOfALaterVersionIsPassedOver(t *testing.T) {
	known := new(encoder).facts([]diagnose.Fact{diagnose.EventsLost{Count: 3}})
	d := new(decoder)
	got := d.facts(append(list[fact]{{Name: "from-the-future", Fields: known[0].Fields}}, known...))
	if d.err != nil || !cmp.Equal(got, []diagnose.Fact{diagnose.EventsLost{Count: 3}}) {
		t.Errorf("the facts are %v, and the error %v", got, d.err)
	}
}

func TestEmptyItemsCannotFillMemory(t *testing.T) {
	data, err := encoding.Marshal(map[string]any{})
	if err != nil {
		t.Fatal(err)
	}
	type forged struct {
		Findings []cbor.RawMessage `cbor:"findings"`
	}
	data, err = encoding.Marshal(struct {
		Report forged `cbor:"report"`
	}{forged{slices.Repeat([]cbor.RawMessage{data}, 100_000)}})
	if err != nil {
		t.Fatal(err)
	}
	if r, err := unmarshal(data); err == nil {
		t.Errorf("%d bytes became %d findings", len(data), len(r.Findings))
	}
}
