// Package join puts words together.
package join

import "strings"

// Words returns the words with a space between each two.
func Words(words []string) string {
	return strings.Join(words, " ")
}
