//go:build long

package holders

const long, busySearches, damageRounds = true, 100, 10
