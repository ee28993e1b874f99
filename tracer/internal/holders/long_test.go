//go:build long

package holders

const busySearches, damageRounds = 100, 30
