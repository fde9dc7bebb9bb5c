"""Sends concurrent requests to llama-server, and prints one row of JSON."""

import json
import os
import statistics
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

ROUNDS = 3
ISL, OSL, CONC = (int(os.environ[name]) for name in ("ISL", "OSL", "CONC"))
# The server is on this machine, whatever proxy the environment names.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Timing:
    first_token: float
    total: float
    tokens: int


def make_prompt(url: str) -> list[int]:
    text = " ".join(f"Day {day} was warm and dry." for day in range(ISL))
    with OPENER.open(f"{url}/tokenize", json.dumps({"content": text}).encode()) as response:
        return list(json.load(response)["tokens"][:ISL])


def complete(url: str, prompt: list[int]) -> Timing:
    body = {"prompt": prompt, "n_predict": OSL, "temperature": 0, "ignore_eos": True, "cache_prompt": False, "stream": True}
    start = time.perf_counter()
    with OPENER.open(f"{url}/completion", json.dumps(body).encode()) as response:
        events = [(time.perf_counter() - start, line) for line in response if line.startswith(b"data: ")]
    last = json.loads(events[-1][1].removeprefix(b"data: "))
    if "error" in last:
        sys.exit(f"llama-server failed a request: {last['error']}")
    return Timing(first_token=events[0][0], total=events[-1][0], tokens=last["tokens_predicted"])


def main() -> None:
    url = f"http://127.0.0.1:{os.environ['PORT']}"
    prompt = make_prompt(url)
    complete(url, prompt)
    start = time.perf_counter()
    with ThreadPoolExecutor(CONC) as pool:
        timings = list(pool.map(lambda _: complete(url, prompt), range(CONC * ROUNDS)))
    seconds = time.perf_counter() - start

    per_token = statistics.median((timing.total - timing.first_token) / (timing.tokens - 1) for timing in timings)
    row = {
        "output_tokens_per_second": sum(timing.tokens for timing in timings) / seconds,
        "median_ttft_ms": 1000 * statistics.median(timing.first_token for timing in timings),
        "median_tpot_ms": 1000 * per_token,
    }
    print(json.dumps(row))


if __name__ == "__main__":
    main()
