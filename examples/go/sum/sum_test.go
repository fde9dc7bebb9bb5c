package sum

import "testing"

var total int

func BenchmarkOf(b *testing.B) {
	numbers := make([]int, 1000)
	for i := 0; i < b.N; i++ {
		total = Of(numbers)
	}
}
