from words.unique import unique


def test_unique(benchmark):
    benchmark(unique, [str(number * 7919 % 1000) for number in range(5000)])
