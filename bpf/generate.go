// Package bpf holds the C source of the kernel side. The object and its Go
// bindings are generated into tracer/internal/bpf, since their layout is no
// promise to other programs.
package bpf

//go:generate go tool bpf2go -target amd64,arm64 -go-package bpf -output-dir ../tracer/internal/bpf -type change_key -type interval_event -type detail_event -type driver_event -type reserved_event -type stack_event -type page_event -type range_event -type range_kind -type registers -type unwind_base -type process_event -type memory_event -type file_event -type blocks_event -type listed_block -type block_list -type peak_event -type failure_event -type event_header -type frame -type event_kind Kernel memphase.c -- --no-default-config -mcpu=v3 -std=gnu23 -nostdinc -Wall -Werror -I..
