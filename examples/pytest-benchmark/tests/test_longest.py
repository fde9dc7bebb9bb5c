from words.longest import longest


def test_longest(benchmark):
    benchmark(longest, [str(number * 7919 % 1000) for number in range(5000)])
