package diff

import (
	"slices"
	"testing"
)

func TestLinesKeepTheirOrder(t *testing.T) {
	for _, c := range []struct{ a, b, want []int }{
		// The nearest to 20 would be 19, but all have moved by 9.
		{[]int{10, 20}, []int{19, 29}, []int{19, 29}},
		{[]int{30, 10, 20}, []int{22}, []int{0, 0, 22}},
		{[]int{20, 40}, []int{5, 21, 33, 41}, []int{21, 41, 5, 33}},
		{[]int{7}, nil, []int{0}},
	} {
		var got []int
		for _, pair := range match(pointers(c.a), pointers(c.b), func(line *int) int { return *line }, func(*int) any { return "f" }) {
			if got = append(got, 0); pair.B != nil {
				got[len(got)-1] = *pair.B
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v and %v: the lines of B are %v, want %v", c.a, c.b, got, c.want)
		}
	}
}
