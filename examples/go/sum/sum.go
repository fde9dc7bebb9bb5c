// Package sum adds numbers up.
package sum

// Of returns the sum of the numbers.
func Of(numbers []int) (total int) {
	for _, number := range numbers {
		total += number
	}
	return total
}
