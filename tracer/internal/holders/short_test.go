//go:build !long

package holders

const busySearches, damageRounds = 3, 2
