package main

import (
	"os/user"
	"regexp"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/memphase/memphase/tracer"
)

// selectorFlags are those with which node and attach pick processes.
type selectorFlags struct {
	Cgroups, Matches, Users []string
	All                     bool
}

func (f *selectorFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.Cgroups, "cgroup", nil, "pick the processes in a cgroup: a `path` under /sys/fs/cgroup, or from /proc/PID/cgroup")
	flags.StringArrayVar(&f.Matches, "match", nil, "pick those whose command line matches a `regexp`, as pgrep -f does")
	flags.StringArrayVar(&f.Users, "user", nil, "pick those of a user, by `name` or number")
	flags.BoolVar(&f.All, "all", false, "pick every process that the other selectors leave, with no probe until it loads CUDA or PyTorch")
}

// selector returns nil if no flag is given.
func (f *selectorFlags) selector() (*tracer.Selector, error) {
	if f.Cgroups == nil && f.Matches == nil && f.Users == nil && !f.All {
		return nil, nil
	}
	s := &tracer.Selector{All: f.All}
	for _, path := range f.Cgroups {
		// An unset variable in a script must not select the whole machine.
		if path == "" {
			return nil, misuse("--cgroup is empty: name a folder under /sys/fs/cgroup, or leave it out")
		}
		group, err := tracer.FindCgroup(path)
		if err != nil {
			return nil, err
		}
		s.Cgroups = append(s.Cgroups, group)
	}
	for _, pattern := range f.Matches {
		if pattern == "" {
			return nil, misuse("--match is empty: give a regular expression, such as 'train\\.py', or use --all")
		}
		match, err := regexp.Compile(pattern)
		if err != nil {
			return nil, misuse("--match %q is not a regular expression, such as 'train.*\\.py': %w", pattern, err)
		}
		s.Matches = append(s.Matches, match)
	}
	for _, name := range f.Users {
		uid, ok := lookUpUser(name)
		if !ok {
			return nil, misuse("--user %q is not a user of this machine: give a name that id knows, or a number", name)
		}
		s.Users = append(s.Users, uid)
	}
	return s, nil
}

// lookUpUser takes any number, since the user of a container need not have a name.
func lookUpUser(name string) (int, bool) {
	if known, err := user.Lookup(name); err == nil {
		name = known.Uid
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	return int(uid), err == nil
}
