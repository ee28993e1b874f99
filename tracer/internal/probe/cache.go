package probe

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Cache keeps what has been read of each file. It is safe for concurrent use.
type Cache struct {
	catalog *Catalog
	// mu is never held during a call to a file system.
	mu   sync.Mutex
	byID map[FileID]*Library
}

// NewCache returns a cache that looks for a catalog's targets. It must be closed.
func NewCache(catalog *Catalog) *Cache {
	return &Cache{catalog: catalog, byID: make(map[FileID]*Library)}
}

// An AddressSpace is what a process has mapped.
type AddressSpace struct {
	Mappings []Mapping
	// Executable is the path that the program has among the mappings.
	Executable string
	// Libraries are the files that may hold targets or an interpreter.
	Libraries []*Library
	codeMaps  map[*Library]codeMap
}

// A Mapping has its library, or nil.
type Mapping struct {
	proc.Mapping
	Library *Library
}

// program returns the code of the executable.
func (s *AddressSpace) program() (code codeMap) {
	for _, m := range s.Mappings {
		if m.Perms.Execute && m.Path == s.Executable {
			code = append(code, m.Mapping)
		}
	}
	return code
}

// MappedBy reads the mappings of a process. It returns them even with an error, which tells of the files that could not be read.
func (c *Cache) MappedBy(pid int) (AddressSpace, error) {
	mappings, executable, err := tracee.Mappings(pid)
	if err != nil {
		return AddressSpace{}, err
	}

	space := AddressSpace{Executable: executable, codeMaps: make(map[*Library]codeMap)}
	var errs []error
	for _, m := range mappings {
		name := path.Base(m.Path)
		var lib *Library
		if m.Perms.Execute && m.Inode != 0 && (m.Path == executable || c.catalog.Searches(name)) {
			read := func() (*Library, error) { return c.catalog.readMapped(pid, m, name) }
			lib, err = c.get(fileOf(m), read)
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		if lib != nil {
			if space.codeMaps[lib] == nil {
				space.Libraries = append(space.Libraries, lib)
			}
			space.codeMaps[lib] = append(space.codeMaps[lib], m)
		}
		space.Mappings = append(space.Mappings, Mapping{m, lib})
	}
	return space, errors.Join(errs...)
}

// Preload reads a program before any process has mapped it.
func (c *Cache) Preload(program string) (*Library, error) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(program, &stat); err != nil {
		return nil, err
	}
	return c.get(FileID{stat.Dev, stat.Ino}, func() (*Library, error) {
		file, err := os.Open(program)
		if err != nil {
			return nil, err
		}
		return c.catalog.inspect(asuser.Own(file), path.Base(program))
	})
}

// get returns nil for a file that turns out to be of no interest.
func (c *Cache) get(id FileID, read func() (*Library, error)) (*Library, error) {
	c.mu.Lock()
	known := c.byID[id]
	if known != nil {
		known.idle = false
	}
	c.mu.Unlock()
	// The probes of another edition would land inside instructions.
	if known != nil && known.edition == editionOf(known.file) {
		return known, nil
	}

	lib, err := read()
	if err != nil {
		return nil, err
	}
	if lib.Functions == nil && lib.Python == nil && lib.PythonErr == nil && !c.catalog.Searches(lib.Name) {
		// One of the many programs that a job's scripts run.
		return nil, lib.file.Close()
	}
	lib.ID = id
	slog.Debug("library read", "name", lib.Name, "functions", len(lib.Functions), "python", lib.Python != nil, "python_error", lib.PythonErr)

	c.mu.Lock()
	defer c.mu.Unlock()
	// The file may have been read for another process meanwhile.
	if other := c.byID[id]; other != nil && other != known {
		go lib.file.Close()
		return other, nil
	}
	if known != nil {
		go known.file.Close()
	}
	c.byID[id] = lib
	return lib, nil
}

// CloseIdle closes the libraries that are unused for the second time running.
// An open file keeps a deleted container's image on the disk.
func (c *Cache) CloseIdle(used map[FileID]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, lib := range c.byID {
		if lib.idle && !used[id] {
			// Even to close a file can wait for its file system.
			go lib.file.Close()
			delete(c.byID, id)
		}
		lib.idle = !used[id]
	}
}

// Close closes the files of all libraries.
func (c *Cache) Close() error {
	c.mu.Lock()
	all := slices.Collect(maps.Values(c.byID))
	c.mu.Unlock()
	var errs []error
	for _, lib := range all {
		errs = append(errs, lib.file.Close())
	}
	return errors.Join(errs...)
}
