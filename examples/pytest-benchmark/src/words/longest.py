def longest(words: list[str]) -> str:
    return max(words, key=len)
