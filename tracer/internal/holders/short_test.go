//go:build !long

package holders

const long, busySearches, damageRounds = false, 5, 2
