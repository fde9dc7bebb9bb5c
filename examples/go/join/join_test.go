package join

import (
	"strings"
	"testing"
)

func BenchmarkWords(b *testing.B) {
	words := strings.Fields(strings.Repeat("one two three ", 100))
	for i := 0; i < b.N; i++ {
		Words(words)
	}
}
